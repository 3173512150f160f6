"""The user's source, with the shapes that its lines made."""

import textwrap

from ...debugger.results.structure import NodeList, SourceRow
from .lines import Line, View, cut, joined, line, narrower, table, width_of
from .styles import BAD, DIM, GOOD, NAME, STRONG, TYPE
from .tensors import terse_type

_NARROWEST_CODE = 40


def show_source(listing: NodeList, view: View) -> list[Line]:
    rows = listing.lines
    codes = textwrap.dedent("\n".join(row.code.expandtabs(4) for row in rows)).split("\n")
    shapes = [_made(row) for row in rows]
    digits = len(str(rows[-1].line))
    room = view.width and max(view.width - digits - 6 - max(map(width_of, shapes)), _NARROWEST_CODE)
    cells = [
        [
            line(_marks(row), (f"{row.line:>{digits}}", DIM)),
            cut(line((code, STRONG if row.current else "")), room),
            made,
        ]
        for row, code, made in zip(rows, codes, shapes)
    ]
    title = cut(line((listing.title, DIM)), narrower(view, 0).width, keep_end=True)
    return [title, *table(cells, view)]


def _marks(row: SourceRow) -> Line:
    return line(("●", BAD) if row.breakpoint else " ", ("→", GOOD) if row.current else " ")


def _made(row: SourceRow) -> Line:
    name, kind = (NAME, TYPE) if row.has_run else (DIM, DIM)
    parts = (joined([(x.variable, name), (terse_type(x.type), kind)], " ") for x in row.made)
    return joined(parts, ", ")
