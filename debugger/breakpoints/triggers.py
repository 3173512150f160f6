"""Decides whether a position is one that the user asked to stop at."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...engine.errors import GraphdbgError
from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.values import Value
from ..history.timeline import Timeline
from ..lookup.expressions.evaluation import evaluate, truth
from ..lookup.names import Names
from ..lookup.scope import Pending, Scope
from ..results.scan import NonfiniteKind
from ..tensors.nonfinite import created_by, created_kinds
from .points import Breakpoints, Point


@dataclass(frozen=True, slots=True)
class Hit:
    point: Point
    broken: str | None = None  # Why its condition cannot be evaluated.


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

    def __init__(self, points: Breakpoints, timeline: Timeline, names: Names) -> None:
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
        points = self.by_node.get(node.index)
        return hits + self._meeting_conditions(points, machine) if points else hits

    def _meeting_conditions(self, points: Iterable[Point], machine: Machine) -> list[Hit]:
        hits = []
        for point in points:
            try:
                scope = _ConditionScope(self._timeline, self._names, machine)
                if point.condition is None or truth(evaluate(point.condition, scope)):
                    hits.append(Hit(point))
            except Pending:
                pass
            except GraphdbgError as error:
                hits.append(Hit(point, str(error)))
        return hits

    def catch_hits(self, machine: Machine) -> list[Hit]:
        try:
            kinds = created_by(machine, machine.evaluate())
            if machine.edits.node_indices and not kinds:
                kinds = _edited_in(machine)
        except NodeError:
            return []
        if not kinds:
            return []
        caught = (point for kind in kinds for point in self.catches if point.what == kind)
        return self._meeting_conditions(caught, machine)


def _edited_in(machine: Machine) -> list[NonfiniteKind]:
    """What edits will put into the results of a node with a body, where no node inside does."""
    node = machine.node
    if node is None or node.index not in machine.edits.node_indices or machine.leaving:
        return []
    edits = machine.node_edits("output") if machine.dispatcher.is_control(node) else []
    return created_kinds(machine.node_inputs(), [edit.data for edit in edits])
