// What the boxes can be coloured by. A closed box takes the worst of its nodes, or their sum.

const FLOAT16_LIMIT = 65504;
const FAULTS = [
  null,
  { heat: 0.2, label: "carries NaN or Inf" },
  { heat: 0.5, label: "creates it" },
  { heat: 1, label: "at fault" },
];
const [ROUNDING, LARGE_ERROR] = [1e-4, 1];

// `of` gives a node's value. `heat` is from 0 to 1, given the value and the highest in the model.
const MEASURES = {
  faults: {
    label: "Faults",
    of: (node) => node.fault,
    heat: (level) => FAULTS[level].heat,
    spell: (level, node) => node.faultName ?? "",
    chart: "range",
  },
  range: {
    label: "Range",
    title: "Largest value",
    of: (node) => node.peak,
    heat: (peak) => Math.log2(peak / 64) / Math.log2(FLOAT16_LIMIT / 64),
    ends: () => ["64", "65504, float16's limit"],
  },
  created: { label: "Error", title: "Error created", of: (node) => node.created, spell: spellError, ...errorScale() },
  impact: {
    label: "Impact",
    title: "Impact on the output",
    of: (node) => node.impact,
    spell: (impact, node) => (node?.isEstimate ? "~" : "") + spellError(impact, node),
    ...errorScale(),
  },
  time: {
    label: "Time",
    title: "Time",
    of: (node) => node.seconds,
    adds: true,
    heat: (seconds, most) => 0.6 * Math.sqrt(seconds / most),
    spell: duration,
    ends: (most) => ["0", duration(most)],
  },
};
for (const [name, measure] of Object.entries(MEASURES)) measure.name = name;

/** It is finite in this run, and overflows once the faults before it are mended. */
const overflowsNext = (node) => node?.created === Infinity && node.total < Infinity;

function spellError(error, node) {
  return error === Infinity && overflowsNext(node) ? "∞ next" : figure(error);
}

/** The same for every model, so rounding stays pale. What `compare` blames is red, and if it agrees nothing is. */
function errorScale() {
  return {
    isOfErrors: true,
    heat: (error) => Math.min(Math.log(error / ROUNDING) / Math.log(LARGE_ERROR / ROUNDING), state.survey.agrees ? 0.35 : 0.8),
    ends: () => [figure(ROUNDING), `${figure(LARGE_ERROR)}, or at fault`],
    needs: "Needs a comparison: `compare OTHER --sort impact`, or `report --against OTHER`",
  };
}

/** Puts the figures of a survey on the nodes. With none, it takes them off. */
function takeSurvey(survey) {
  state.survey = survey;
  for (const node of nodes) {
    node.types = node.seconds = node.peak = node.isNonfinite = node.isOrigin = node.fault = node.faultName = undefined;
    node.rank = node.total = node.created = node.impact = node.isEstimate = node.differs = undefined;
  }
  for (const [id, types, seconds, peak, isNonfinite] of survey?.readings ?? []) {
    const fault = isNonfinite ? 1 : undefined;
    Object.assign(nodes[id], { types, seconds, peak: peak === null ? undefined : +peak, isNonfinite, fault });
  }
  takeTypes();
  if (!survey) return;
  for (const [id, kind] of survey.blamed) {
    Object.assign(nodes[id], { fault: 3, faultName: { error: "fails", diverge: "differs" }[kind] ?? kind });
    nodes[id].differs ||= ["diverge", "weights", "mode", "nonfinite"].includes(kind);
  }
  // Where training has diverged, say, no node is to blame for its NaN.
  const areBlamed = survey.blamed.some(([, kind]) => kind === "nonfinite");
  for (const [id, kind, isHarmful] of survey.origins) {
    const fault = Math.max(nodes[id].fault ?? 0, isHarmful && areBlamed ? 3 : 2);
    Object.assign(nodes[id], { fault, faultName: kind === "nan" ? "NaN" : "Inf", isOrigin: true });
  }
  if (survey.failed !== null) Object.assign(nodes[survey.failed], { fault: 3, faultName: "fails" });
  for (const [rank, [id, total, created, impact, isEstimate]] of survey.errors.entries()) {
    const node = nodes[id];
    node.rank ??= rank;
    for (const [name, error] of Object.entries({ total, created, impact })) {
      if (error !== null) node[name] = Math.max(node[name] ?? 0, +error);
    }
    if (+impact === node.impact) node.isEstimate = isEstimate;
  }
}

/** In a loop a result's type may change. Each node gets that of the pass that the page shows. */
function takeTypes() {
  const clock = data.shown_clock ?? state.standing.clock;
  for (const node of nodes) node.type = node.types && (node.types.findLast(([since]) => since <= clock) ?? node.types[0])[1];
}

function colourBy(name) {
  applyMeasure(name);
  drawLists();
  drawGraph();
  drawChart();
}

/** Gives every box its `value`, the node that is `worst` in it, and its `heat`. */
function applyMeasure(name) {
  const measure = (state.measure = MEASURES[name]);
  const most = nodes.reduce((high, node) => (measure.of(node) < Infinity ? Math.max(high, measure.of(node)) : high), 0);
  const whole = nodes.reduce((sum, node) => sum + (measure.of(node) ?? 0), 0);
  for (const box of innermostFirst) {
    const own = box.kind === "node" ? measure.of(box) : undefined;
    [box.value, box.worst, box.heat] = [own, box, own ? clamp(measure.heat(own, most), 0, 1) : 0];
    if (measure.isOfErrors && box.differs) box.heat = 1;
    for (const child of box.children) {
      box.heat = Math.max(box.heat, child.heat);
      if (child.value === undefined) continue;
      if (measure.adds) box.value = (box.value ?? 0) + child.value;
      else if (!(box.value >= child.value)) [box.value, box.worst] = [child.value, child.worst];
    }
    if (measure.adds && box.children.length) box.heat = measure.heat(box.value ?? 0, whole || 1);
  }
  drawToolbar(most);
}

const heatOf = (box) => box.heat ?? 0;

function spellValue(box, measure = state.measure, value = box.value, worst = box.worst) {
  return value ? (measure.spell ?? figure)(value, worst) : "";
}

/** From the box's own colour through amber to red. */
function paint(target, heat) {
  if (heat < 0.04) return target;
  const [from, to, share] = heat <= 0.5 ? ["raised", "warm", heat] : ["warm", "hot", heat - 0.5];
  const colour = `color-mix(in oklab, var(--${from}), var(--${to}) ${share * 200}%)`;
  target.style.setProperty("--fill", colour);
  target.classList.add("painted");
  target.classList.toggle("alarm", heat > 0.85);
  return target;
}

function drawToolbar(most) {
  const choices = Object.entries(MEASURES).map(([name, measure]) => {
    const choice = button("", () => (colourBy(name), showList("ranking")), measure.label);
    choice.setAttribute("aria-pressed", measure === state.measure);
    choice.disabled = Boolean(measure.needs) && !nodes.some((node) => measure.of(node) >= 0);
    choice.title = choice.disabled ? measure.needs : "";
    return choice;
  });
  fill("measures", choices);
  const ends = state.measure.ends?.(most);
  const swatches = FAULTS.slice(1).map(({ heat, label }) => [paint(element("i"), heat), label]);
  fill("legend", ends ? [ends[0], element("i.ramp"), ends[1]] : swatches);
}
