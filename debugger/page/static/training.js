// The steps that led to a captured step of training, from trends.py.

function drawTraining({ counter, count, first_step: first, steps, curves, trend }) {
  const ends = element("div.axis", element("span", `${counter} ${first}`), element("span", steps.at(-1)));
  const whole = curves.filter((curve) => !curve.module).map(drawCurve);
  const parts = curves.filter((curve) => curve.module).map(drawCurve);
  return [
    element("h3", `Training: ${counted(count, "step")}, on log scales`),
    element("p.faint", worded(trend.message)),
    whole,
    ends,
    parts.length > 0 && element("details", element("summary", "By module"), parts),
  ];
}

/** Minus infinity stands for a step at which it was not measured. */
function drawCurve({ kind, module, first, last, values }) {
  const logs = values.map((value) => Math.log(Math.abs(value)));
  const low = Math.min(...logs.filter(Number.isFinite));
  const span = Math.max(Math.max(...logs.filter(Number.isFinite)) - low, Math.LN2);
  const bars = values.map((value, at) => {
    const isBad = !Number.isFinite(+value) && +value !== -Infinity;
    const bar = element(isBad ? "i.bad" : "i");
    bar.style.height = isBad ? "100%" : Number.isFinite(logs[at]) ? `${8 + (92 * (logs[at] - low)) / span}%` : "0";
    return bar;
  });
  const spelt = (value) => (Number.isNaN(+value) ? "NaN" : figure(+value));
  const name = [kind.replace("_", " "), module].filter(Boolean).join(" of ");
  const title = element("div.title", element("span", name), element("code.faint", `${spelt(first)} → ${spelt(last)}`));
  return element("div.tensor.curve", title, element("div.histogram", bars));
}
