"""Lists of nodes and of instructions."""

from collections.abc import Sequence

from ...debugger.results.structure import Disassembly, Edge, Found, Neighbours, NodeList, NodeRow
from .lines import (
    Line,
    Part,
    View,
    counted,
    cut,
    fits,
    is_cramped,
    joined,
    line,
    narrower,
    table,
    width_of,
)
from .source import show_source
from .styles import BAD, DIM, GOOD, NAME, OP, STRONG, TYPE, WARNING
from .tensors import terse_type

_NARROWEST_FLOW = 20
_TERSE_OP_WIDTH = 12


def _marks(row: NodeRow) -> Line:
    return line(("●", BAD) if row.breakpoint else " ", ("→", GOOD) if row.current else " ")


def _flow(row: NodeRow) -> Line:
    outputs = joined([(name, NAME) for name in row.outputs], ", ")
    return line(outputs, (f" ← {', '.join(filter(None, row.inputs))}", DIM) if row.inputs else None)


def _cells(row: NodeRow, *, terse: bool) -> list[Part]:
    label = line(_marks(row), (f"@{row.index}", DIM)), (row.node, STRONG if row.current else "")
    if row.info.text:
        return [*label, (row.info.text, OP), None, None]
    spell = terse_type if terse else str
    op = cut(line((row.op, OP)), _TERSE_OP_WIDTH if terse else None)
    return [*label, op, (spell(row.declared or ""), DIM), (spell(row.actual or ""), TYPE)]


def node_rows(rows: Sequence[NodeRow], view: View) -> list[Line]:
    """A table of nodes. Tensor names are long and say little, so they get only the room left."""
    cells = [_cells(row, terse=False) for row in rows]
    if not fits(cells, view):
        cells = [_cells(row, terse=True) for row in rows]
    has_declared = any(row.declared and not row.info.text for row in rows)
    if is_cramped(view):
        cells = [
            [*rest, actual if row.actual else declared]
            for row, (*rest, declared, actual) in zip(rows, cells)
        ]
    has_header = has_declared and any(row.actual for row in rows) and not is_cramped(view)
    header = ["", "node", "op", "declared", "actual"] if has_header else []
    lines = table(cells, view, header=header, names=[1, 3])
    if view.width and view.width - max(map(width_of, lines), default=0) < _NARROWEST_FLOW:
        return lines
    flows = [[]] * bool(header) + [[] if row.info.text else _flow(row) for row in rows]
    return [cut(spans, view.width) for spans in table(zip(lines, flows), View())]


def show_list(listing: NodeList, view: View) -> list[Line]:
    if listing.shows_source:
        return show_source(listing, view)
    lines = node_rows(listing.nodes, view)
    if folded := sum(row.folded_before for row in listing.nodes):
        note = f"{counted(folded, 'constant or shape node')} folded; `list --all` shows them"
        lines.append(line("  ", (note, DIM)))
    return lines or [line(("the graph has no nodes", DIM))]


def show_found(found: Found, view: View) -> list[Line]:
    lines = node_rows(found.nodes, view)
    produced = {name for row in found.nodes for name in row.outputs}
    lines += [
        line(("  tensor ", DIM), (name, NAME)) for name in found.tensors if name not in produced
    ]
    total = f"{counted(found.node_count, 'node')} and {counted(found.tensor_count, 'tensor')} match"
    shown = max(len(found.nodes), len(found.tensors))
    is_cut = max(found.node_count, found.tensor_count) > shown
    return [*lines, line((total + f"; the first {shown:,} are shown" * is_cut, DIM))]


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


def _node(row: NodeRow, style: str = "") -> Line:
    return joined([(f"@{row.index}", DIM), (row.node, style), (row.op, OP)], " ")


def _ends(link: Edge) -> list[Line]:
    ends = [*map(_node, link.nodes), *([line((link.role, DIM))] if link.role else [])]
    return ends or [line(("nothing", DIM))]


def _tensor(link: Edge) -> Line:
    return joined([(link.tensor, NAME), link.type and (link.type, TYPE)])


def _branch(twig: str, spans: Line, view: View) -> Line:
    room = narrower(view, len(twig)).width
    return line((twig, DIM), cut(spans, room, keep_end=True))


def show_producers(neighbours: Neighbours, view: View) -> list[Line]:
    """Data flows down the screen, from the producers to the node."""
    lines, centre = [], neighbours.centre
    for at, link in enumerate(neighbours.links):
        trunk, twig = ("", "") if not centre else ("│  ", "├─ ") if at else ("   ", "┌─ ")
        for nth, end in enumerate(_ends(link)):
            lines.append(_branch(trunk + ("├─ " if nth else "┌─ "), end, view))
        lines.append(_branch(twig, _tensor(link), view))
    if centre:
        lines += [
            line(("▼" if lines else "no inputs", DIM)),
            _branch("", _node(centre, STRONG), view),
        ]
    return lines


def show_consumers(neighbours: Neighbours, view: View) -> list[Line]:
    centre = neighbours.centre
    lines = [_branch("", _node(centre, STRONG), view)] if centre else []
    for link in neighbours.links:
        is_last = link is neighbours.links[-1]
        trunk, twig = ("", "") if not centre else ("   ", "└─ ") if is_last else ("│  ", "├─ ")
        lines.append(_branch(twig, _tensor(link), view))
        *others, last = _ends(link)
        lines += [_branch(f"{trunk}├─▶ ", end, view) for end in others]
        lines.append(_branch(f"{trunk}└─▶ ", last, view))
    return lines
