// Draws the boxes that are in open boxes, and the edges between them.

function drawGraph() {
  const { current, breakpoints } = state.standing;
  const trail = (state.why?.links ?? []).map(({ node }) => node).filter((id) => id !== null);
  const marks = {
    current: withHolders(current === null ? [] : [current]),
    breakpoint: withHolders(breakpoints),
    lit: withHolders(trail),
  };
  const focused = hasFocusInGraph() && document.activeElement.id;
  place(root);
  byId("graph").replaceChildren(...(root.inside ? drawInside(root, marks).flat() : []));
  const holders = lineage(state.selected).map(({ id }) => `head-${id}`);
  const stop = [focused, ...holders].map(byId).find(Boolean) ?? graphButtons()[0];
  setTabStop(stop);
  if (focused) stop.focus({ preventScroll: true });
}

function drawInside(box, marks) {
  const children = box.kind === "stack" ? [state.shown.get(box)] : box.children;
  return [drawEdges(box, marks.lit), children.map((child) => drawBox(child, marks))];
}

function drawBox(box, marks) {
  const isOpen = state.open.has(box) && box.inside;
  const [title, note] = caption(box);
  const head = button(".head", () => press(box), element("b", title));
  head.append(element("span.figure", spellValue(box)), element("span.note", note));
  Object.assign(head, { id: `head-${box.id}`, title: box.name, ariaExpanded: box.inside && Boolean(isOpen) });
  const kind = isPort(box) ? "port" : box.kind === "node" ? "node" : `set.${box.kind}`;
  const drawn = element(`div.box.${kind}`, head, box.kind === "stack" && drawMembers(box, marks));
  drawn.id = `box-${box.id}`;
  drawn.classList.toggle("opens", Boolean(box.inside));
  drawn.classList.toggle("selected", box === state.selected);
  const sizes = { left: box.x, top: box.y, width: box.width, height: box.height };
  for (const [name, size] of Object.entries(sizes)) drawn.style[name] = `${size}px`;
  if (isOpen) {
    drawn.classList.add("open", lineage(box).length % 2 ? "even" : "odd");
    drawn.append(...drawInside(box, marks).flat());
  } else if (box.kind !== "stack") {
    paint(drawn, heatOf(box));
  }
  return mark(drawn, box, marks);
}

function mark(drawn, box, marks) {
  for (const [name, marked] of Object.entries(marks)) drawn.classList.toggle(name, marked.has(box));
  return drawn;
}

/** A cell for each of a stack's layers, in that layer's colour. */
function drawMembers(stack, marks) {
  const hasRoom = stack.width / stack.children.length > 18;
  const cells = stack.children.map((member) => {
    const cell = button("", () => showMember(member), hasRoom && member.name.match(/\d*$/)[0]);
    Object.assign(cell, { id: `cell-${member.id}`, title: `${member.name}  ${spellValue(member)}` });
    cell.classList.toggle("shown", state.open.has(stack) && state.shown.get(stack) === member);
    return mark(paint(cell, heatOf(member)), member, marks);
  });
  return element(hasRoom ? "div.members" : "div.members.crowded", cells);
}

function drawEdges(box, lit) {
  const drawing = svg("svg", { width: 1, height: 1 });
  const labelled = new Set();
  for (const { from, to, writer, runs, rises } of box.edges) {
    const isLit = lit.has(from) && lit.has(to);
    drawing.append(svg("path", { d: edgePath(runs, rises), class: isLit ? "lit" : "" }));
    const shape = nodes[writer]?.type?.match(/\[(.+)\]/)?.[1].replaceAll(", ", "×");
    if (shape && !rises && runs.length === 2 && !labelled.has(from) && !labelled.has(to)) {
      const [[left, , top], [right]] = runs;
      if (Math.abs(left - right) > 16) continue; // It would lie on the curve.
      labelled.add(from);
      drawing.append(svg("text", { x: (left + right) / 2 + 10, y: top + 16 }, shape));
    }
  }
  return drawing;
}

function edgePath(runs, rises) {
  const steps = runs.map(([x, top, bottom], at) => {
    if (!at) return `M${x},${top}V${bottom}`;
    const [lastX, , lastY] = runs[at - 1];
    const middle = (lastY + top) / 2;
    return `C${lastX},${middle} ${x},${middle - 4} ${x},${top - 4}V${bottom}`;
  });
  const [x, y] = rises ? runs[0] : runs.at(-1);
  const back = rises ? 5 : -5;
  return `${steps.join("")}M${x - 3.5},${y + back}L${x},${y}L${x + 3.5},${y + back}`;
}

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

function press(box) {
  if (box.kind === "node" || isPort(box)) {
    select(box);
    showStage();
  }
  if (!box.inside) return;
  const closing = box.parent.kind === "stack" ? box.parent : box;
  keepStill(closing, () => (state.open.has(box) ? state.open.delete(closing) : openBox(box)));
}

/** The new layer opens as the last one was, so that two are easy to compare. */
function showMember(member) {
  const mirror = (old, fresh) => {
    if (!state.open.has(old)) return state.open.delete(fresh);
    openBox(fresh);
    for (const child of fresh.children) {
      const twin = old.children.find((other) => caption(other)[0] === caption(child)[0]);
      if (twin && child.kind === "module" && fresh.kind !== "stack") mirror(twin, child);
    }
  };
  keepStill(member.parent, () => {
    const old = state.shown.get(member.parent);
    if (old) mirror(old, member);
    openBox(member);
    openBox(member.parent);
  });
}
