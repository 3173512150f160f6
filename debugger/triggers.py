"""Decides whether a position is one that the user asked to stop at."""

from dataclasses import dataclass

from ..engine.errors import GraphdbgError, NodeError
from ..engine.machine import Machine
from ..engine.values import Value, format_shape
from .expressions.evaluation import evaluate, truth
from .names import Names
from .nonfinite import SPELLING, TESTS, Kind, census, created_by
from .points import Point, Points
from .results import Change, Reason
from .scope import Pending, Scope
from .timeline import Timeline


@dataclass(frozen=True, slots=True)
class Halt:
    """Why a move ends."""

    reason: Reason
    message: str = ""
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True, slots=True)
class Hit:
    point: Point
    broken: str | None = None  # Why its condition cannot be evaluated.


def is_visible(machine: Machine) -> bool:
    """Stepping passes over constants and the ends of bodies."""
    return not machine.leaving and not (machine.node and machine.node.is_constant)


class _ConditionScope(Scope):
    """In a condition, the node's own outputs may go by their names."""

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        if verbatim or not self.is_positional(name):
            symbol, node = self.symbol(name), self.node
            is_output = symbol.name in node.outputs and symbol.name not in node.inputs
            if is_output and node.graph in symbol.graphs:
                return self.output(node.outputs.index(symbol.name))
        return super().lookup(name, verbatim=verbatim)


class Triggers:
    """The enabled breakpoints and catches, arranged for one move."""

    def __init__(self, points: Points, timeline: Timeline, names: Names) -> None:
        self._timeline, self._names = timeline, names
        self.catches = points.enabled("catch")
        self.by_node: dict[int, list[Point]] = {}
        for point in points.enabled("breakpoint"):
            for node in point.nodes:
                self.by_node.setdefault(node.index, []).append(point)

    def hits(self, machine: Machine) -> list[Hit]:
        """Catches first. Changes no count."""
        node = machine.node
        if node is None or machine.leaving:
            return []
        hits = self.catch_hits(machine) if self.catches else []
        for point in self.by_node.get(node.index, ()):
            try:
                scope = _ConditionScope(self._timeline, self._names, machine)
                if point.expression is None or truth(evaluate(point.expression, scope)):
                    hits.append(Hit(point))
            except Pending:
                pass
            except GraphdbgError as error:
                hits.append(Hit(point, str(error)))
        return hits

    def catch_hits(self, machine: Machine) -> list[Hit]:
        try:
            kinds = created_by(machine, machine.evaluate())
        except NodeError:
            return []
        return [Hit(point) for kind in kinds for point in self.catches if point.what == kind]


def halt_for(hit: Hit, machine: Machine) -> Halt:
    point = hit.point
    if point.kind == "catch":
        kind: Kind = "nan" if point.what == "nan" else "inf"
        return Halt(kind, _describe_creation(machine, kind))
    title = f"{'temporary ' if point.temporary else ''}breakpoint {point.id}"
    return Halt(
        "breakpoint", f"{title}: its condition failed: {hit.broken}" if hit.broken else title
    )


def _describe_creation(machine: Machine, kind: Kind) -> str:
    from ..engine.formats.program.listing import list_trace
    from .diagnose.why.creation import locate_creation

    node, found = machine.node, locate_creation(machine, TESTS[kind])
    assert node is not None and found is not None
    count, _ = census(machine.evaluate().outcome, kind)
    where = f", the first at {format_shape(found.position)}" if found.position else ""
    lines = [
        f"{node.label} ({node.op}) creates {count} {SPELLING[kind]} "
        f"in {node.outputs[found.output]}{where}{found.text and f': {found.text}'}"
    ]
    if found.instruction is not None:
        text = list_trace(node, machine.trace()).lines[found.instruction].text
        lines.append(f"  instruction {found.instruction}: {text.partition(' : ')[0]}")
    if found.operands:
        lines.append(f"  where {', '.join(found.operands)}")
    return "\n".join(lines)
