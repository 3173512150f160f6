// The steps that led to a captured step of training, from trends.py. The last step is the bad one.

const spellPoint = (value) => (Number.isNaN(+value) ? "NaN" : +value === -Infinity ? "not measured" : figure(+value));

function trainingTitle({ counter, count, steps }) {
  const shown = count > 1 ? `The ${counted(count, "step")} up to it` : "That step";
  return `Training went wrong at ${counter} ${steps.at(-1)}. ${shown}, on log scales`;
}

function drawTraining(training) {
  const curves = (ofModules) => {
    const chosen = training.curves.filter(({ module }) => Boolean(module) === ofModules);
    return element("div.curves", chosen.map((curve) => drawCurve(curve, training)));
  };
  const hasParts = training.curves.some(({ module }) => module);
  const { since, message } = training.trend;
  return [
    curves(false),
    element("p.faint", since !== null && element("span.warning", `┆ ${training.counter} ${since}: `), worded(message)),
    hasParts && element("details", element("summary", "By module"), curves(true)),
  ];
}

/** On a grid of 100 by 100. Minus infinity stands for a step at which nothing was measured. */
function drawCurve({ kind, module, first, last, values }, { counter, first_step: start, steps, trend }) {
  const logs = values.map((value) => Math.log(Math.abs(value)));
  const known = logs.filter(Number.isFinite);
  const [low, high] = [Math.min(...known), Math.max(...known)];
  const xOf = (at) => (values.length > 1 ? (100 * at) / (values.length - 1) : 100);
  const yOf = (log) => 50 - (84 * (log - (low + high) / 2)) / Math.max(high - low, Math.LN2);
  const points = logs.flatMap((log, at) => (Number.isFinite(log) ? [`${xOf(at)},${yOf(log)}`] : []));
  const upright = (at, name) => svg("path", { d: `M${xOf(at)},0V100`, class: name });
  const isOverflow = (value) => !Number.isFinite(+value) && +value !== -Infinity;
  const onset = trend.since === null ? -1 : steps.findIndex((step) => step >= trend.since);
  const drawing = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    ...present([
      values.slice(0, -1).map((value, at) => isOverflow(value) && upright(at, "overflow")),
      onset >= 0 && upright(onset, "onset"),
      upright(values.length - 1, "bad-step"),
      points.length > 0 && svg("path", { d: `M${points.join("L")}h0` }),
    ]),
  );
  const ends = `${spellPoint(first)} → ${spellPoint(last)}`;
  const readout = element(isOverflow(last) ? "code.bad" : "code", ends);
  drawing.onpointermove = ({ offsetX }) => {
    const at = clamp(Math.round((offsetX / drawing.clientWidth) * (values.length - 1)), 0, values.length - 1);
    readout.textContent = `${counter} ${steps[at]}: ${spellPoint(values[at])}`;
  };
  drawing.onpointerleave = () => (readout.textContent = ends);
  const name = [kind.replace("_", " "), module].filter(Boolean).join(" of ");
  const axis = element("div.axis", element("span", start), element("b.bad", `${counter} ${steps.at(-1)}`));
  return element("figure.curve", element("figcaption", element("span", name), readout), drawing, axis);
}
