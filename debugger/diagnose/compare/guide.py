"""Leads the shadow and the other side's run, where it is known beforehand which tensors pair."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from operator import is_

from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Evaluation, Machine, key_at
from ....engine.execution.walk import Observer, last_evaluation
from ....engine.ir.control import Jump, Outcome, Unwind
from ....engine.ir.graph import Model, Node
from ....engine.values import Value
from .graph_pairs import GraphPair
from .lookalikes import Twin
from .sides import Other, Produced
from .trail import Computed, Held, Trail, match


@dataclass(frozen=True, slots=True)
class Level:
    """A frame that both sides are in."""

    pair: GraphPair
    depth: int
    our_trail: Trail
    their_trail: Trail
    held: dict[str, tuple[Produced, Twin]] = field(default_factory=dict)  # Until ours catches up.
    unrounded: dict[str, Value] = field(default_factory=dict)  # For the shadow's dequantisers.
    unmended: set[str] = field(default_factory=set)  # The shadow could not take theirs.
    too_large: set[str] = field(default_factory=set)  # Theirs overflowed on its way to the shadow.


class Guide:
    """The other side goes only as far as ours needs it to."""

    def __init__(self, other: Other, ours: Machine, progress: Observer) -> None:
        our_index = _twin_indices(ours.model, other.dispatcher.model)

        def our_key(machine: Machine) -> int:
            """By its place in our model, a random op draws the same numbers as ours."""
            place = tuple((our_index.get(index, index), lap) for index, lap in machine.place)
            return key_at(ours.seed, place)

        self.shadow = ours.restarted()
        self.theirs = Machine(other.dispatcher, other.inputs, ours.seed, random_key=our_key)
        self._progress, self._keeps_trails = progress, not other.is_file

    def redo(
        self, node: Node, level: Level, ours: Evaluation | None = None
    ) -> tuple[Outcome | None, Computed | None]:
        """What our next node gives from the other side's values. None if it fails on them."""
        try:
            is_plain = ours and not node.bodies and self.shadow.node is node
            if ours and is_plain and all(map(is_, self.shadow.node_inputs(), ours.inputs)):
                self.shadow.assume(ours)  # Up to the first difference, the shadow costs nothing.
            evaluation = last_evaluation(self.shadow, level.depth, self._progress)
        except NodeError:
            return None, None
        outcome, computed = evaluation.outcome, None
        if isinstance(outcome, tuple) and self._keeps_trails and node.graph.in_order:
            computed = level.our_trail.add(node, evaluation.inputs, outcome)
        return outcome, computed

    def take(self, name: str, level: Level) -> tuple[Produced, Twin] | None:
        """Their value for a tensor of ours. None if they leave the graph without computing it."""
        if name not in level.pair.names:
            return None
        frame = self.theirs.frames[level.depth]
        while name not in level.held and frame.node is not None:
            if level.pair.names[name] not in frame.graph.producers and frame.graph.in_order:
                break
            self._pass_theirs(level)
        return level.held.pop(name, None) or self._read(level.pair.names[name], level)

    def go_on(self, level: Level, outcome: tuple[Value, ...] | Jump | Unwind) -> None:
        self.shadow.complete(level.depth, outcome)

    def settle(self, ours: Held, theirs: Held) -> None:
        """Lets go of what led to two tensors that have been measured."""
        match(ours, theirs)
        for computed in filter(None, (ours.maker, theirs.maker)):
            computed.settle()

    def remaining_outputs(self, level: Level) -> Iterator[tuple[Held, tuple[Produced, Twin]]]:
        """Those that a `return` gives, or that are inputs or weights, as the shadow has them."""
        pair = level.pair
        self.reach(None, level)
        for name in pair.graph.outputs:
            their_name = pair.pairing.their_name(pair.graph, name) or name
            is_offered = their_name in pair.twin.outputs or their_name in pair.twin.constants
            is_measured = name in pair.names and not self.shadow.frames[0].unwinding
            if is_offered and not is_measured and (theirs := self._read(their_name, level)):
                yield Held(name, self.shadow.read(name, 0)), theirs

    def stand_in(self, node: Node, level: Level) -> tuple[Held, Produced, Twin] | None:
        """What a node of ours that fails should have given, if that can be told."""
        return None

    def reach(self, node: Node | None, level: Level) -> bool:
        """Runs theirs up to a node, or with None to the end of the graph. False if it is behind."""
        frame = self.theirs.frames[level.depth]
        while frame.node is not None and (node is None or frame.position < node.position):
            self._pass_theirs(level)
        return frame.node is node

    def _read(self, name: str, level: Level) -> tuple[Produced, Twin] | None:
        try:
            value = self.theirs.read(name, level.depth)
        except KeyError:
            return None
        return Produced(value), Twin(Held(name, value, level.their_trail.makers.get(name)))

    def _pass_theirs(self, level: Level) -> Computed | None:
        node = self.theirs.frames[level.depth].node
        assert node is not None
        evaluation = last_evaluation(self.theirs, level.depth, self._progress)
        self.theirs.step()
        self._progress.after(self.theirs)
        if not (isinstance(evaluation.outcome, tuple) and node.graph.in_order):
            return None
        computed = level.their_trail.add(node, evaluation.inputs, evaluation.outcome)
        for name, value in computed.results.items():
            for ours in level.pair.our_names(name):
                twin = Twin(Held(name, value, computed), level.pair.layout(ours))
                level.held[ours] = Produced(twin.value, node, evaluation.inputs), twin
        return computed


def _twin_indices(ours: Model, theirs: Model) -> dict[int, int]:
    """For each of their nodes, ours that has the same op and outputs, or else the same op."""
    keys: list[Callable[[Node], Hashable]] = [
        lambda node: node.op.lower(),
        lambda node: (node.op.lower(), node.outputs),
    ]
    found = {}
    for key in keys:
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for node in ours.nodes:
            waiting[key(node)].append(node.index)
        for node in theirs.nodes:
            if queue := waiting[key(node)]:
                found[node.index] = queue.popleft()
    return found
