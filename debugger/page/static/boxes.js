// The tree of boxes from outline.py, and what the page knows and shows of it.

const data = JSON.parse(byId("data").textContent);

const nodes = data.outline.nodes.map(([name, op, module, tensor], id) => {
  return { id, kind: "node", name, op, module, tensor };
});
const boxes = nodes.concat(
  data.outline.sets.map(([kind, name, tensors], at) => {
    return { id: nodes.length + at, kind, name, tensors };
  }),
);
const root = boxes[nodes.length];

/** A box of inputs or of outputs. Each of its `tensors` is a name, a type, and the nodes at its other end. */
const isPort = (box) => box.tensors?.length > 0;

// A report of a run that was never stepped has no position worth marking.
const isPlaced = !data.survey || data.standing.reason !== "start";
const state = {
  standing: isPlaced ? data.standing : { ...data.standing, current: null },
  survey: null,
  why: null, // The chain that is lit.
  list: null, // The one that is open in the panel.
  measure: null,
  selected: null,
  open: new Set(),
  shown: new Map(), // The member that each open stack shows.
};

/** Every box, each after the one that holds it. */
const outermostFirst = [root];
for (const box of outermostFirst) {
  box.inside = data.outline.insides[box.id];
  box.children = box.inside?.children.map((id) => boxes[id]) ?? [];
  for (const child of box.children) {
    child.parent = box;
    outermostFirst.push(child);
  }
}
const innermostFirst = outermostFirst.toReversed();
for (const box of innermostFirst) {
  const own = box.kind === "node";
  box.count = box.children.reduce((sum, child) => sum + child.count, Number(own));
  box.first = own ? box : box.children.find((child) => child.first)?.first;
  box.last = own ? box : box.children.findLast((child) => child.last)?.last;
}

/** The nodes from the top of the drawing to its bottom. */
function inDrawnOrder() {
  const found = [];
  for (const waiting = [root]; waiting.length; ) {
    const box = waiting.pop();
    if (box.kind === "node") found.push(box);
    waiting.push(...box.children.toReversed());
  }
  return found;
}

/** The box and those around it, innermost first. */
function lineage(box) {
  const path = [];
  for (; box; box = box.parent) path.push(box);
  return path;
}

const withHolders = (ids) => new Set(ids.flatMap((id) => lineage(boxes[id])));

/** A module's path, less what the boxes around it already say. */
function shortPath(box, path) {
  const outer = lineage(box.parent).find(({ kind }) => kind === "module")?.name;
  if (path === outer) return "";
  const short = outer && path.startsWith(`${outer}.`) ? path.slice(outer.length + 1) : path;
  const isBare = /^\d+$/.test(short) || box.parent.kind === "stack";
  return isBare ? path.match(/[^.]*\.?\d+$/)?.[0] ?? short : short;
}

/** A node that is alone in its module goes by that. A name such as /h.0/mlp/Add loses its path. */
function shortName(node) {
  const { name, module } = node;
  if (!module || name.startsWith(module)) return name;
  return shortPath(node, module) || name.replace(/^\/.*\/(?=.)/, "");
}

const unlessOp = (name, op) => (name === op ? "" : name);

/** The two lines on a box. */
function caption(box) {
  const size = counted(box.count, "node");
  switch (box.kind) {
    case "node":
      return [box.op, unlessOp(shortName(box), box.op)];
    case "module":
      return [shortPath(box, box.name), size];
    case "stack":
      return [`${shortPath(box, box.name) || box.name.split(".").at(-1)} ×${box.children.length}`, size];
    case "range":
      return [`@${box.first.id} … @${box.last.id}`, `${size}, up to ${box.last.module || box.last.op}`];
    case "loose":
      return [`${box.first.op} … ${box.last.op}`, size];
    case "fused":
      return [box.name, `fused, ${size}`];
    case "input":
    case "output":
      return [box.name, box.tensors.length > 1 ? `and ${counted(box.tensors.length - 1, `more ${box.kind}`)}` : box.kind];
    default:
      return [box.name, size];
  }
}

function openBox(box) {
  state.open.add(box);
  if (box.parent?.kind === "stack") state.shown.set(box.parent, box);
  if (box.kind === "stack" && !state.shown.has(box)) openBox(box.children[0]);
  if (box.children.length === 1) openBox(box.children[0]);
}

function openAround(box) {
  for (const holder of lineage(box.parent)) openBox(holder);
}

/** Closes all but the boxes that hold nearly the whole model, which would hide it. */
function foldAll() {
  state.open = new Set([root]);
  state.shown.clear();
  const isMost = ({ kind, count }) => {
    return !["stack", "range"].includes(kind) && count > Math.max(40, 0.7 * root.count);
  };
  for (let box = root; (box = box.children.find(isMost)); ) state.open.add(box);
}
