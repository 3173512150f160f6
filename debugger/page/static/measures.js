// What the boxes can be coloured by. A closed box takes the worst of its nodes, or their sum.

const FLOAT16_LIMIT = 65504;
const FAULTS = [
  null,
  { heat: 0.2, label: "carries one" },
  { heat: 0.5, label: "creates one" },
  { heat: 1, label: "does harm" },
];

// `of` gives a node's value. `heat` is from 0 to 1, given the value and the highest in the model.
const MEASURES = {
  nonfinite: {
    label: "NaN, Inf",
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
  created: { label: "Error", title: "Error created", of: (node) => node.created, ...errorScale() },
  impact: { label: "Impact", title: "Impact", of: (node) => node.impact, ...errorScale() },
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

function errorScale() {
  return {
    heat: (error, most) => (error > most ? 1 : Math.sqrt(error / most)),
    ends: (most) => ["0", figure(most)],
    needs: "Needs a comparison: `compare OTHER --sort impact`, or `report --against OTHER`",
  };
}

/** Puts the figures of a survey on the nodes. */
function takeSurvey(survey) {
  state.survey = survey;
  for (const node of nodes) {
    node.type = node.seconds = node.peak = node.fault = node.faultName = undefined;
    node.total = node.created = node.impact = undefined;
  }
  for (const [id, type, seconds, peak, isNonfinite] of survey.readings) {
    const fault = isNonfinite ? 1 : undefined;
    Object.assign(nodes[id], { type, seconds, peak: peak === null ? undefined : +peak, fault });
  }
  for (const [id, kind, isHarmful] of survey.origins) {
    nodes[id].fault = Math.max(nodes[id].fault ?? 0, isHarmful ? 3 : 2);
    nodes[id].faultName = kind === "nan" ? "NaN" : "Inf";
  }
  if (survey.failed !== null) Object.assign(nodes[survey.failed], { fault: 3, faultName: "fails" });
  for (const [id, ...errors] of survey.errors) {
    ["total", "created", "impact"].forEach((name, at) => {
      if (errors[at] !== null) nodes[id][name] = Math.max(nodes[id][name] ?? 0, +errors[at]);
    });
  }
}

/** Gives every box its `value`, and the node that is `worst` in it. */
function applyMeasure(name) {
  const measure = (state.measure = MEASURES[name]);
  measure.most = 0;
  for (const box of innermostFirst) {
    const own = box.kind === "node" ? measure.of(box) : undefined;
    [box.value, box.worst] = [own, box];
    if (own > measure.most && own < Infinity) measure.most = own;
    for (const child of box.children.filter(({ value }) => value !== undefined)) {
      if (measure.adds) box.value = (box.value ?? 0) + child.value;
      else if (!(box.value >= child.value)) [box.value, box.worst] = [child.value, child.worst];
    }
  }
  drawToolbar();
}

function heatOf(box, measure = state.measure, value = box.value) {
  const most = measure?.adds && box.children.length ? root.value : measure?.most;
  return value ? clamp(measure.heat(value, most), 0, 1) : 0;
}

function spellValue(box) {
  return box.value ? (state.measure.spell ?? figure)(box.value, box.worst) : "";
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

function drawToolbar() {
  const choices = Object.entries(MEASURES).map(([name, measure]) => {
    const choice = button("", () => colourBy(name), measure.label);
    choice.setAttribute("aria-pressed", measure === state.measure);
    choice.disabled = Boolean(measure.needs) && !nodes.some((node) => measure.of(node) >= 0);
    choice.title = choice.disabled ? measure.needs : "";
    return choice;
  });
  fill("measures", choices);
  const ends = state.measure.ends?.(state.measure.most);
  const swatches = FAULTS.slice(1).map(({ heat, label }) => [paint(element("i"), heat), label]);
  fill("legend", ends ? [ends[0], element("i.ramp"), ends[1]] : swatches);
}
