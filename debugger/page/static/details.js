// The details of the selected node.

function showDetails(node, isNew) {
  if (isNew) byId("details").scrollTop = 0;
  if (!data.live || !node) {
    const lack = data.nodes ? "This report has no room for its values." : "report() adds the values.";
    return drawDetails(node, data.nodes?.[node?.id] ?? { note: lack });
  }
  if (isNew) drawDetails(node);
  fetchDetails();
}

/** `details` is missing while it is on its way, and where a report has none. */
function drawDetails(node, details = {}) {
  if (!node) return fill("details", element("p.faint", "Click a node to see its values, or a box to open it."));
  const { source, frames = [], variables = [], attributes = [], inputs = [], outputs = [], bodies = [], instructions = [] } = details;
  const listed = attributes.flatMap(([name, value]) => [element("dt", name), element("dd.mono", value)]);
  const steps = instructions.map((text) => element("code", text));
  const remark = details.note ?? details.error;
  const isAhead = ["ahead", "again"].includes(details.when);
  fill(
    "details",
    element("h2", node.op, " ", element("span.faint.mono", `@${node.id}`)),
    element("p.mono", node.name),
    node.module && element("p.faint", node.module),
    frames.length > 0 && element("p.frames", `in ${frames.join(" › ")}`),
    isAhead && element("p.faint", "Not run yet: these are the values that it will have."),
    drawFigures([
      ["total error", node.total],
      ["created", node.created],
      ["impact", node.impact !== undefined && MEASURES.impact.spell(node.impact, node)],
      ["time", node.seconds && duration(node.seconds)],
    ]),
    overflowsNext(node) && element("p.remark", "It is finite in this run, but not once the faults before it are mended."),
    data.live && nodeButtons(node, details.when),
    remark && element(remark.startsWith("It fails") ? "p.remark.bad" : "p.remark", remark),
    titled(outputs.length > 1 ? "Results" : "Result", outputs.map((tensor) => drawTensor(tensor, node))),
    source && titled("Source", [drawSource(source)]),
    variables.length > 0 && titled("Variables", [element("dl.variables", variables.flatMap(drawVariable))]),
    titled("Inputs", inputs.map((tensor) => drawTensor(tensor, node))),
    listed.length > 0 && titled("Attributes", [element("dl", listed)]),
    titled("Bodies", bodies.map(([role, id]) => element("p", button(".link", () => reveal(nodes[id]), role)))),
    steps.length > 0 && element("details", element("summary", `Inside: ${counted(steps.length, "instruction")}`), steps),
  );
}

function drawSource({ place, function: name, line: own, lines }) {
  const rows = lines.map(({ line, code }) => {
    return element(line === own && lines.length > 1 ? "code.own" : "code", lines.length > 1 && element("span.faint", `${line}  `), code);
  });
  return element("div.source", element("span.faint", name ? `${place} in ${name}` : place), rows);
}

/** A tensor that is no longer at hand is told by what was measured of the node that made it. */
function drawVariable(variable) {
  const { name, text, writer, values, min, max } = variable;
  const maker = nodes[writer];
  const range = (min ?? null) !== null ? `${figure(+min)} … ${figure(+max)}` : maker?.peak !== undefined && `within ±${figure(maker.peak)}`;
  const faults = variable.type ? drawFaults(variable) : maker?.isNonfinite && element("span.bad", "NaN or Inf");
  return [
    element("dt", maker ? button(".link.mono", () => reveal(maker), name) : element("code", name)),
    element("dd.figures.mono", element("span.faint", text), faults, (values || range) && element("span", values || range)),
  ];
}

function drawFaults({ nan, inf }) {
  return [["NaN", nan], ["Inf", inf]].filter(([, count]) => count).map(([kind, count]) => element("span.bad", `${count} ${kind}`));
}

function drawTensor(tensor, node) {
  const writer = nodes[tensor.writer];
  const name = writer && writer !== node ? button(".link.mono", () => reveal(writer), tensor.name) : element("code", tensor.name);
  const { values } = tensor; // They say all that statistics and pictures would.
  const statistics = drawFigures((values ? [] : ["min", "max", "mean", "std"]).map((key) => [key, tensor[key] === null ? null : +tensor[key]]));
  statistics.prepend(...drawFaults(tensor));
  return element(
    "div.tensor",
    element("div.title", name, element("code.faint", tensor.type)),
    tensor.quantisation && element("p.faint", tensor.quantisation),
    statistics,
    values && element("code.values", values),
    tensor.is_withheld && element("p.faint", "Left out: it would show a weight, a constant or an input of one element."),
    !values && tensor.histogram && drawHistogram(tensor.histogram),
    !values && tensor.heatmap && drawHeatmap(tensor.heatmap),
  );
}

/** Labelled numbers in a row, without those that are missing. */
function drawFigures(pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  const spell = (value) => (typeof value === "number" ? figure(value) : value);
  return element("p.figures", known.map(([label, value]) => element("span", element("span.faint", label), " ", spell(value))));
}
