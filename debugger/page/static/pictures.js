// A tensor's histogram and heatmap, from details.py.

function drawHistogram({ counts, low, high, masked }) {
  if (!counts.length) return null;
  const most = Math.max(...counts);
  const bars = counts.map((count) => {
    const bar = Object.assign(element("i"), { title: counted(count, "value") });
    // By the square root, so that the tails show.
    bar.style.height = count ? `${Math.max(3, 100 * Math.sqrt(count / most))}%` : "0";
    return bar;
  });
  const labels = [figure(+low), masked ? `${masked} far outside` : "", figure(+high)];
  const axis = element("div.axis", labels.map((label) => element("span", label)));
  return [element("div.histogram", bars), axis];
}

const SPECIAL_CELLS = { N: ["trail", "NaN"], I: ["bad", "Inf"], M: ["edge", "far outside"] };

function drawHeatmap({ across, tiles }) {
  const [rows, columns] = [tiles[0].length + 1, tiles[0][0].length + 1];
  const canvas = element("canvas.heatmap");
  canvas.width = Math.min(across, tiles.length) * columns - 1;
  canvas.height = Math.ceil(tiles.length / across) * rows - 1;
  canvas.style.height = `${clamp((330 * canvas.height) / canvas.width, 14, 130)}px`;
  const pen = canvas.getContext("2d");
  const names = ["sunken", "accent", "warm", "trail", "bad", "edge"];
  const colours = Object.fromEntries(names.map((name) => [name, themed(name)]));
  const key = new Map();
  const dab = (x, y, colour, strength) => {
    Object.assign(pen, { fillStyle: colours[colour], globalAlpha: strength });
    pen.fillRect(x, y, 1, 1);
  };
  tiles.forEach((tile, at) => {
    const [left, top] = [(at % across) * columns, Math.floor(at / across) * rows];
    tile.forEach((row, y) => {
      [...row].forEach((letter, x) => {
        const special = SPECIAL_CELLS[letter];
        const shade = (letter.charCodeAt() - "m".charCodeAt()) / 12;
        const [colour, label] = special ?? (shade < 0 ? ["accent", "negative"] : ["warm", "positive"]);
        if (shade) key.set(colour, label);
        dab(left + x, top + y, "sunken", 1);
        dab(left + x, top + y, colour, special ? 1 : Math.abs(shade));
      });
    });
  });
  const entries = [...key].map(([colour, label]) => {
    const swatch = element("span", "■ ");
    swatch.style.color = colours[colour];
    return element("span", swatch, label);
  });
  return [canvas, element("div.axis.key", entries)];
}
