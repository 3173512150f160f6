// Makes elements and spells numbers. A model's text only ever becomes a text node.

const byId = (id) => document.getElementById(id);

/** `element("p.faint", "text", child)`. Children that are null or false are left out. */
function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...present(children));
  return made;
}

/** Words in which backticks mark code. */
function worded(text) {
  return text.split("`").map((part, at) => (at % 2 ? element("code", part) : part));
}

function button(spec, onclick, ...children) {
  return Object.assign(element(`button${spec}`, ...children), { onclick });
}

/** If the keyboard's focus was inside, it stays: on the control in the same place, or on the region. */
function fill(id, ...children) {
  const region = byId(id);
  const controls = () => [...region.querySelectorAll("button:enabled, summary")];
  const focused = controls().indexOf(document.activeElement);
  region.replaceChildren(...present(children));
  if (focused >= 0) (controls()[focused] ?? region.closest("[tabindex]"))?.focus({ preventScroll: true });
}

function present(children) {
  return children.flat(3).filter((child) => child || child === 0);
}

function figure(number) {
  const size = Math.abs(number);
  if (!Number.isFinite(size)) return "∞";
  if (size >= 1e6 || (size > 0 && size < 1e-3)) return number.toExponential(1).replace("+", "");
  return String(size >= 1000 ? Math.round(number) : Number(number.toPrecision(3)));
}

function duration(seconds) {
  if (seconds >= 1) return `${figure(seconds)} s`;
  return seconds >= 1e-3 ? `${figure(seconds * 1e3)} ms` : `${Math.round(seconds * 1e6)} µs`;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const clamp = (number, low, high) => Math.max(low, Math.min(high, number));

/** A colour of the theme, for a canvas, which cannot read CSS variables. */
function themed(name) {
  const probe = document.head;
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color;
}
