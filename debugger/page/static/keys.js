// The keyboard. The whole graph is one stop for Tab, and the arrows move inside it.

const WAYS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN = 80;

/** A live session adds its own. */
const keys = {
  "/": () => {
    byId("search").focus();
    byId("search").select();
  },
  "+": () => zoom(1.25),
  "=": () => zoom(1.25),
  "-": () => zoom(0.8),
  0: () => fit(),
  z: () => byId("fold").click(),
  "?": () => byId("help").togglePopover(),
};

const KEY_HELP = [
  ["/", "Search: a name, a glob, or file:line"],
  ["Esc", "Go to the graph. Tab goes on to the panel"],
  ["Arrows", "Move from box to box"],
  ["Enter", "Open a box, or show a node"],
  ["Shift+arrows", "Pan. So do a drag and the wheel"],
  ["+  −", "Zoom. So do a pinch and Ctrl+wheel"],
  ["0", "Fit the whole graph"],
  ["z", "Close every box"],
];
const LIVE_KEY_HELP = [
  ["s  n  c", "Step, next, continue. With Shift, backwards"],
  ["f  R  p", "Finish, restart, pause"],
  ["b", "Set or clear a breakpoint"],
];

const canScroll = () => document.documentElement.scrollHeight > innerHeight + 1;
const graphButtons = () => [...byId("graph").querySelectorAll("button")];
const hasFocusInGraph = () => byId("graph").contains(document.activeElement);

function setTabStop(stop) {
  for (const other of graphButtons()) other.tabIndex = other === stop ? 0 : -1;
}

function focusButton(target) {
  if (!target) return;
  target.focus({ preventScroll: true });
  bringIntoSight(target);
  if (canScroll()) target.scrollIntoView({ block: "nearest" });
}

const focusBox = (box) => focusButton(byId(`head-${box.id}`));
const focusGraph = () => focusButton(graphButtons().find(({ tabIndex }) => tabIndex === 0));

/** The nearest box or layer in a direction. One that is straight ahead beats a nearer one to the side. */
function neighbour(from, [right, down]) {
  const here = from.getBoundingClientRect();
  const cost = (there) => {
    const across = [there.left - here.right, here.left - there.right];
    const along = [there.top - here.bottom, here.top - there.bottom];
    const [ahead, aside] = right ? [across[+(right < 0)], along] : [along[+(down < 0)], across];
    const offset = Math.abs(there.left + there.right - here.left - here.right);
    return ahead < -1 ? Infinity : ahead + (right ? 8 : 0.3) * Math.max(0, ...aside) + offset / 1000;
  };
  const costs = graphButtons().map((other) => [cost(other.getBoundingClientRect()), other]);
  return costs.filter(([total]) => total < Infinity).sort(([a], [b]) => a - b)[0]?.[1];
}

/** False where the arrows belong to the browser, which scrolls with them. */
function pressArrow({ target, shiftKey }, way) {
  if (hasFocusInGraph() && !shiftKey) focusButton(neighbour(target, way));
  else if (shiftKey || target.closest("#stage") || (target === document.body && !canScroll())) pan(-PAN * way[0], -PAN * way[1]);
  else return false;
  return true;
}

function listenToKeys() {
  const help = data.live ? [...KEY_HELP, ...LIVE_KEY_HELP] : KEY_HELP;
  fill("help", help.map(([key, what]) => [element("dt.mono", key), element("dd", what)]));
  document.onkeydown = (event) => {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (key === "Escape") return focusGraph();
    if (Object.hasOwn(keys, key)) keys[key]();
    else if (!Object.hasOwn(WAYS, key) || !pressArrow(event, WAYS[key])) return;
    event.preventDefault();
  };
  byId("graph").addEventListener("focusin", ({ target, relatedTarget }) => {
    setTabStop(target);
    // Not after a click, and not when the graph is only drawn again.
    if (relatedTarget && target.matches(":focus-visible")) bringIntoSight(target);
  });
}
