"""Shows a result in a notebook. All text is escaped, whoever wrote it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from html import escape
from itertools import islice
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ...engine.values import describe, is_packed
from .printable import printable

_MOST_ROWS = 30
_MOST_ITEMS = 6
_LONGEST_TEXT = 1000
# Else MathJax takes all from `$in0` to `$in1` for a formula. Its versions name the class apart.
_NO_FORMULAS = 'class="mathjax_ignore tex2jax_ignore"'

_Row = TypeVar("_Row")


class Table(NamedTuple):
    records: Sequence[object]
    columns: str = ""  # The fields' names, between spaces. By default, all.


class Code(NamedTuple):
    text: str


class Title(NamedTuple):
    text: str


# Plain text is a paragraph. What is empty or None is left out.
Block: TypeAlias = "str | Title | Code | Table | Displayed | None"


class Displayed:
    """A base for results. A notebook shows the summary, and the fields folded away below it."""

    __slots__ = ()

    def _summary(self) -> Iterable[Block]:
        """What a reader wants to know first, starting with a `Title`."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        fields = f"<details><summary>All fields</summary>{_record(self)}</details>"
        return f"<div {_NO_FORMULAS}>{''.join(map(_summary_block, self._summary()))}{fields}</div>"


class Rows(tuple[_Row, ...]):
    """A tuple of results, which a notebook shows as one table."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return f"<div {_NO_FORMULAS}>{_rows(self) if self else 'None'}</div>"


def _summary_block(block: Block) -> str:
    match block:
        case Title(text):
            return f'<p style="margin:8px 0 2px"><b>{_text(text)}</b></p>'
        case Code(text):
            lines = (escape(printable(line)) for line in text.split("\n"))  # Whole, to be copied.
            return f'<pre style="margin:2px 0 2px 1em">{"<br>".join(lines)}</pre>'
        case Table(records, columns):
            return _rows(records, columns.split()) if records else ""
        case Displayed():
            return block._repr_html_()
    return f'<p style="margin:2px 0">{_text(block)}</p>' if block else ""


def _text(value: object) -> str:
    lines = str(value)[:_LONGEST_TEXT].split("\n")
    return "<br>".join(escape(printable(line)) for line in lines)


def _table(rows: Iterable[Iterable[str]], header: Iterable[str] = ()) -> str:
    """The cells are HTML."""

    def row(cells: Iterable[str], tag: str) -> str:
        return "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells)

    lines = filter(None, [row(header, "th"), *(row(cells, "td") for cells in rows)])
    return f'<table style="margin-left:0">{"".join(f"<tr>{line}</tr>" for line in lines)}</table>'


def _listed(record: Any) -> dict[str, Any]:
    listed = (field.name for field in fields(record) if "unlisted" not in field.metadata)
    return {name: getattr(record, name) for name in listed}


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str | tuple | dict) and not value)


def _record(record: object) -> str:
    filled = ((name, value) for name, value in _listed(record).items() if not _is_empty(value))
    return _table([f"<b>{name}</b>", _block(value)] for name, value in filled)


def _block(value: Any) -> str:
    if isinstance(value, Displayed):
        return value._repr_html_()
    if is_dataclass(value) and type(value).__str__ is object.__str__:
        return _record(value)
    if isinstance(value, tuple) and is_dataclass(value[0]):
        return _rows(value)
    return _cell(value)


def _rows(records: Sequence[object], columns: Sequence[str] = ()) -> str:
    shown = records[:_MOST_ROWS]
    cells = {name: [getattr(row, name) for row in shown] for name in columns or _listed(shown[0])}
    filled = {name: [*map(_cell, column)] for name, column in cells.items()}
    filled = {name: column for name, column in filled.items() if any(column)}
    return _table(zip(*filled.values()), filled) + _more(records)


def _more(records: Sequence[object]) -> str:
    return f"and {len(records) - _MOST_ROWS:,} more" * (len(records) > _MOST_ROWS)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, np.ndarray):
        return f"<pre>{_text(np.array2string(value, precision=4, threshold=100))}</pre>"
    if isinstance(value, Mapping):
        items = [f"{_text(key)}: {_cell(item)}" for key, item in islice(value.items(), _MOST_ROWS)]
        return ", ".join([*items, *["…"] * (len(value) > _MOST_ROWS)])
    if isinstance(value, tuple | list):
        return ", ".join([*map(_cell, value[:_MOST_ITEMS]), *["…"] * (len(value) > _MOST_ITEMS)])
    if is_dataclass(value) and type(value).__str__ is object.__str__:
        return _cell({name: item for name, item in _listed(value).items() if not _is_empty(item)})
    return "" if value is None else _text(value)


def captioned(name: str, figures: object, body: str) -> str:
    return f"<div {_NO_FORMULAS}><b>{_text(name)}</b> {_cell(figures)}<br>{body}</div>"


def tensor(name: str, value: Any, summary: object, note: str | None) -> str:
    body = _cell(note) + _cell(None if is_packed(value) else value)
    return captioned(name if value is None else f"{name}  {describe(value)}", summary, body)


def bars(counts: Sequence[int]) -> str:
    most = max(counts, default=0) or 1
    drawn = (
        f'<rect x="{at}" y="{-count / most:.3f}" width="0.9" height="{count / most:.3f}"/>'
        for at, count in enumerate(counts)
    )
    return _svg(f"0 -1 {len(counts)} 1", 360, 80, f'<g fill="#2160d8">{"".join(drawn)}</g>')


def shades(cells: Sequence[Sequence[float]], low: float, high: float) -> str:
    """Blue is negative and amber positive. NaN is purple, and what lies outside the range red."""

    def paint(value: float) -> str:
        if not low <= value <= high:
            return f'fill="{"#8638d6" if value != value else "#cf2233"}"'
        strength = abs(value) / (max(-low, high) or 1)
        return f'fill="{"#2160d8" if value < 0 else "#f09a00"}" opacity="{strength:.2f}"'

    drawn = (
        f'<rect x="{x}" y="{y}" width="1" height="1" {paint(value)}/>'
        for y, row in enumerate(cells)
        for x, value in enumerate(row)
    )
    width, height = len(cells[0]), len(cells)
    return _svg(f"0 0 {width} {height}", 8 * width, 8 * height, "".join(drawn))


def _svg(box: str, width: int, height: int, inside: str) -> str:
    sizes = f'viewBox="{box}" width="{width}" height="{height}" preserveAspectRatio="none"'
    return f'<svg {sizes} shape-rendering="crispEdges" style="margin:4px">{inside}</svg>'
