// The details of a box of inputs or outputs, and an input beside the other side's. From inputs.py.

const MOST_READERS = 8;

function drawPort(port) {
  const isInput = port.kind === "input";
  const described = (isInput && port.parent === root && state.survey?.inputs) || [];
  const soughtFirst = port.tensors.toSorted(([a], [b]) => (b === port.sought) - (a === port.sought));
  const tensors = soughtFirst.map(([name, type, ends]) => {
    const tensor = described.find((input) => input.name === name) ?? { name, type };
    const links = ends.slice(0, MOST_READERS).map((id) => {
      return element("p", button(".link", () => reveal(nodes[id]), element("b", nodes[id].op), " ", nodes[id].name));
    });
    const unlinked = isInput ? "No node reads it." : "No node computes it.";
    return element(
      "div.port-tensor",
      drawTensor(tensor),
      tensor.photo && drawPhoto(tensor.photo),
      tensor.is_generated && element("p.remark.warning", worded("It is generated, as `-i` did not give it.")),
      tensor.message && element("p.remark.bad", tensor.message),
      ends.length ? titled(isInput ? "Read by" : "Computed by", links) : element("p.remark", unlinked),
      ends.length > links.length && element("p.faint", `and ${ends.length - links.length} more`),
    );
  });
  const title = `${isInput ? "Input" : "Output"}${tensors.length > 1 ? "s" : ""}`;
  const owner = port.parent !== root && element("span.faint", ` of ${port.parent.name}`);
  fill("details", element("h2", title, owner), tensors);
  byId("details").scrollTop = 0;
}

/** A box may stand for dozens of tensors. The one that is sought comes first in its details. */
function revealTensor(port, name) {
  port.sought = name;
  reveal(port);
}

function drawPair(input) {
  const side = (label, tensor) => {
    const { type, photo, heatmap } = tensor;
    const { min, max } = photo ?? tensor;
    const picture = photo ? drawPhoto(photo) : heatmap && drawHeatmap(heatmap)[0];
    const range = (min || min === 0) && element("span", `${figure(+min)} to ${figure(+max)}`);
    return element("figure", picture, element("figcaption", element("b", label), range, element("code.faint", type)));
  };
  const port = root.children.find(({ kind, tensors }) => kind === "input" && tensors.some(([name]) => name === input.name));
  const name = button(".link.mono", () => revealTensor(port, input.name), input.name);
  return element("div.pair", name, side("Here", input.ours), side("The other side", input.other));
}

/** Its darkest value is black and its brightest white, so only the caption shows the scale. */
function drawPhoto({ width, height, rgba }) {
  const canvas = Object.assign(element("canvas.photo"), { width, height });
  const bytes = Uint8ClampedArray.from(atob(rgba), (byte) => byte.charCodeAt());
  canvas.getContext("2d").putImageData(new ImageData(bytes, width, height), 0, 0);
  return canvas;
}
