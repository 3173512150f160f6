// Pans and zooms.

// `aim` places it again when the window changes its size, until the user moves it.
const camera = { x: 0, y: 0, scale: 1, aim: null };
const viewport = byId("viewport");
const MARGIN = 24;

function moveCamera(x, y, scale = camera.scale, aim = null) {
  Object.assign(camera, { x, y, scale, aim });
  byId("graph").style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
}

const pan = (right, down) => moveCamera(camera.x + right, camera.y + down);

function zoom(factor, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const ratio = clamp(camera.scale * factor, 0.05, 2.5) / camera.scale;
  moveCamera(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, camera.scale * ratio);
}

function scaleToFit({ width, height }) {
  const room = [viewport.clientWidth - 2 * MARGIN, viewport.clientHeight - MARGIN];
  return Math.min(1, room[0] / width, room[1] / height);
}

/** Shows the whole drawing or, if it would be smaller than `least`, its top. */
function fit(least = 0.05) {
  const scale = Math.max(least, scaleToFit(root));
  const y = Math.max(0, (viewport.clientHeight - root.height * scale) / 2 - MARGIN / 2);
  moveCamera((viewport.clientWidth - root.width * scale) / 2, y, scale, () => fit(least));
}

/** Brings a box into sight with as much as fits of those around it, so that one sees where it is. */
function lookAt(box) {
  const scale = clamp(scaleToFit(root), 0.9, 1);
  const [width, height] = [viewport.clientWidth / scale, viewport.clientHeight / scale];
  const [near, ...around] = lineage(box).map(bounds);
  const across = around.findLast((holder) => holder.width < width - MARGIN) ?? near;
  const above = around.findLast((holder) => near.y + near.height - holder.y < 0.8 * height);
  const top = above ? above.y - Math.max(MARGIN / 2, (height - above.height) / 2) : near.y - height / 2;
  moveCamera((width / 2 - across.x - across.width / 2) * scale, -top * scale, scale, () => lookAt(box));
}

/** Pans by as little as it takes to show one of the graph's buttons, clear of the corner's. */
function bringIntoSight(target) {
  const [it, view] = [target.getBoundingClientRect(), viewport.getBoundingClientRect()];
  const shift = (start, end, low, high) => Math.max(low - start, Math.min(0, high - end));
  const right = shift(it.left, it.right, view.left + 8, view.right - 8);
  const down = shift(it.top, it.bottom, view.top + 8, byId("zoom").getBoundingClientRect().top - 8);
  if (right || down) pan(right, down);
}

function isInSight(box) {
  const { x, y, width, height } = bounds(box);
  const [left, top] = [camera.x + x * camera.scale, camera.y + y * camera.scale];
  const [right, bottom] = [left + width * camera.scale, top + height * camera.scale];
  return left >= 0 && top >= 0 && right <= viewport.clientWidth && bottom <= viewport.clientHeight;
}

/** Changes what is open, while the top of this box stays where it is on the screen. */
function keepStill(box, change) {
  const before = bounds(box);
  change();
  drawGraph();
  const after = bounds(box);
  const sideways = before.x + before.width / 2 - (after.x + after.width / 2);
  pan(sideways * camera.scale, (before.y - after.y) * camera.scale);
}

function pointOf({ clientX, clientY }) {
  const { left, top } = viewport.getBoundingClientRect();
  return { x: clientX - left, y: clientY - top };
}

/** One pointer drags, and two fingers also pinch. */
function listenToPointers() {
  const held = new Map();
  const apart = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);
  viewport.onpointerdown = (event) => {
    if (event.isPrimary) held.clear();
    held.set(event.pointerId, pointOf(event));
  };
  viewport.onpointerup = viewport.onpointercancel = ({ pointerId }) => held.delete(pointerId);
  viewport.onpointermove = (event) => {
    const [from, to] = [held.get(event.pointerId), pointOf(event)];
    if (!from || event.buttons !== 1) return;
    if (!viewport.hasPointerCapture(event.pointerId) && apart(from, to) <= 4) return; // It may be a click.
    viewport.setPointerCapture(event.pointerId); // So the end of the drag is no click on a box.
    const other = [...held.values()].find((point) => point !== from);
    held.set(event.pointerId, to);
    pan((to.x - from.x) / held.size, (to.y - from.y) / held.size);
    if (other) zoom(apart(to, other) / Math.max(1, apart(from, other)), (to.x + other.x) / 2, (to.y + other.y) / 2);
  };
}

function listenToCamera() {
  listenToPointers();
  new ResizeObserver(() => camera.aim?.()).observe(viewport);
  const wheel = (event) => {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && window !== top && !document.hasFocus()) return; // The notebook around it scrolls on.
    event.preventDefault();
    if (!zooms) return pan(-event.deltaX, -event.deltaY);
    const { x, y } = pointOf(event);
    zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), x, y);
  };
  viewport.addEventListener("wheel", wheel, { passive: false });
  byId("zoom-in").onclick = () => zoom(1.25);
  byId("zoom-out").onclick = () => zoom(0.8);
  byId("fit").onclick = () => fit();
}
