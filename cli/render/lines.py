"""Lines of styled text, and columns of them. Text is never markup, whoever wrote it."""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ...debugger.results.printable import printable
from .styles import DIM

# Text and a rich style. The output escapes control characters.
Span: TypeAlias = tuple[str, str]
Line: TypeAlias = list[Span]
Part: TypeAlias = str | Span | Line | None

_NARROWEST_COLUMN = 12
_CRAMPED_WIDTH = 60


@dataclass(frozen=True, slots=True)
class View:
    """What a renderer may know about the screen."""

    width: int | None = None  # None in a pipe, where nothing is cut or wrapped.
    colour: bool = False  # Whether there are 256 colours to draw with.
    precision: int = 4
    height: int | None = None
    spell: Callable[[Any], str] | None = None  # Writes a tensor's element, for `print/x`.


def text_width(text: str) -> int:
    """How many cells of the screen it takes."""
    text = printable(text)
    return len(text) if text.isascii() else sum(map(_character_width, text))


def _character_width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def line(*parts: Part) -> Line:
    """Joins plain text, styled spans and other lines. None and empty text are left out."""
    spans: Line = []
    for part in parts:
        if isinstance(part, list):
            spans += part
        elif part:
            spans.append((part, "") if isinstance(part, str) else part)
    return spans


def joined(parts: Iterable[Part], separator: Part = "  ") -> Line:
    """The parts that are not empty, with the separator between them."""
    present = [spans for spans in map(line, parts) if any(text for text, _ in spans)]
    return [
        span for at, spans in enumerate(present) for span in line(separator if at else None, spans)
    ]


def paragraph(text: str, style: str = "") -> list[Line]:
    return [line((row, style)) for row in text.splitlines()]


def plain(spans: Line) -> str:
    return "".join(printable(text) for text, _ in spans)


def width_of(spans: Line) -> int:
    return sum(text_width(text) for text, _ in spans)


def cut(spans: Line, width: int | None, *, keep_end: bool = False) -> Line:
    """Shortened to `width` cells, with an ellipsis. `keep_end` suits names, which start alike."""
    if width is None or width_of(spans) <= width:
        return spans
    kept: Line = []
    room, way = width - 1, -1 if keep_end else 1
    for text, style in spans[::way]:
        piece = printable(text)[::way][: max(room, 0)]
        while text_width(piece) > max(room, 0):
            piece = piece[:-1]
        room -= text_width(text)
        kept.append((piece[::way], style))
    return [*kept, ("…", DIM)][::way]


def name_between(front: Part, name: Part, back: Part, view: View, narrowest: int = 16) -> Line:
    """A heading in which the name gives way, so that what stands around it stays on the screen."""
    room = view.width and max(view.width - width_of(line(front, back)), narrowest)
    return line(front, cut(line(name), room, keep_end=True), back)


def prose(text: str, view: View, style: str = "", **options: Any) -> list[Line]:
    """Sentences, filled to the screen's width. `options` are those of `textwrap.wrap`."""
    options.setdefault("break_on_hyphens", False)
    rows = textwrap.wrap(text, view.width, **options) if view.width else [text]
    return [line((row, style)) for row in rows]


def wrapped(spans: Line, width: int | None, indent: int = 2) -> list[Line]:
    """Broken at spaces, with the later lines indented. A word is never split."""
    if width is None or width_of(spans) <= width:
        return [spans]
    words: list[Line] = [[]]
    for text, style in spans:
        for piece in re.findall(" +|[^ ]+", text):
            if piece[0] == " " and words[-1] and words[-1][-1][0][0] != " ":
                words.append([])
            words[-1].append((piece, style))
    lines, used = [words[0]], width_of(words[0])
    for word in words[1:]:
        if used + width_of(word) > width:
            lines.append(line(" " * indent))
            word, used = [span for span in word if span[0][0] != " "], indent
        lines[-1] += word
        used += width_of(word)
    return lines


def table(
    rows: Iterable[Sequence[Part]],
    view: View,
    *,
    header: Sequence[str] = (),
    right: Sequence[int] = (),
    names: Sequence[int] = (),
) -> list[Line]:
    """Aligned columns, without the empty ones. `right` and `names` are numbers of columns.

    To fit the screen, the columns in `names` lose their starts, and then the rows their ends.
    """
    grid = [[line(part) for part in row] for row in rows]
    if not grid:
        return []
    used = [at for at in range(len(grid[0])) if any(width_of(row[at]) for row in grid)]
    if header:
        grid.insert(0, [line((title, DIM)) for title in header])
    widths = {at: max(width_of(row[at]) for row in grid) for at in used}
    excess = sum(widths.values()) + 2 * (len(used) - 1) - view.width if view.width else 0
    for _ in range(excess):
        widest = max((at for at in names if at in widths), key=widths.__getitem__, default=None)
        if widest is None or widths[widest] <= _NARROWEST_COLUMN:
            break
        widths[widest] -= 1

    def laid_out(row: list[Line]) -> Line:
        last = max((at for at in used if width_of(row[at])), default=-1)
        spans: Line = []
        for at in (at for at in used if at <= last):
            cell = cut(row[at], widths[at], keep_end=True)
            gap = " " * (widths[at] - width_of(cell))
            padded = line(gap, cell) if at in right else line(cell, gap * (at < last))
            spans += line(padded, "  " * (at < last))
        return cut(spans, view.width)

    return [laid_out(row) for row in grid]


def fits(rows: Iterable[Sequence[Part]], view: View) -> bool:
    """Whether a table of these rows needs no cutting."""
    widths = [max(width_of(line(part)) for part in column) for column in zip(*rows)]
    return view.width is None or sum(width + 2 for width in widths if width) - 2 <= view.width


def indented(lines: Iterable[Line], prefix: str = "  ") -> list[Line]:
    return [line(prefix, spans) for spans in lines]


def narrower(view: View, by: int = 2) -> View:
    return replace(view, width=view.width and max(view.width - by, 10))


def is_cramped(view: View) -> bool:
    return view.width is not None and view.width < _CRAMPED_WIDTH


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def bar(share: float, width: int = 10) -> Span:
    """A bar that fills this share of `width` cells, to an eighth of a cell."""
    whole, eighths = divmod(round(max(0, min(share, 1)) * width * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "blue"
