// Sizes and places. Graphviz has laid out each box's children as if all were closed. Here the
// rows grow to make room for those that are open.

const BOX = { width: 190, height: 42, stack: 66 };
const HEAD = { open: 30, stack: 54 };
const PADDING = 12;
const ROW_GAP = 26;

/** Sets `width` and `height`; for an open box also `edges`, and `x` and `y` on its children. */
function place(box) {
  if (!state.open.has(box) || !box.inside) {
    box.width = BOX.width;
    box.height = box.kind === "stack" ? BOX.stack : BOX.height;
  } else if (box.kind === "stack") {
    const member = state.shown.get(box);
    place(member);
    Object.assign(member, { x: PADDING, y: HEAD.stack });
    box.width = member.width + 2 * PADDING;
    box.height = member.height + HEAD.stack + PADDING;
    box.edges = [];
  } else {
    box.children.forEach(place);
    placeChildren(box);
  }
}

function placeChildren(box) {
  const { rows, xs, edges } = box.inside;
  // An open box pushes aside what shares its row, to the left and to the right.
  const grown = box.children.flatMap(({ width }, at) => (width > BOX.width ? [at] : []));
  const pushed = (x, row) => {
    const push = (at) => (Math.sign(x - xs[at]) * (box.children[at].width - BOX.width)) / 2;
    return grown.reduce((sum, at) => sum + (rows[at] === row ? push(at) : 0), x);
  };
  const centres = xs.map((x, at) => pushed(x, rows[at]));
  const routes = edges.map(([start, end, , route]) => {
    return route.map((x, step) => pushed(x, Math.min(rows[start], rows[end]) + 1 + step));
  });
  const sides = box.children.flatMap(({ width }, at) => [-1, 1].map((way) => centres[at] + (way * width) / 2));
  const across = [...sides, ...routes.flat()];
  const shift = PADDING - across.reduce((a, b) => Math.min(a, b));
  box.width = across.reduce((a, b) => Math.max(a, b)) + shift + PADDING;

  const bands = []; // The top and the bottom of each row.
  for (let row = 0, top = HEAD.open; rows.includes(row); row++) {
    const heights = box.children.filter((_, at) => rows[at] === row).map(({ height }) => height);
    bands.push([top, top + Math.max(...heights)]);
    top = bands[row][1] + ROW_GAP;
  }
  box.height = bands.at(-1)[1] + PADDING;
  box.children.forEach((child, at) => {
    child.x = Math.round(centres[at] + shift - child.width / 2);
    child.y = bands[rows[at]][0];
  });

  box.edges = edges.map(([start, end, writer], at) => {
    const [upper, lower] = rows[start] < rows[end] ? [start, end] : [end, start];
    const passes = routes[at].map((x, step) => [x + shift, ...bands[rows[upper] + 1 + step]]);
    const [above, below] = [box.children[upper], box.children[lower]];
    const leaves = toward(above, passes[0]?.[0] ?? centres[lower] + shift);
    const arrives = toward(below, passes.at(-1)?.[0] ?? leaves);
    // Straight down through each row, as [x, from, to].
    const runs = [[leaves, above.y + above.height, bands[rows[upper]][1]], ...passes, [arrives, below.y, below.y]];
    return { from: box.children[start], to: box.children[end], writer, runs, rises: upper === end };
  });
}

/** Where an edge meets a box: near its middle, on the side that the edge comes from. */
function toward(box, x) {
  const middle = box.x + box.width / 2;
  return middle + clamp((x - middle) / 2, 20 - box.width / 2, box.width / 2 - 20);
}

/** A box's corner and size in the whole drawing. */
function bounds(box) {
  const sum = (axis) => lineage(box).reduce((total, holder) => total + (holder[axis] ?? 0), 0);
  return { x: sum("x"), y: sum("y"), width: box.width, height: box.height };
}
