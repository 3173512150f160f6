// Pans and zooms.

const camera = { x: 0, y: 0, scale: 1 };
const viewport = byId("viewport");
const MARGIN = 24;

function moveCamera(x, y, scale = camera.scale) {
  Object.assign(camera, { x, y, scale });
  byId("graph").style.transform = `translate(${Math.round(x)}px, ${Math.round(y)}px) scale(${scale})`;
}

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
  moveCamera((viewport.clientWidth - root.width * scale) / 2, y, scale);
}

/** Brings a box into sight with as much as fits of those around it, so that one sees where it is. */
function lookAt(box) {
  const scale = clamp(scaleToFit(root), 0.9, 1);
  const [width, height] = [viewport.clientWidth / scale, viewport.clientHeight / scale];
  const [near, ...around] = lineage(box).map(bounds);
  const across = around.findLast((holder) => holder.width < width - MARGIN) ?? near;
  const above = around.findLast((holder) => near.y + near.height - holder.y < 0.8 * height);
  const top = above ? above.y - Math.max(MARGIN / 2, (height - above.height) / 2) : near.y - height / 2;
  moveCamera((width / 2 - across.x - across.width / 2) * scale, -top * scale, scale);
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
  moveCamera(camera.x + sideways * camera.scale, camera.y + (before.y - after.y) * camera.scale);
}

function listenToCamera() {
  viewport.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    const dragged = Math.hypot(event.clientX - camera.grab[0], event.clientY - camera.grab[1]);
    // Once it has the pointer, the end of the drag is no click on a box.
    if (dragged > 4) viewport.setPointerCapture(event.pointerId);
    moveCamera(camera.x + event.movementX, camera.y + event.movementY);
  };
  camera.grab = [0, 0];
  viewport.onpointerdown = (event) => (camera.grab = [event.clientX, event.clientY]);
  const wheel = (event) => {
    event.preventDefault();
    if (!event.ctrlKey && !event.metaKey) return moveCamera(camera.x - event.deltaX, camera.y - event.deltaY);
    const { left, top } = viewport.getBoundingClientRect();
    zoom(Math.exp(-clamp(event.deltaY, -25, 25) / 100), event.clientX - left, event.clientY - top);
  };
  viewport.addEventListener("wheel", wheel, { passive: false });
  byId("zoom-in").onclick = () => zoom(1.25);
  byId("zoom-out").onclick = () => zoom(0.8);
  byId("fit").onclick = () => fit();
}
