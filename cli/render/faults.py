"""The faults that a comparison has found: each with both sides' lines, and what differs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .lines import Line, View, cut, indented, joined, line, name_between, narrower
from .places import brief, frames_around
from .styles import BAD, DIM, GOOD, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.comparison import Compared, Fault
    from ...engine.ir.origin import Source

_MOST_FAULTS = 3  # On a terminal. A pipe gets all.
_INDENT = 5


def show_faults(result: Compared, view: View) -> list[Line]:
    shown = result.faults[: view.width and _MOST_FAULTS]
    lines = [spans for fault in shown for spans in _fault(fault, result.has_finding, view)]
    if hidden := len(result.faults) - len(shown):
        lines.append(line((f"… {hidden} smaller; --json or a pipe lists them", DIM)))
    if not result.has_finding:
        lines.append(line(("these differences do not reach the outputs", GOOD)))
    elif result.unexplained is not None:
        rest = f"; {_percent(result.unexplained)} is unexplained" * (result.unexplained >= 0.005)
        lines += brief(f"each percentage is a fault's share of the outputs' error{rest}", DIM, view)
    return lines


def _fault(fault: Fault, counts: bool, view: View) -> list[Line]:
    share = f"{'' if fault.share is None or not counts else _percent(fault.share):>4} "
    places = f"  and {fault.count - 1:,} more" * (fault.count > 1 and bool(fault.node))
    op = fault.op if fault.op != fault.node else None
    back = line(op and line("  ", (op, OP)), (places, DIM))
    name = fault.node or ("the other side" if fault.other_op else "no single node")
    heading = name_between((share, BAD), (name, STRONG), back, view)
    inner = narrower(view, _INDENT)
    details = [
        *_side("here ", None, fault.module, fault.source, inner),
        *_side("there", fault.other_op, fault.other_module, fault.other_source, inner),
        *brief(fault.difference, WARNING, inner, most_lines=3),
        *(brief(fault.cure, GOOD, inner) if fault.cure else ()),
    ]
    around = indented(frames_around(fault.frames, inner), " " * (_INDENT - 2))
    return [cut(heading, view.width), *around, *indented(details, " " * _INDENT)]


def _side(word: str, op: str | None, module: str, source: Source | None, view: View) -> list[Line]:
    if not (module or source):
        return []
    place = joined([source and str(source), module and (f"in {module}", DIM), op and (op, OP)])
    code = [line(("      │ ", DIM), source.code)] if source and source.code else []
    return [cut(spans, view.width) for spans in (line((f"{word} ", DIM), place), *code)]


def _percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"
