"""Decides which groups of the fused plan a forward move may run at once."""

from collections.abc import Set

from ...engine.execution.learning import Declined
from ...engine.execution.machine import Evaluation
from ...engine.fusion.plan import Group
from ...engine.fusion.running import evaluate_group
from ...engine.ir.graph import Node
from ...engine.values import Array
from ..breakpoints.points import Breakpoints, Point
from ..breakpoints.watching import is_positional
from ..results.scan import NonfiniteKind
from ..run import Run
from ..tensors.nonfinite import KINDS, holds, is_finite

_NOTHING = (-1, None)


class Fusing:
    """Lasts for one move. A group runs node by node if the move could stop anywhere in it."""

    def __init__(self, run: Run, points: Breakpoints, targets: Set[Node] | None) -> None:
        """`targets` are the nodes inside groups at which the move may arrive; None is any."""
        self._machine = run.now
        self.groups: dict[Node, Group] = {}  # By their first nodes.
        self._evaluated: tuple[int, list[Evaluation] | None] = _NOTHING  # With its clock.
        caught = {point.what for point in points.enabled("catch")}
        self._kinds: list[NonfiniteKind] = [kind for kind in KINDS if kind in caught]
        watches = points.enabled("watch")
        is_free = targets is not None and run.interrupt_at is None
        if run.target.options.fuse and is_free and not any(map(is_positional, watches)):
            self.groups = run.target.plan.starting_at
        self._avoided = {
            *(targets or ()),
            *(node for point in points.enabled("breakpoint") for node in point.nodes),
            *(node for watch in watches for node in _writers(watch)),
        }

    def ahead(self) -> list[Evaluation] | None:
        """The steps of the group that starts here, if it may run at once. No catch fires in it."""
        machine = self._machine
        group = machine.node and self.groups.get(machine.node)
        if group is None or not self._avoided.isdisjoint(group.span):
            return None
        if self._evaluated[0] != machine.clock:
            inspector = self._object_if_caught if self._kinds else None
            self._evaluated = machine.clock, evaluate_group(machine, group, inspector)
        return self._evaluated[1]

    def take(self) -> list[Evaluation] | None:
        """Hands the steps of `ahead` to a move that takes them, and holds them no longer."""
        evaluations, self._evaluated = self.ahead(), _NOTHING
        return evaluations

    def _object_if_caught(self, result: Array) -> None:
        if not is_finite(result) and any(holds(result, kind) for kind in self._kinds):
            # Such values spread, and every later group would be computed twice.
            self.groups = {}
            raise Declined


def _writers(watch: Point) -> list[Node]:
    return [
        node
        for symbol in watch.symbols.values()
        for graph in symbol.graphs
        for node in graph.producers.get(symbol.name, ())
    ]


def entered_group(run: Run, node: Node | None) -> Group | None:
    """The group that a node is in, unless it stands first there."""
    group = run.target.plan.group_of.get(node) if run.target.options.fuse and node else None
    return None if group is None or group.span[0] is node else group
