"""Lines of styled text, and columns of them. Text is never markup, whoever wrote it."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ...debugger.results.printable import printable

# Text and a rich style. The output escapes control characters.
Span: TypeAlias = tuple[str, str]
Line: TypeAlias = list[Span]
Part: TypeAlias = str | Span | Line | None

NAME = "cyan"
OP = "bold magenta"
TYPE = "green"
DIM = "dim"
STRONG = "bold"
GOOD = "bold green"
WARNING = "yellow"
BAD = "bold red"
NAN = "bold red"
INF = "bold yellow"

_NARROWEST_COLUMN = 12
_CRAMPED_WIDTH = 60


@dataclass(frozen=True, slots=True)
class View:
    """What a renderer may know about the screen."""

    width: int | None = None  # None in a pipe, where nothing is cut or wrapped.
    colour: bool = False  # Whether there are 256 colours to draw with.
    precision: int = 4
    height: int | None = None


def cells(text: str) -> int:
    text = printable(text)
    return len(text) if text.isascii() else sum(map(_cells_of, text))


def _cells_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def line(*parts: Part) -> Line:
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
    return [line((each, style)) for each in text.splitlines()]


def plain(spans: Line) -> str:
    return "".join(printable(text) for text, _ in spans)


def width_of(spans: Line) -> int:
    return sum(cells(text) for text, _ in spans)


def cut(spans: Line, width: int | None, *, keep_end: bool = False) -> Line:
    """At most `width` cells. The end of a name is what tells it from the others."""
    if width is None or width_of(spans) <= width:
        return spans
    kept: Line = []
    room, way = width - 1, -1 if keep_end else 1
    for text, style in spans[::way]:
        piece = printable(text)[::way][: max(room, 0)]
        while cells(piece) > max(room, 0):
            piece = piece[:-1]
        room -= cells(text)
        kept.append((piece[::way], style))
    return [*kept, ("…", DIM)][::way]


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
    """Aligned columns, less the empty ones. To fit, `names` are cut, and then the rows."""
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
    whole, eighths = divmod(round(max(0, min(share, 1)) * width * 8), 8)
    return "█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "blue"
