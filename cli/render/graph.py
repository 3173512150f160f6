"""Lists of nodes and of instructions."""

from collections.abc import Sequence

from ...debugger.listing import NodeList, Row
from ...debugger.session.structure import Disassembly, Found, Link, Neighbours
from .lines import (
    BAD,
    DIM,
    GOOD,
    NAME,
    OP,
    STRONG,
    TYPE,
    WARNING,
    Line,
    Part,
    View,
    counted,
    cut,
    joined,
    line,
    table,
)

_MOST_FOUND = 200


def _marks(row: Row) -> Line:
    return line(("●", BAD) if row.breakpoint else " ", ("→", GOOD) if row.current else " ")


def _flow(row: Row) -> Line:
    outputs = joined([(name, NAME) for name in row.outputs], ", ")
    return line(outputs, (f" ← {', '.join(filter(None, row.inputs))}", DIM) if row.inputs else None)


def node_rows(rows: Sequence[Row], view: View) -> list[Line]:
    """Tensor names come last, as exporters make them long and say little with them."""
    cells: list[list[Part]] = [
        [
            line(_marks(row), (f"@{row.index}", DIM)),
            (row.node, STRONG if row.current else ""),
            (row.info.text or row.op, OP),
            None if row.info.text else (row.declared or "", DIM),
            None if row.info.text else (row.actual or "", TYPE),
        ]
        for row in rows
    ]
    has_both = any(row[3] and row[3][0] for row in cells) and any(row.actual for row in rows)
    header = ["", "node", "op", "declared", "actual"] if has_both else []
    lines = table(cells, view, header=header, names=[1, 3])
    widest = max((sum(len(text) for text, _ in spans) for spans in lines), default=0)
    if view.width and view.width - widest < 20:
        return lines
    flows = [[]] * bool(header) + [[] if row.info.text else _flow(row) for row in rows]
    return [cut(spans, view.width) for spans in table(zip(lines, flows), View())]


def show_list(listing: NodeList, view: View) -> list[Line]:
    lines = node_rows(listing.nodes, view)
    if folded := sum(row.folded_before for row in listing.nodes):
        note = f"{counted(folded, 'constant or shape node')} folded; `list --all` shows them"
        lines.append(line("  ", (note, DIM)))
    return lines or [line(("the graph has no nodes", DIM))]


def show_found(found: Found, view: View) -> list[Line]:
    lines = node_rows(found.nodes[:_MOST_FOUND], view)
    produced = {name for row in found.nodes for name in row.outputs}
    others = [name for name in found.tensors if name not in produced]
    lines += [line(("  tensor ", DIM), (name, NAME)) for name in others[:_MOST_FOUND]]
    total = f"{counted(len(found.nodes), 'node')} and {counted(len(found.tensors), 'tensor')} match"
    is_cut = max(len(found.nodes), len(others)) > _MOST_FOUND
    return [*lines, line((total + f"; the first {_MOST_FOUND} are shown" * is_cut, DIM))]


def show_disassembly(code: Disassembly, view: View) -> list[Line]:
    lines = [line((text, DIM)) for text in code.header]
    for at, instruction in enumerate(code.instructions):
        if at in code.labels:
            lines.append(line((f"{code.labels[at]}:", DIM)))
        before, name, after = instruction.text.partition(instruction.primitive)
        operands, colon, result = after.rpartition(" : ") if " : " in after else (after, "", "")
        marker = ("→ ", GOOD) if at == code.current and view.width else "  "
        lines.append(line(marker, (before, NAME), (name, OP), operands, (colon + result, DIM)))
    lines += [line((text, DIM)) for text in code.footer]
    return lines + ([line((f"# {code.note}", WARNING))] if code.note else [])


def _end(row: Row) -> Line:
    return joined([(f"@{row.index}", DIM), row.node, (row.op, OP)], " ")


def _ends(link: Link) -> list[Line]:
    ends = [*map(_end, link.nodes), *([line((link.role, DIM))] if link.role else [])]
    return ends or [line(("nothing", DIM))]


def show_neighbours(neighbours: Neighbours, view: View) -> list[Line]:
    lines = [_end(neighbours.centre)] if neighbours.centre else []
    for link in neighbours.links:
        lines += [line("  ", (link.tensor, NAME), "  ", end) for end in _ends(link)]
    return lines
