"""Puts into words why a move has ended."""

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.formats.program.listing import list_trace
from ...engine.values import format_shape
from ..breakpoints.triggers import Hit
from ..diagnose.why.creation import locate_creation
from ..results.common import callers_of
from ..results.scan import NonfiniteKind
from ..results.stops import Change, Halt
from ..tensors.nonfinite import SPELLING, TESTS, census


def halt_for(hit: Hit, machine: Machine) -> Halt:
    point, ids = hit.point, (hit.point.id,)
    if point.kind == "catch":
        kind: NonfiniteKind = "nan" if point.what == "nan" else "inf"
        title, *details = _describe_creation(machine, kind).split("\n")
        message = "\n".join([_with_fault(title, hit.broken), *details])
        return Halt(kind, message, points=ids)
    title = f"{'temporary ' if point.temporary else ''}breakpoint {point.id}"
    return Halt("breakpoint", _with_fault(title, hit.broken), points=ids, line=hit.line)


def _with_fault(title: str, broken: str | None) -> str:
    return f"{title}: its condition failed: {broken}" if broken else title


def _describe_creation(machine: Machine, kind: NonfiniteKind) -> str:
    node, found = machine.node, locate_creation(machine, TESTS[kind])
    assert node is not None
    if found is None:  # Its body has yet to run.
        return f"{node.label} ({node.op}) will give {SPELLING[kind]}: an edit sets it"
    count, _ = census(machine.evaluate().outcome, kind)
    where = f", the first at {format_shape(found.position)}" if found.position else ""
    tensor = node.outputs[found.output]
    variable = node.graph.lines.variable_of.get(tensor) if node.variable else None
    lines = [
        f"{node.label} ({node.op}) creates {count} {SPELLING[kind]} "
        f"in {variable or tensor}{where}{found.text and f': {found.text}'}"
    ]
    if found.instruction is not None:
        text = list_trace(node, machine.trace()).lines[found.instruction].text
        lines.append(f"  instruction {found.instruction}: {text.partition(' : ')[0]}")
    if found.operands:
        lines.append(f"  where {', '.join(found.operands)}")
    return "\n".join(lines)


_MOST_FRAMES_NAMED = 5


def failure_halt(machine: Machine, error: NodeError) -> Halt:
    callers = callers_of(machine)[::-1]
    lines = [str(error), *(f"  inside {caller}" for caller in callers[:_MOST_FRAMES_NAMED])]
    if len(callers) > _MOST_FRAMES_NAMED:
        lines.append(f"  and {len(callers) - _MOST_FRAMES_NAMED} more frames")
    return Halt("error", "\n".join(lines))


def watch_halt(changes: list[Change]) -> Halt:
    titles = (_with_fault(f"watch {one.id}: {one.new.name}", one.broken) for one in changes)
    names = ", ".join(dict.fromkeys(titles))
    return Halt("watch", names, tuple(changes))
