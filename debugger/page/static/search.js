// Finds nodes by name, op, module, tensor or @index. Every word that is typed must match.

const MOST_MATCHES = 40;
const search = { matches: [], chosen: 0 };

function findNodes(query) {
  const typed = query.trim().toLowerCase();
  const words = typed.split(/\s+/);
  const namesOf = (node) => [node.name, node.op, node.module, node.tensor, `@${node.id}`];
  const found = nodes.filter((node) => {
    node.searched ??= `\n${namesOf(node).join("\n").toLowerCase()}\n`;
    return words.every((word) => node.searched.includes(word));
  });
  const isExact = (node) => node.searched.includes(`\n${typed}\n`);
  return [...found.filter(isExact), ...found.filter((node) => !isExact(node))];
}

function drawMatches() {
  const rows = search.matches.slice(0, MOST_MATCHES).map((node, at) => {
    const name = [element("b", node.op), " ", node.name, " ", element("span.faint", node.module)];
    return button(at === search.chosen ? ".chosen" : "", () => choose(node), name);
  });
  const more = search.matches.length - rows.length;
  const remark = more ? `and ${more.toLocaleString("en")} more` : !rows.length && "No node matches.";
  fill("matches", rows, remark && element("p.faint", remark));
  byId("matches").hidden = !byId("search").value.trim();
  rows[search.chosen]?.scrollIntoView({ block: "nearest" });
}

function choose(node) {
  byId("search").blur();
  reveal(node);
}

function listenToSearch() {
  const field = byId("search");
  field.oninput = field.onfocus = () => {
    Object.assign(search, { matches: findNodes(field.value), chosen: 0 });
    drawMatches();
  };
  field.onblur = () => (byId("matches").hidden = true);
  byId("matches").onmousedown = (event) => event.preventDefault(); // The field keeps the focus.
  field.onkeydown = (event) => {
    event.stopPropagation();
    const way = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (way) {
      event.preventDefault();
      search.chosen = clamp(search.chosen + way, 0, Math.min(search.matches.length, MOST_MATCHES) - 1);
      drawMatches();
    }
    if (event.key === "Enter") choose(search.matches[search.chosen]);
    if (event.key === "Escape") field.blur();
  };
}
