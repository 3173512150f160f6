"""Tensors as one-line summaries and as elided grids."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ...debugger.results.common import Shown
from ...debugger.results.formats import Formatted
from ...debugger.results.summaries import Summary
from ...debugger.tensors.distributions import sketch
from ...engine import dtypes
from ...engine.values import Array, Value, describe, format_shape, outline_of
from .lines import (
    Line,
    Part,
    Span,
    View,
    counted,
    fits,
    indented,
    is_cramped,
    joined,
    line,
    narrower,
    table,
    width_of,
)
from .styles import DIM, INF, NAME, NAN, TYPE, WARNING

_INLINE_ELEMENTS = 6
_WHOLE_GRID_ROWS = 24
_ELIDED_ROWS = 8
_PIPED_WIDTH = 120
_LONGEST_STRING = 60
_FEWEST_TO_SKETCH = 16
_SPARKS = " ▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 8
_ROOMY_WIDTH = 110


def number(value: Any, view: View) -> Span:
    if view.spell:
        return view.spell(value), ""
    if isinstance(value, np.generic):
        value = np.asarray(value).astype(dtypes.native(value.dtype)).item()
    if isinstance(value, str):
        return f'"{value[:_LONGEST_STRING]}{"…" * (len(value) > _LONGEST_STRING)}"', ""
    if not isinstance(value, float | complex):
        return str(value), ""
    style = NAN if value != value else INF if math.isinf(abs(value)) else ""
    is_whole = isinstance(value, float) and 1000 <= abs(value) < 1e7 and view.precision < 8
    return f"{value:.0f}" if is_whole else f"{value:.{view.precision}g}", style


def inline(array: Array, view: View) -> Line:
    if not array.ndim:
        return line(number(array[()], view))
    return line("[", joined((inline(array[at, ...], view) for at in range(len(array))), ", "), "]")


def alarms(summary: Summary) -> Line:
    """The counts of NaN and Inf, where there are any."""
    nan = (f"{summary.nan:,} NaN", NAN) if summary.nan else None
    return joined([nan, (f"{summary.inf:,} Inf", INF) if summary.inf else None])


def contents(shown: Shown, view: View) -> Line:
    """A value in a few words: its data if that is short, else its alarms and its range."""
    value = outline_of(shown.held)
    if not shown.available:
        return line((shown.note or "", DIM))
    if isinstance(value, dict):
        return _entries(value, view)
    if not isinstance(value, np.ndarray) or not value.size:
        return []
    if value.size <= _INLINE_ELEMENTS:
        return inline(shown.value, view)
    summary = shown.summary
    if summary is None:
        return line(number(value.flat[0], view), (" …", DIM))
    if value.dtype == dtypes.BOOL:
        return line(f"{value.size - summary.zeros:,} true")
    if summary.min is None:
        return alarms(summary)
    if summary.min == summary.max:
        return joined([alarms(summary), line(("all ", DIM), number(summary.min, view))])
    extent = line(number(summary.min, view), (" … ", DIM), number(summary.max, view))
    return joined([alarms(summary), extent])


def _entries(entries: dict[Any, Any], view: View) -> Line:
    """The start of a map, as in `{4: 0.1, 7: 0.9}`."""
    first = [
        line(repr(key), ": ", inline(np.asarray(item), view))
        for key, item in islice(entries.items(), _INLINE_ELEMENTS)
    ]
    more = [line(("…", DIM))] * (len(entries) > len(first))
    return line("{", joined([*first, *more], ", "), "}")


def sparkline(shown: Shown, width: int = _SPARKLINE_WIDTH) -> Span | None:
    """A small histogram, from the least value to the greatest."""
    value = outline_of(shown.held)
    if not isinstance(value, np.ndarray) or value.size < _FEWEST_TO_SKETCH:
        return None
    counts = [] if value.dtype == dtypes.BOOL else sketch(shown, width)
    heights = (math.ceil(count / max(counts) * (len(_SPARKS) - 1)) for count in counts)
    return ("".join(_SPARKS[height] for height in heights), "blue") if counts else None


def terse_type(text: str) -> str:
    """`f32[bat,12,seq]` for `float32[batch, 12, sequence]`."""
    dtype, bracket, sizes = text.partition("[")
    dtype = re.sub(r"^(b?f|u|i|c)(?:loat|int|nt|omplex)", r"\1", dtype)
    return dtype + bracket + re.sub(r"([a-z]{3})[a-z_]+", r"\1", sizes).replace(" ", "")


def type_of(shown: Shown) -> Span | None:
    if shown.quantised:  # As PyTorch spells it.
        return f"q{shown.quantised}{format_shape(shown.value.shape)}", TYPE
    return (describe(shown.held), TYPE) if shown.available else None


def one_line(shown: Shown, view: View) -> Line:
    is_scalar = isinstance(shown.held, np.ndarray) and not shown.held.ndim
    spark = sparkline(shown) if view.width else None
    return joined([None if is_scalar else type_of(shown), contents(shown, view), spark])


def summary_rows(values: Sequence[Shown], view: View, labels: Sequence[Part] = ()) -> list[Line]:
    def kind(shown: Shown) -> Span | None:
        full = type_of(shown)
        return (terse_type(full[0]), TYPE) if full and is_cramped(view) else full

    rows = [
        [labels[at] if labels else None, (shown.name, NAME), kind(shown), contents(shown, view)]
        for at, shown in enumerate(values)
    ]
    sketched = [[*row, sparkline(shown)] for row, shown in zip(rows, values)]
    # On a narrow screen, the names need the room more.
    is_roomy = (view.width or _ROOMY_WIDTH) >= _ROOMY_WIDTH
    return table(sketched if is_roomy or fits(sketched, view) else rows, view, names=[1])


def statistics(summary: Summary, view: View) -> list[Line]:
    figures = {"min": summary.min, "max": summary.max, "mean": summary.mean, "std": summary.std}
    moments = joined(
        line((f"{name} ", DIM), number(figure, view))
        for name, figure in figures.items()
        if figure is not None
    )
    counts = joined(
        line((f"{name} ", DIM), (f"{count:,}", style if count else ""))
        for name, count, style in (
            ("NaN", summary.nan, NAN),
            ("Inf", summary.inf, INF),
            ("zeros", summary.zeros, ""),
        )
    )
    both = joined([moments, counts])
    return [both] if width_of(both) <= (view.width or math.inf) else [moments, counts]


def show_value(shown: Shown, view: View) -> list[Line]:
    value, spell = shown.value, shown.spell if isinstance(shown, Formatted) else None
    title = joined([(shown.name, NAME), type_of(shown)])
    notes = [line("  ", (shown.note, WARNING))] if shown.note else []
    if isinstance(value, np.ndarray) and not value.ndim:
        exact = replace(view, precision=max(view.precision, _digits(value.dtype)), spell=spell)
        dtype = (dtypes.name_of(value.dtype), TYPE)
        return [line((shown.name, NAME), " = ", inline(value, exact), "  ", dtype), *notes]
    inner = narrower(view)
    facts = statistics(shown.summary, inner) if shown.summary and value.size else []
    sketched = [title, sparkline(shown, 2 * _SPARKLINE_WIDTH)]
    title = joined(sketched) if fits([sketched], view) else title
    return [title, *notes, *indented([*facts, *_body(value, replace(inner, spell=spell))])]


def _digits(dtype: dtypes.DType) -> int:
    return {4: 7, 8: 15}.get(dtype.itemsize, 0) if dtype in dtypes.FLOATS else 0


def _body(value: Value, view: View) -> list[Line]:
    if isinstance(value, np.ndarray):
        return grid(value, view) if value.size else []
    items = value.items() if isinstance(value, dict) else enumerate(value or ())
    rows = [
        Shown(f"[{key}]", item if isinstance(item, list | dict) else np.asarray(item))
        for key, item in islice(items, _WHOLE_GRID_ROWS)
    ]
    left_out = len(value or ()) - len(rows)
    return summary_rows(rows, view) + ([line((f"… {left_out:,} more", DIM))] if left_out else [])


def grid(array: Array, view: View) -> list[Line]:
    """The last two axes as a matrix: every such matrix of a small tensor, else the first."""
    if array.ndim == 1:
        return _matrix(array[None], view, labelled=False, most_rows=1)
    leading = array.shape[:-2]
    count = math.prod(leading)
    is_small = count * (array.shape[-2] + bool(leading)) <= _WHOLE_GRID_ROWS
    lines: list[Line] = []
    for at in range(count if is_small else 1):
        index = tuple(map(int, np.unravel_index(at, leading)))
        corner = f"[{', '.join(map(str, index))}]" if index else ""
        rows = _WHOLE_GRID_ROWS if is_small else _ELIDED_ROWS
        lines += _matrix(array[index], view, labelled=True, most_rows=rows, corner=corner)
    if not is_small and count > 1:
        lines.append(line((f"… and {counted(count - 1, 'more slice')}; index to see them", DIM)))
    return lines


def _ends(size: int, most: int) -> list[int | None]:
    """The first and last positions, with None for the gap."""
    if size <= most:
        return [*range(size)]
    return [*range((most + 1) // 2), None, *range(size - most // 2, size)]


def _matrix(
    matrix: Array, view: View, *, labelled: bool, most_rows: int, corner: str = ""
) -> list[Line]:
    rows, room = _ends(len(matrix), most_rows), view.width or _PIPED_WIDTH
    for most_columns in range(min(matrix.shape[1], room // 3), 0, -1):
        columns = _ends(matrix.shape[1], most_columns)
        header = [corner, *("…" if column is None else str(column) for column in columns)]
        body = [
            [
                ("⋮" if row is None else str(row), DIM) if labelled else None,
                *(
                    None if row is None or column is None else number(matrix[row, column], view)
                    for column in columns
                ),
            ]
            for row in rows
        ]
        lines = table([[(title, DIM) for title in header], *body], View(), right=range(len(header)))
        if max(map(width_of, lines)) <= room or most_columns == 1:
            return lines
    return []
