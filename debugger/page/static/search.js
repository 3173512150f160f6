// Finds nodes, modules, inputs, outputs and weights. Every word that is typed must match a name:
// as a part of it, as a glob, or as a `file:line`.

const MOST_MATCHES = 40;
const SOURCE_LINE = /^(?:.*[/\\])?(.+\.\w+):(\d+)$/;
const search = { entries: null, matches: [], chosen: 0 };

/** All that can be found: the words of its row, the names that it answers to, and its box. */
function searchEntries() {
  const aliases = new Map();
  for (const [alias, ids] of data.outline.aliases) {
    for (const id of ids) aliases.set(id, [...(aliases.get(id) ?? []), alias]);
  }
  const entry = (box, row, names) => ({ box, row, names: names.map((name) => name.toLowerCase()) });
  const ofPort = (port) => {
    const owner = port.parent === root ? "" : `, of ${port.parent.name}`;
    return port.tensors.map(([name, type]) => entry(port, [port.kind, name, type + owner], [port.kind, name]));
  };
  const ofModule = (box) => entry(box, ["module", box.name, counted(box.count, "node")], [box.name]);
  const ofNode = (node) => {
    const { id, op, name, module, tensor } = node;
    const others = aliases.get(id) ?? [];
    const line = others.findLast((alias) => SOURCE_LINE.test(alias));
    return entry(node, [op, name, present([module, line]).join(" · ")], [op, name, module, tensor, `@${id}`, ...others]);
  };
  const ofWeight = ([name, type, readers]) => {
    // An exporter renames a weight that it transposes, so the name that PyTorch had is tried too.
    const names = ({ module }) => ["weight", name, module && `${module}.weight`];
    return readers.map((id) => entry(nodes[id], ["weight", name, `${type}, read by ${nodes[id].name}`], names(nodes[id])));
  };
  return [
    ...boxes.filter(isPort).flatMap(ofPort),
    ...boxes.filter(({ kind }) => kind === "module" || kind === "stack").map(ofModule),
    ...nodes.map(ofNode),
    ...data.outline.weights.flatMap(ofWeight),
  ];
}

/** Gives a name 3 if it is the word, 2 if the word ends where a part of it does, and 1 if it holds it. */
function scorer(word) {
  const [, file, line] = word.match(SOURCE_LINE) ?? [];
  if (file) return (name) => (name === `${file}:${line}` || name === word ? 3 : 0);
  const glob = /[*?[]/.test(word) && globPattern(word);
  return (name) => {
    const at = name.lastIndexOf(word);
    if (name === word || (glob && glob.test(name))) return 3;
    return at < 0 ? 0 : /[a-z\d]/.test(name[at + word.length] ?? "") ? 1 : 2;
  };
}

function globPattern(glob) {
  const translate = (piece) => {
    if (piece[0] === "*") return ".*";
    if (piece.length > 1) return piece.replace("[!", "[^");
    return piece === "?" ? "." : piece.replace(/\W/, "\\$&");
  };
  try {
    return new RegExp(`^${glob.replace(/\*+|\[[^\]]+\]|./g, translate)}$`);
  } catch {
    return null; // Such as [z-a]. It is then looked for as it stands.
  }
}

/** The best matches come first. `Softmax in layers.5` is read as at the prompt. */
function findMatches(query) {
  const scorers = query.trim().toLowerCase().replace(/\s+in\s+/, " ").split(/\s+/).map(scorer);
  const scored = (search.entries ??= searchEntries()).flatMap((entry) => {
    const scores = scorers.map((score) => Math.max(...entry.names.map(score)));
    return scores.includes(0) ? [] : [[scores.reduce((a, b) => a + b), entry]];
  });
  return scored.sort(([a], [b]) => b - a).map(([, entry]) => entry);
}

function whyNoMatch(query) {
  const [, file, line] = query.trim().match(SOURCE_LINE) ?? [];
  if (!file) return "Nothing matches. Try a part of a name, a glob such as *.mlp.*, or model.py:12.";
  const known = data.outline.aliases.map(([alias]) => alias.match(SOURCE_LINE)).filter(Boolean);
  const lines = known.filter(([, name]) => name.toLowerCase() === file.toLowerCase()).map(([, , number]) => +number);
  const nearest = lines.sort((a, b) => Math.abs(a - line) - Math.abs(b - line)).slice(0, 3);
  if (nearest.length) return `No node comes from that line. The nearest that have one: ${nearest.join(", ")}.`;
  const files = [...new Set(known.map(([, name]) => name))].slice(0, 5);
  return `No node comes from ${file}. The model names ${files.join(", ") || "no source file"}.`;
}

function drawMatches() {
  const field = byId("search");
  const rows = search.matches.slice(0, MOST_MATCHES).map((entry, at) => {
    const [what, name, note] = entry.row;
    const words = [element("b", what), " ", name, " ", element("span.faint", note)];
    const row = button(at === search.chosen ? ".chosen" : "", () => choose(entry), words);
    return Object.assign(row, { id: `match-${at}`, role: "option", tabIndex: -1 });
  });
  const more = search.matches.length - rows.length;
  const remark = more ? `and ${more.toLocaleString("en")} more` : !rows.length && whyNoMatch(field.value);
  fill("matches", rows, remark && element("p.faint", remark));
  byId("matches").hidden = !field.value.trim();
  field.setAttribute("aria-activedescendant", rows[search.chosen]?.id ?? "");
  rows[search.chosen]?.scrollIntoView({ block: "nearest" });
}

function choose({ box, row: [, name] }) {
  if (isPort(box)) revealTensor(box, name);
  else reveal(box);
  focusBox(box);
  showStage();
}

function listenToSearch() {
  const field = byId("search");
  field.oninput = field.onfocus = () => {
    Object.assign(search, { matches: field.value.trim() ? findMatches(field.value) : [], chosen: 0 });
    drawMatches();
  };
  field.onblur = () => (byId("matches").hidden = true);
  byId("matches").onmousedown = (event) => event.preventDefault(); // The field keeps the focus.
  field.onkeydown = (event) => {
    event.stopPropagation();
    const way = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (way || event.key === "Enter" || event.key === "Escape") event.preventDefault();
    if (way) {
      search.chosen = clamp(search.chosen + way, 0, Math.min(search.matches.length, MOST_MATCHES) - 1);
      drawMatches();
    }
    if (event.key === "Enter" && search.matches.length) choose(search.matches[search.chosen]);
    if (event.key === "Escape") focusGraph();
  };
}
