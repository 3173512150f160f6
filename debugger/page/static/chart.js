// The chart beside the graph: a bar for each node that ran, from the first to the last.

const chart = { nodes: [], top: 24, bottom: 10 };

function drawChart() {
  if (!state.survey) return;
  const measure = MEASURES[state.measure.chart] ?? state.measure;
  const isRange = measure === MEASURES.range;
  fill("chart-title", `${measure.title}, by depth`);
  const canvas = byId("chart");
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  if (!width || !height) return;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d", { willReadFrequently: true });
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "10px system-ui, sans-serif";

  const all = (chart.nodes = inDrawnOrder().filter((node) => node.type));
  const pitch = (chart.pitch = (height - chart.top - chart.bottom) / all.length);
  const [left, right] = [width > 100 ? 30 : 18, width - 14];
  const most = all.reduce((high, node) => (measure.of(node) < Infinity ? Math.max(high, measure.of(node)) : high), 0);
  // Sizes span many powers of ten. Errors and times are linear, so that the worst stands out.
  const end = isRange ? clamp(most, FLOAT16_LIMIT, 1e9) : most || 1;
  const share = (value) => (isRange ? Math.log(value / 0.1) / Math.log(end / 0.1) : value / end);
  const xOf = (value) => left + clamp(share(value), 0.005, 1) * (right - left);
  const yOf = (at) => chart.top + at * pitch;

  drawLayers(pen, all, yOf, width);
  const ticks = isRange ? [1, 100, FLOAT16_LIMIT] : [end / 2, end];
  const hasRoom = (tick) => tick === ticks.at(-1) || (width > 100 && xOf(ticks.at(-1)) - xOf(tick) > 38);
  for (const tick of ticks.filter(hasRoom)) {
    pen.fillStyle = themed(tick === FLOAT16_LIMIT ? "bad" : "faint");
    pen.textAlign = tick === ticks.at(-1) ? "right" : "center";
    pen.fillText((measure.spell ?? figure)(tick), xOf(tick) + 8 * (tick === ticks.at(-1)), chart.top - 7);
    pen.globalAlpha = tick === FLOAT16_LIMIT ? 0.6 : 0.2;
    pen.fillRect(xOf(tick), chart.top - 3, 1, height);
    pen.globalAlpha = 1;
  }

  // The hottest are drawn last, and are never thinner than can be seen.
  const heats = all.map((node) => heatOf(node));
  const levels = [["edge", 0, 0.5], ["warm", 0.4, 2], ["bad", 0.85, 3]];
  for (const [colour, least, thinnest] of levels) {
    pen.fillStyle = themed(colour);
    all.forEach((node, at) => {
      const value = isRange && node.isOrigin ? Infinity : measure.of(node);
      if (value && heats[at] >= least) {
        pen.fillRect(left, yOf(at), xOf(value) - left, clamp(pitch * 0.8, thinnest, 14));
      }
    });
  }
  chart.picture = pen.getImageData(0, 0, canvas.width, canvas.height);
  markChart();
}

/** Points at the current and the selected node, over the bars as they were last drawn. */
function markChart() {
  if (!chart.picture) return;
  const canvas = byId("chart");
  const pen = canvas.getContext("2d");
  pen.putImageData(chart.picture, 0, 0);
  const markers = [[nodes[state.standing.current], "good"], [state.selected, "accent"]];
  for (const [node, colour] of markers.filter(([node]) => chart.nodes.includes(node))) {
    const y = chart.top + chart.nodes.indexOf(node) * chart.pitch + clamp(chart.pitch * 0.4, 1, 7);
    pen.fillStyle = themed(colour);
    pen.fill(new Path2D(`M${canvas.clientWidth - 10},${y}l10,-6v12z`));
  }
}

/** A band and a number for each layer of the outermost stacks. */
function drawLayers(pen, all, yOf, width) {
  const layers = all.map((node) => lineage(node).findLast((box) => box.parent?.kind === "stack"));
  const [ground, faint] = [themed("ground"), themed("faint")];
  for (let start = 0, end = 1; start < all.length; start = end++) {
    while (end < all.length && layers[end] === layers[start]) end++;
    const number = layers[start]?.name.match(/\d+$/)?.[0];
    const [top, bottom] = [yOf(start), yOf(end)];
    if (number === undefined || bottom - top < 4) continue;
    pen.fillStyle = ground;
    if (number % 2 === 0) pen.fillRect(0, top, width, bottom - top);
    pen.fillStyle = faint;
    pen.textAlign = "center";
    if (bottom - top >= 10 || number % 5 === 0) pen.fillText(number, width > 100 ? 15 : 9, (top + bottom) / 2 + 3.5);
  }
}

/** The worst node within a few pixels, since many may share one. */
function nodeOnChart({ offsetY }) {
  const at = (y) => Math.max(0, Math.floor((y - chart.top) / chart.pitch));
  const near = chart.nodes.slice(at(offsetY - 3), at(offsetY + 3) + 1);
  return near.reduce((worst, node) => ((node.value ?? 0) > (worst.value ?? 0) ? node : worst), near[0]);
}

function listenToChart() {
  const canvas = byId("chart");
  canvas.onclick = (event) => reveal(nodeOnChart(event));
  canvas.onpointermove = (event) => {
    const node = nodeOnChart(event);
    canvas.title = node ? `${node.name}  ${spellValue(node)}` : "";
  };
  new ResizeObserver(drawChart).observe(canvas);
}
