"""A heatmap: half blocks in colour, or shades where there is none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

import numpy as np

from ...debugger.results.pictures import Heatmap, Tile
from ...debugger.tensors.heatmaps import TILE_GAP
from ...engine.values import format_shape
from .lines import Line, Span, View, counted, cut, fits, indented, joined, line, narrower, width_of
from .pictures import set_apart, title
from .styles import DIM
from .tensors import number


@dataclass(frozen=True, slots=True)
class Ink:
    """How a cell is drawn: in a colour, or as a character where there are no colours."""

    colour: int | None  # One of the terminal's 256.
    shade: str


_BLANK = Ink(None, " ")
_RISING = tuple(map(Ink, (17, 18, 19, 25, 31, 37, 43, 78, 114, 150, 186, 228), "··░░░▒▒▒▓▓██"))
_DIVERGING = tuple(
    map(Ink, (20, 26, 33, 75, 117, 153, 255, 223, 222, 215, 208, 166, 130), "≡≡==--·░░▒▒██")
)
_APART = {
    "NaN": Ink(196, "N"),
    "+Inf": Ink(201, "I"),
    "-Inf": Ink(91, "i"),
    "+huge": Ink(46, "!"),
    "-huge": Ink(240, "/"),
}
_PIPED_SIZE = 40, 76
_MARGIN = 10  # Columns for the rows' numbers.
_OTHER_LINES = 8  # The command, title, ruler, legend, notes, prompt and status bar.
_LARGEST_ZOOM = 4


def canvas(view: View) -> tuple[int, int]:
    """The rows and columns of cells that fit the screen."""
    height, width = view.height or _PIPED_SIZE[0], view.width or _PIPED_SIZE[1]
    return min(max(height - _OTHER_LINES, 4), 128) * (1 + view.colour), max(width - _MARGIN, 8)


class _Scale:
    """Maps a cell's value to its ink. NaN, Inf and huge values have inks of their own."""

    def __init__(self, picture: Heatmap) -> None:
        self._least, self._most = picture.spread.min or 0.0, picture.spread.max or 0.0
        self.is_signed = self._least < 0 < self._most
        peak = max(-self._least, self._most)
        self.low, self.high = (-peak, peak) if self.is_signed else (self._least, self._most)
        self.inks = _DIVERGING if self.is_signed else _RISING
        cells = {cell for tile in picture.tiles for row in tile.cells for cell in row}
        self.kinds = {self._kind(cell) for cell in cells}
        shares = [abs(self._share(cell)) for cell in cells if not self._kind(cell)]
        # Attention weights and activations have a few large values, and their detail is low down.
        self.is_rooted = len(shares) > 2 and bool(np.median(shares) < 0.1)

    def _kind(self, value: float) -> str | None:
        if math.isnan(value):
            return "NaN"
        if not self._least <= value <= self._most:
            return ("+" if value > 0 else "-") + ("Inf" if math.isinf(value) else "huge")
        return "0" if value == 0 and not self.is_signed else None

    def _share(self, value: float) -> float:
        """From -1 to 1 if the data is signed, else from 0 to 1."""
        if self.is_signed:
            return value / self.high
        return (value - self.low) / (self.high - self.low) if self.high > self.low else 1

    def ink(self, value: float) -> Ink:
        if kind := self._kind(value):
            return _APART.get(kind, _BLANK)
        share = self._share(value)
        share = math.copysign(math.sqrt(abs(share)), share) if self.is_rooted else share
        return self.inks[
            round(((share + 1) / 2 if self.is_signed else share) * (len(self.inks) - 1))
        ]


def _half_blocks(upper: Ink, lower: Ink) -> Span:
    if upper.colour is None:
        return (" ", "") if lower.colour is None else ("▄", f"color({lower.colour})")
    behind = "" if lower.colour is None else f" on color({lower.colour})"
    return "▀", f"color({upper.colour}){behind}"


def _painted(rows: Sequence[Sequence[Ink]], view: View) -> list[Line]:
    if not view.colour:
        return [line("".join(ink.shade for ink in row)) for row in rows]
    pairs = zip_longest(rows[::2], rows[1::2], fillvalue=[_BLANK] * len(rows[0]))
    return [
        [(text * len([*run]), style) for (text, style), run in groupby(map(_half_blocks, *pair))]
        for pair in pairs
    ]


def _tile(tile: Tile, scale: _Scale, zoom: tuple[int, int], view: View) -> list[Line]:
    rows = [[ink for ink in map(scale.ink, row) for _ in range(zoom[1])] for row in tile.cells]
    return _painted([row for row in rows for _ in range(zoom[0])], view)


def _zoom(picture: Heatmap, view: View) -> tuple[int, int]:
    """How many times each cell is repeated down and across, so that a small tensor is legible."""
    (rows, columns), cells = canvas(view), picture.tiles[0].cells
    gap = TILE_GAP * (len(picture.tiles) > 1)
    tall = (rows // math.ceil(len(picture.tiles) / picture.across) - gap) // len(cells)
    wide = min(max(((columns + gap) // picture.across - gap) // len(cells[0]), 1), _LARGEST_ZOOM)
    if not view.colour:
        return 1, min(wide, 3)
    tall = _LARGEST_ZOOM if len(cells) == 1 and not gap else min(max(tall, 1), wide)
    return tall, wide if len(cells) == 1 else min(wide, 2 * tall)


def _with_rulers(
    lines: list[Line], picture: Heatmap, zoom: tuple[int, int], view: View
) -> list[Line]:
    _, down, across = picture.block
    width, ruler = width_of(lines[0]), ""
    spacing = math.ceil((len(str(width * across)) + 1) / zoom[1])
    step = 2 ** math.ceil(math.log2(spacing + (zoom[1] == 1)))
    for column in range(0, width // zoom[1], step):
        ruler = ruler.ljust(column * zoom[1]) + str(column * across)
    starts = [at * (1 + view.colour) // zoom[0] * down for at in range(len(lines))]
    labels = [
        str(start) if len(picture.axes) > 1 and start != previous else ""
        for previous, start in zip([None, *starts], starts)
    ]
    margin = max(map(len, labels))
    rows = zip(["", *labels], [line((ruler, DIM)), *lines])
    return [line((f"{label:>{margin}} ", DIM), spans) for label, spans in rows]


def _side_by_side(drawn: list[list[Line]], picture: Heatmap, view: View) -> list[Line]:
    room = (canvas(view)[1] + TILE_GAP) // picture.across - TILE_GAP
    labels = [format_shape(tile.first) + "…" * (tile.last != tile.first) for tile in picture.tiles]
    tiles = [
        [cut(line((label, DIM)), room, keep_end=True), *rows] for label, rows in zip(labels, drawn)
    ]
    width = max(width_of(spans) for tile in tiles for spans in tile[:2]) + TILE_GAP
    return [
        line(*(line(spans, " " * (width - width_of(spans))) for spans in row[:-1]), row[-1])
        for at in range(0, len(tiles), picture.across)
        for row in zip(*tiles[at : at + picture.across])
    ]


def _swatch(inks: Sequence[Ink], view: View) -> Line:
    return _painted([inks] * (1 + view.colour), view)[0]


def _scale_keys(scale: _Scale, view: View) -> Line:
    low, high = number(scale.low, view), number(scale.high, view)
    if scale.low < scale.high:
        ramp = joined([low, _swatch(scale.inks, view), high], " ")
    else:
        ramp = line(_swatch(scale.inks[-1:], view), " ", high)
    notes = ("square-root scale" * scale.is_rooted, DIM), ("blank is 0" * ("0" in scale.kinds), DIM)
    return joined([ramp if None in scale.kinds else None, *notes])


def _legend(scale: _Scale, picture: Heatmap, view: View) -> list[Line]:
    keys = []
    for name, count in set_apart(picture.spread, view).items():
        kinds = [kind for kind in _APART if kind.endswith(name) and kind in scale.kinds]
        signs = [kind[0] * (len(kinds) > 1) for kind in kinds]
        swatches = [line(sign, _swatch([_APART[kind]], view)) for sign, kind in zip(signs, kinds)]
        keys.append(joined([*swatches, count], " "))
    parts = [_scale_keys(scale, view), joined(keys)]
    return [joined(parts)] if fits([parts], narrower(view)) else parts


def _reduction(picture: Heatmap) -> Line:
    """Says which axes are drawn, and how many elements a cell stands for."""
    matrices, *block = picture.block
    ways = zip(picture.axes, ("down", "across")[-len(picture.axes) :])
    notes = [f"axis {axis} {way}" for axis, way in ways if len(picture.shape) > 2]
    if math.prod(picture.block) > 1:
        sizes = "×".join(map(str, block)) + f" in {counted(matrices, 'slice')}" * (matrices > 1)
        notes.append(f"a cell is the most extreme of {sizes}")
    return line((", ".join(notes), DIM))


def show_heatmap(picture: Heatmap, view: View) -> list[Line]:
    scale, zoom = _Scale(picture), _zoom(picture, view)
    tiles = [_tile(tile, scale, zoom, view) for tile in picture.tiles]
    if len(tiles) > 1:
        drawing = _side_by_side(tiles, picture, view)
    else:
        drawing = _with_rulers(tiles[0], picture, zoom, view)
    notes = [*_legend(scale, picture, view), _reduction(picture)]
    return [title(picture), *indented([*drawing, *filter(width_of, notes)])]
