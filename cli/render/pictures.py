"""Histograms and the tree of modules."""

from ...debugger.results.pictures import Bin, Heatmap, Histogram, Spread
from ...debugger.results.structure import Exported, ModuleRow, ModuleTree
from ...engine.values import format_shape
from .lines import (
    Line,
    Part,
    View,
    bar,
    counted,
    cut,
    indented,
    joined,
    line,
    narrower,
    table,
    width_of,
)
from .styles import DIM, INF, NAME, NAN, STRONG, TYPE, WARNING
from .tensors import number

_LONGEST_BAR = 60
_PIPED_WIDTH = 80
_COUNTS_WIDTH = 34


def title(picture: Histogram | Heatmap) -> Line:
    kind = picture.dtype + format_shape(picture.shape), TYPE
    magnitudes = ("magnitudes", DIM) if "complex" in picture.dtype else None
    return joined([(picture.name, NAME), kind, magnitudes])


def set_apart(spread: Spread, view: View) -> dict[str, Line]:
    """The counts of what is not on the scale, by kind."""
    kinds = {
        "NaN": (spread.nan, NAN, None),
        "Inf": (spread.inf, INF, None),
        "huge": (spread.huge, WARNING, line(", out to ", number(spread.hugest, view))),
    }
    return {
        kind: line((f"{count:,} {kind}", style), detail)
        for kind, (count, style, detail) in kinds.items()
        if count
    }


def _precise_enough(bins: tuple[Bin, ...], view: View) -> View:
    """A view with enough digits that no two edges of bins read the same."""
    views = (View(precision=digits) for digits in range(view.precision, 18))
    return next((v for v in views if len({number(b.low, v) for b in bins}) == len(bins)), view)


def _bin_label(bucket: Bin, view: View) -> list[Part]:
    ends = [("…", DIM), number(bucket.high, view)] if bucket.high > bucket.low else [None, None]
    return [number(bucket.low, view), *ends, (f"{bucket.count:,}", STRONG if bucket.count else DIM)]


def show_histogram(histogram: Histogram, view: View) -> list[Line]:
    bins, exact = histogram.bins, _precise_enough(histogram.bins, view)
    lines = table([_bin_label(bucket, exact) for bucket in bins], View(), right=[0, 2, 3])
    spare = (view.width or _PIPED_WIDTH) - max(map(width_of, lines), default=0) - 5
    room, fullest = (
        min(max(spare, 1), _LONGEST_BAR),
        max((bucket.count for bucket in bins), default=1),
    )
    sliver = 1 / 8 / room  # Even a lone element is seen.
    for spans, bucket in zip(lines, bins):
        if bucket.count:
            spans += line("  ", bar(max(bucket.count / fullest, sliver), room))
    if apart := set_apart(histogram.spread, view):
        lines.append(line(("not drawn: ", DIM), joined(apart.values())))
    return [title(histogram), *indented(lines)]


def _branches(rows: tuple[ModuleRow, ...]) -> list[str]:
    """The tree's lines before each name. Going from the last row up tells which lines continue."""
    branches, goes_on = [], set()
    for row in reversed(rows):
        trunk = "".join("│ " if depth in goes_on else "  " for depth in range(1, row.depth))
        branches.append(trunk + ("├─" if row.depth in goes_on else "└─") if row.depth else "")
        goes_on = {depth for depth in goes_on if depth < row.depth} | {row.depth}
    return branches[::-1]


def _module_name(row: ModuleRow, branch: str, view: View) -> Line:
    name = line((row.name or "(model)", NAME if row.depth else STRONG))
    if row.repeats > 1:
        last = row.last[len(row.path) - len(row.name) :]
        name = line(name, (" … ", DIM), (last, NAME), (f" ×{row.repeats}", WARNING))
    name = line(name, (f" +{row.hidden}", DIM) if row.hidden else None)
    room = narrower(view, _COUNTS_WIDTH + len(branch)).width
    return line((branch, DIM), cut(name, room, keep_end=True))


def show_tree(tree: ModuleTree, view: View) -> list[Line]:
    rows = tree.modules
    most = max(max(row.parameters for row in rows), 1)
    cells = [
        [
            _module_name(row, branch, view),
            f"{row.nodes:,}",
            f"{row.parameters:,}" if row.parameters else ("0", DIM),
            bar(row.parameters / most),
        ]
        for branch, row in zip(_branches(rows), rows)
    ]
    notes = {
        "×N: the counts cover all N": any(row.repeats > 1 for row in rows),
        "+N: more inside; give a module or --depth": any(row.hidden for row in rows),
        f"only the first {len(rows):,} are shown": not tree.complete,
        "this model names no modules": len(rows) == 1 and not (rows[0].path or rows[0].hidden),
    }
    note = joined((text, DIM) for text, applies in notes.items() if applies)
    lines = table(cells, view, header=["module", "nodes", "parameters", ""], right=[1, 2])
    return [*lines, note] if note else lines


def show_exported(exported: Exported, view: View) -> list[Line]:
    return [line(f"wrote {counted(exported.nodes, 'node')} to {exported.file}")]
