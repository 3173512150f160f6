// The lists beside the graph. They scroll apart from the details, so a row stays where it was clicked.

const titled = (title, rows) => rows.length > 0 && [element("h3", title), rows];

// Each draws its rows, or none if it has nothing to say.
const LISTS = {
  why: { label: "Why", draw: drawWhy },
  ranking: { label: "Ranking", draw: drawRanking },
  checks: { label: "Checks", draw: drawChecks },
};

function drawLists() {
  const filled = Object.entries(LISTS).map(([name, { label, draw }]) => ({ name, label, rows: present([draw()]) }));
  const some = filled.filter(({ rows }) => rows.length);
  const open = some.find(({ name }) => name === state.list) ?? some[0];
  const tabs = some.map(({ name, label }) => Object.assign(button("", () => showList(name), label), { ariaPressed: name === open.name }));
  fill("tabs", tabs);
  fill("list", open?.rows);
}

function showList(name) {
  state.list = name;
  drawLists();
  byId("list").scrollTop = 0;
}

/** For a link from afar: in a narrow window, the lists are off the screen. */
function bringList(name) {
  showList(name);
  if (canScroll()) byId("tabs").scrollIntoView({ block: "center" });
}

function drawWhy() {
  if (!state.why) return null;
  const { question, links } = state.why;
  const rows = links.filter((link, at) => !link.passes_on || !at).map(({ node: id, name, op, text }) => {
    const lines = [element("span", element("b", op), " ", unlessOp(name, op)), element("code.faint", text)];
    return Object.assign(button(".entry", () => reveal(nodes[id]), lines), { disabled: id === null });
  });
  return [element(links.length ? "p.mono" : "p.remark", question), rows];
}

/** The nodes that are highest by the measure in use. The order of `compare` settles ties, and all of Impact. */
function drawRanking() {
  if (!state.survey) return null;
  const measure = MEASURES[state.measure.chart] ?? state.measure;
  const gap = (a, b) => measure !== MEASURES.impact && measure.of(b) - measure.of(a);
  const ranked = nodes.filter(measure.of).sort((a, b) => gap(a, b) || (measure.isOfErrors && a.rank - b.rank) || 0);
  const rows = ranked.slice(0, 20).map((node) => {
    const name = element("span", element("b", node.op), " ", element("span.faint", node.module || unlessOp(node.name, node.op)));
    return button(".ranked", () => reveal(node), name, element("code", spellValue(node, measure, measure.of(node), node)));
  });
  return titled(measure.title, rows);
}

function drawChecks() {
  if (!state.survey) return null;
  const { findings, notes, checked, not_checked: gaps, remarks } = state.survey;
  const entry = (tone) => (finding) => {
    const title = button("", () => showFinding(finding), element("b", finding.headline));
    const advice = tone === "warning" && drawAdvice(finding); // A finding's is shown above the graph.
    return element(`div.entry.${tone}`, title, element("span.faint", sentence(finding.message)), advice);
  };
  return [
    titled("Not checked", gaps.map((gap) => element("p.entry.warning", worded(gap)))),
    titled("Notes", notes.map(entry("warning"))),
    titled("Found", findings.map(entry("bad"))),
    titled("Remarks", remarks.map(({ text }) => element("p.faint", worded(text)))),
    titled("Checked", checked.map((what) => element("p.faint", what))),
  ];
}

/** Where the run stands, unless a command is moving it. */
function drawStatus() {
  const { named, frames, reason, message, running } = state.standing;
  const inside = frames.length ? ` in ${frames.join(" › ")}` : "";
  const where = named ? `${reason === "interrupt" ? "Paused before" : "Before"} ${named}${inside}` : "The run has finished";
  const isBusy = running && document.body.classList.contains("busy");
  byId("status").className = reason === "error" && !isBusy ? "bad" : "";
  fill("status", isBusy ? worded(`Running \`${running}\`…`) : isPlaced && [where, message && reason !== "finished" && ` · ${message}`]);
}
