// The words: the verdict above the graph, and beside it a node's details and the chain of `why`.

const titled = (title, rows) => rows.length > 0 && [element("h3", title), rows];

function drawVerdict(tone, title, words, ...more) {
  const banner = Object.assign(byId("verdict"), { className: tone, hidden: false });
  banner.replaceChildren(element("h1", title), element("p", words), ...present(more));
}

/** What to change, and the command that opens the evidence. One click selects all of that. */
function drawAdvice({ cure, next }) {
  return [cure && element("p.cure", element("b", "To mend it: "), worded(cure)), next && element("code.command", next)];
}

function drawFindings() {
  const { headline, findings, notes, checked, not_checked: gaps } = state.survey;
  const [first, ...others] = findings;
  const counts = [
    others.length && counted(others.length, "more finding"),
    gaps.length && `${counted(gaps.length, "thing")} not checked`,
    notes.length && counted(notes.length, "note"),
  ];
  const rest = counts.filter(Boolean).join(", ");
  const links = [
    nodes[first?.node] && [" ", button(".link", () => showFinding(first), "Show it")],
    rest && [" ", button(".link", () => byId("others").scrollIntoView(), rest)],
  ].flat();
  if (first) drawVerdict("bad", headline, [first.message, links], drawAdvice(first));
  else drawVerdict("good", headline, [`Checked: ${checked.join("; ")}.`, links]);
  const entry = (tone) => (finding) => {
    const title = button("", () => showFinding(finding), element("b", finding.headline));
    return element(`div.entry.${tone}`, title, element("span.faint", finding.message), drawAdvice(finding));
  };
  fill(
    "others",
    state.survey.training && drawTraining(state.survey.training),
    titled("Also found", others.map(entry("bad"))),
    titled("Not checked", gaps.map((gap) => element("p.entry.warning", worded(gap)))),
    titled("Notes", notes.map(entry("warning"))),
    first && titled("Checked", checked.map((what) => element("p.faint", what))),
  );
}

function drawWhy() {
  const why = state.survey.why;
  const told = why?.links.filter((link, at) => !link.passes_on || !at) ?? [];
  const links = told.map(({ node: id, name, op, text }) => {
    const lines = [element("span", element("b", op), " ", name), element("code.faint", text)];
    return Object.assign(button(".entry", () => reveal(nodes[id]), lines), { disabled: id === null });
  });
  fill("why", why && [element("h3", "Why"), element("p.mono", why.question)], links);
}

/** The nodes that are highest by the measure in use. */
function drawRanking() {
  const measure = MEASURES[state.measure.chart] ?? state.measure;
  const ranked = nodes.filter(measure.of).sort((a, b) => measure.of(b) - measure.of(a));
  const rows = ranked.slice(0, 8).map((node) => {
    const name = element("span", element("b", node.op), " ", element("span.faint", node.module || node.name));
    const value = element("code", (measure.spell ?? figure)(measure.of(node)));
    return button(".ranked", () => reveal(node), name, value);
  });
  fill("ranking", rows.length > 0 && element("h3", measure.title), rows);
}

/** `details` is missing while it is on its way, and where a report has none. */
function drawDetails(node, details = {}) {
  if (!node) return fill("details", element("p.faint", "Click a node to see its values, or a box to open it."));
  const { source, attributes = [], inputs = [], outputs = [], bodies = [], instructions = [] } = details;
  const listed = attributes.flatMap(([name, value]) => [element("dt", name), element("dd.mono", value)]);
  const steps = instructions.map((text) => element("code", text));
  fill(
    "details",
    element("h2", node.op, " ", element("span.faint.mono", `@${node.id}`)),
    element("p.mono", node.name),
    node.module && element("p.faint", node.module),
    details.frames?.length > 0 && element("p.faint", `inside ${details.frames.join(" › ")}`),
    drawFigures([
      ["total error", node.total],
      ["created", node.created],
      ["impact", node.impact],
      ["time", node.seconds && duration(node.seconds)],
    ]),
    source && element("p.source", element("span.faint", source[0]), element("code", source[1])),
    data.live && nodeButtons(node),
    (details.note ?? details.error) && element("p.remark", details.note ?? details.error),
    titled(outputs.length > 1 ? "Results" : "Result", outputs.map((tensor) => drawTensor(tensor, node))),
    titled("Inputs", inputs.map((tensor) => drawTensor(tensor, node))),
    listed.length > 0 && titled("Attributes", [element("dl", listed)]),
    titled("Bodies", bodies.map(([role, id]) => element("p", button(".link", () => reveal(nodes[id]), role)))),
    steps.length > 0 && element("details", element("summary", `Inside: ${counted(steps.length, "instruction")}`), steps),
  );
}

function drawTensor(tensor, node) {
  const writer = nodes[tensor.writer];
  const name = writer && writer !== node ? button(".link.mono", () => reveal(writer), tensor.name) : element("code", tensor.name);
  const faults = [["NaN", tensor.nan], ["Inf", tensor.inf]].filter(([, count]) => count);
  const statistics = drawFigures(["min", "max", "mean", "std"].map((key) => [key, tensor[key] === null ? null : +tensor[key]]));
  statistics.prepend(...faults.map(([kind, count]) => element("span.bad", `${count} ${kind}`)));
  return element(
    "div.tensor",
    element("div.title", name, element("code.faint", tensor.type)),
    tensor.is_withheld ? element("p.faint", "Left out: it would show a weight, a constant or a lone input.") : statistics,
    tensor.histogram && drawHistogram(tensor.histogram),
    tensor.heatmap && drawHeatmap(tensor.heatmap),
  );
}

/** Labelled numbers in a row, without those that are missing. */
function drawFigures(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  const spell = (value) => (typeof value === "number" ? figure(value) : value);
  return element("p.figures", known.map(([label, value]) => element("span", element("span.faint", label), " ", spell(value))));
}

function drawStatus(text, tone = "") {
  const { current, reason, message } = state.standing;
  const where = current === null ? "The run has finished" : `Before ${nodes[current].name} (${nodes[current].op})`;
  byId("status").className = tone || (reason === "error" ? "bad" : "");
  fill("status", text ?? (isPlaced && [where, message && reason !== "finished" && ` · ${message}`]));
}
