"""Decides whether a position is one that the user asked to stop at."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ...engine.errors import GraphdbgError
from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.ir.graph import Graph
from ...engine.ir.origin import LineRun
from ...engine.values import Value
from ..history.timeline import Timeline
from ..lookup.expressions.evaluation import evaluate, truth
from ..lookup.levels import line_of_node
from ..lookup.names import Names, Pending
from ..lookup.scope import Scope
from ..lookup.variables import Variables
from ..results.scan import NonfiniteKind
from ..tensors.nonfinite import created_by, created_kinds
from .points import Breakpoints, Point


@dataclass(frozen=True, slots=True)
class Hit:
    point: Point
    broken: str | None = None  # Why its condition cannot be evaluated.
    line: LineRun | None = None  # For a breakpoint on a line.


class Goal(NamedTuple):
    """The line at which a move is to end."""

    graph: Graph
    position: int
    line: LineRun

    def is_reached(self, machine: Machine) -> bool:
        frame = machine.frames[-1]
        return frame.position == self.position and frame.graph is self.graph


def rank_of(line: LineRun | None, machine: Machine) -> float:
    """Several lines may start before one node. This tells which of them comes first."""
    frame = machine.frames[machine.depth]
    return frame.graph.lines.rank(frame.position, line)


class _ConditionScope(Scope):
    """In a condition, the node's own outputs may go by their names, and any call's variables."""

    @property
    def variables(self) -> Variables:
        return self.variables_in_sight()

    def held(self, name: str, *, verbatim: bool = False) -> Value:
        if verbatim or not self.is_positional(name):
            symbol, node = self.symbol(name), self.node
            is_output = symbol.name in node.outputs and symbol.name not in node.inputs
            if is_output and node.graph in symbol.graphs:
                return self.output(node.outputs.index(symbol.name))
        return super().held(name, verbatim=verbatim)


class Triggers:
    """The enabled breakpoints and catches, arranged for one move."""

    def __init__(self, points: Breakpoints, timeline: Timeline, names: Names) -> None:
        self._timeline, self._names = timeline, names
        self.catches = points.enabled("catch")
        self.by_node: dict[int, list[Point]] = {}
        self.by_line: dict[tuple[Graph, int], list[tuple[Point, LineRun | None]]] = {}
        for point in points.enabled("breakpoint"):
            for graph, (position, line) in point.lines:
                self.by_line.setdefault((graph, position), []).append((point, line))
            for node in () if point.lines else point.nodes:
                self.by_node.setdefault(node.index, []).append(point)

    def hits(self, machine: Machine) -> list[Hit]:
        """Those on lines in Python's order, then catches, then the rest. Changes no count."""
        node, frame, hits = machine.node, machine.frames[-1], []
        if machine.leaving:
            return hits
        if self.by_line and (lines := self.by_line.get((frame.graph, frame.position))):
            in_order = sorted(lines, key=lambda pair: rank_of(pair[1], machine))
            hits += self._meeting_conditions(in_order, machine)
        if node is not None and self.catches:
            hits += self.catch_hits(machine)
        if node is not None and (points := self.by_node.get(node.index)):
            hits += self._meeting_conditions([(point, None) for point in points], machine)
        return hits

    def _meeting_conditions(
        self, points: Iterable[tuple[Point, LineRun | None]], machine: Machine
    ) -> list[Hit]:
        hits = []
        for point, line in points:
            try:
                if point.condition is not None:
                    seen_from = line or line_of_node(machine)
                    scope = _ConditionScope(self._timeline, self._names, machine, line=seen_from)
                    if not truth(evaluate(point.condition, scope)):
                        continue
                hits.append(Hit(point, line=line))
            except Pending:
                pass
            except GraphdbgError as error:
                hits.append(Hit(point, str(error), line))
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
        caught = ((point, None) for kind in kinds for point in self.catches if point.what == kind)
        return self._meeting_conditions(caught, machine)


def _edited_in(machine: Machine) -> list[NonfiniteKind]:
    """What edits will put into the results of a node with a body, where no node inside does."""
    node = machine.node
    if node is None or node.index not in machine.edits.node_indices or machine.leaving:
        return []
    edits = machine.node_edits("output") if machine.dispatcher.is_control(node) else []
    return created_kinds(machine.node_inputs(), [edit.data for edit in edits])
