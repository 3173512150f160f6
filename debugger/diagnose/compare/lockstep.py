"""Runs two models in step, and measures each tensor that they share.

A third run, the shadow, is our model with every matched tensor replaced by the other side's as
soon as it is measured. What the shadow gets wrong was therefore created since the last match.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ....engine import dtypes
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Evaluation, Machine
from ....engine.execution.walk import last_evaluation, walk_to_end
from ....engine.ir.control import Enter, Outcome, Unwind
from ....engine.ir.graph import Graph, Node
from ....engine.values import Value, arrays_in
from ...history.timeline import Reporter, Timeline, share_done
from ...results.common import Caller, callers_of
from ...tensors.distances import Distance, distance
from ...tensors.nonfinite import created_by
from .pairing import Pairing, Renames
from .sides import Follower, Level, Other, Produced, converted
from .tolerance import Tolerance

# A tensor, after the indices of the nodes that enclose it. Iterations share a key.
Key: TypeAlias = tuple[tuple[int, ...], str]


@dataclass(slots=True)
class Measured:
    """One tensor. Over iterations, the worst errors, and the place where it first went wrong."""

    name: str
    node: Node | None  # None for an output that no node computes.
    frames: tuple[Caller, ...]
    pairings: tuple[Pairing, ...]  # Outermost first.
    total: Distance
    created: float
    is_past: bool  # By its total error.
    is_created_past: bool
    is_replaced: bool  # Whether the shadow could go on with the other side's value.
    is_masked: bool
    clock: int
    passes: int = 1
    impact: float | None = None

    @property
    def key(self) -> Key:
        return tuple(caller.index for caller in self.frames), self.name

    def fold(self, later: "Measured") -> None:
        is_worse = later.total.relative_l2 > self.total.relative_l2
        if not self.is_past and (later.is_past or is_worse):
            self.frames, self.clock = later.frames, later.clock
        self.total = later.total if is_worse else self.total
        self.created = max(self.created, later.created)
        self.is_past |= later.is_past
        self.is_created_past |= later.is_created_past
        self.passes += 1


# Told of a measured tensor, our region's value on their inputs, and their value.
OnMeasured: TypeAlias = Callable[["Lockstep", Measured, Value, Value], None]


class Lockstep:
    def __init__(
        self,
        timeline: Timeline,
        other: Other,
        tolerance: Tolerance,
        renames: Mapping[Graph, Renames],
        on_measured: OnMeasured | None = None,
    ) -> None:
        self._other, self._tolerance = other, tolerance
        self._renames, self._on_measured = renames, on_measured
        self._pairings: dict[tuple[Graph, Graph], Pairing] = {}
        self._levels: list[Level] = []
        self.root = self._pairing(timeline.now.model.graph, other.dispatcher.model.graph)
        self.ours, self._shadow = timeline.now.restarted(), timeline.now.restarted()
        self._progress = Reporter(timeline, "comparing", lambda _: share_done(self.ours))
        self._follower = Follower(other, self.ours, self._progress)
        self.theirs = self._follower.machine
        self.measured: dict[Key, Measured] = {}
        self.errors: list[NodeError | None] = []  # Ours, and theirs.
        self.overflow: Node | None = None  # The first node to overflow float16 on our side.

    def run(self) -> "Lockstep":
        with suppress(NodeError):  # A machine stays before its failed node, and fails again below.
            self._walk(self.root)
        self.errors = [walk_to_end(side, self._progress) for side in (self.ours, self.theirs)]
        return self

    def _pairing(self, graph: Graph, twin: Graph) -> Pairing:
        if (graph, twin) not in self._pairings:
            renames = self._renames.get(graph, {})
            pairing = self._pairings[graph, twin] = Pairing(graph, twin, renames)
            if twin is not graph and self._other.dispatcher.model.format.may_reorder:
                pairing.reorder_twin()
        return self._pairings[graph, twin]

    def _walk(self, pairing: Pairing) -> None:
        """Takes all three runs from the start of a graph to its end."""
        level = Level(pairing, len(self._levels))
        self._levels.append(level)
        frame, last = self.ours.frames[level.depth], None
        while (node := frame.node) is not None:
            twin = pairing.controls.get(node)
            if twin is not None and self._follower.reach(twin, level):
                self._walk_bodies(node, twin)
            self._pass_node(node, level)
            last = node
        if not level.depth:
            self._measure_remaining_outputs(level, last if frame.unwinding else None)
        self._follower.reach(None, level)
        self._levels.pop()

    def _walk_bodies(self, node: Node, twin: Node) -> None:
        """Goes inside for as long as all three runs enter the same body."""
        runs = (self.ours, self._shadow, self.theirs)
        while True:
            entries = [_entry(run, owner) for run, owner in zip(runs, (node, node, twin))]
            if entries[0] is None or len(set(entries)) > 1:
                return
            body = entries[0][0]
            pairing = self._pairing(node.bodies[body], twin.bodies[body])
            for run in runs:
                run.step()
            self._walk(pairing)

    def _pass_node(self, node: Node, level: Level) -> None:
        evaluation = last_evaluation(self.ours, level.depth, self._progress)
        outcome, shadowed = evaluation.outcome, self._shadow_outcome(level)
        assert not isinstance(outcome, Enter)
        if isinstance(outcome, tuple):
            self._note_precision(node, evaluation, outcome)
            # No op takes a map for a tensor, so one stands for what the shadow could not compute.
            redone = list(shadowed) if isinstance(shadowed, tuple) else [{}] * len(outcome)
            self._complete_measuring(node, level, evaluation.inputs, list(outcome), redone)
        else:
            self.ours.complete(level.depth, outcome)
            self._shadow.complete(
                level.depth, shadowed if isinstance(shadowed, Unwind) else outcome
            )
        self._progress.after(self.ours)

    def _complete_measuring(
        self, node: Node, level: Level, inputs: list[Value], ours: list[Value], redone: list[Value]
    ) -> None:
        found = []
        for at, name in enumerate(node.outputs):
            theirs = self._follower.take(name, level) if name in level.pairing.names else None
            if theirs is None:
                continue
            if self._other.is_file and node.traits.random and _same_type(ours[at], theirs.value):
                ours[at] = redone[at] = theirs.value  # No seed could give the file's numbers.
            produced = Produced(ours[at], node, inputs)
            measured, replacement = self._measure(name, produced, redone[at], theirs)
            found.append((measured, redone[at], theirs.value))
            redone[at] = replacement
        self.ours.complete(level.depth, tuple(ours))
        self._shadow.complete(level.depth, tuple(redone))
        self._keep(found)

    def _shadow_outcome(self, level: Level) -> Outcome | None:
        try:
            return last_evaluation(self._shadow, level.depth, self._progress).outcome
        except NodeError:
            return None

    def _note_precision(
        self, node: Node, evaluation: Evaluation, outcome: tuple[Value, ...]
    ) -> None:
        self._tolerance.meet(outcome)
        is_half = any(array.dtype == dtypes.FLOAT16 for array in arrays_in(outcome))
        if is_half and self.overflow is None and "inf" in created_by(self.ours, evaluation):
            self.overflow = node

    def _measure(
        self, name: str, ours: Produced, redone: Value, theirs: Produced
    ) -> tuple[Measured, Value]:
        """Also gives the value with which the shadow goes on."""
        tolerance = self._tolerance
        tolerance.meet([theirs.value, *theirs.inputs])
        values = [ours.value, redone, theirs.value]
        replacement = converted(theirs.value, ours.value)
        if not _same_type(ours.value, theirs.value):
            # Integers of two widths are compared as the numbers that they stand for.
            again = Produced(redone, ours.node, ours.inputs)
            real = [side.dequantised() for side in (ours, again, theirs)]
            if all(side is not None for side in real):
                values, replacement = real, None
        value, recreated, expected = values
        created, is_created_past = tolerance.judge(recreated, expected, ours.inputs)
        total, is_past = tolerance.judge(
            value, expected, ours.inputs, inherited=not is_created_past
        )
        measured = Measured(
            name=name,
            node=ours.node,
            frames=callers_of(self.ours),
            pairings=tuple(level.pairing for level in self._levels),
            total=total,
            created=created.relative_l2,
            is_past=is_past,
            is_created_past=is_created_past,
            is_replaced=replacement is not None,
            is_masked=tolerance.selection(ours.value) is not None,
            clock=self.ours.clock,
        )
        return measured, redone if replacement is None else replacement

    def _measure_remaining_outputs(self, level: Level, returning: Node | None) -> None:
        """Those that a `return` gives, or that are inputs or weights."""
        twin = level.pairing.twin
        for name, value in self.ours.outputs().items():
            is_offered = name in twin.outputs or name in twin.constants
            if is_offered and ((), name) not in self.measured:
                theirs, redone = self._follower.take(name, level), self._shadow.read(name, 0)
                if theirs is not None:
                    measured, _ = self._measure(name, Produced(value, returning), redone, theirs)
                    self._keep([(measured, redone, theirs.value)])

    def _keep(self, found: Iterable[tuple[Measured, Value, Value]]) -> None:
        for measured, redone, theirs in found:
            kept = self.measured.setdefault(measured.key, measured)
            if kept is not measured:
                kept.fold(measured)
            if self._on_measured:
                self._on_measured(self, measured, redone, theirs)

    def impact(self, measured: Measured, redone: Value, theirs: Value) -> float | None:
        """How far the outputs move when the tensor just measured gets its created error alone.

        The rest runs on the other side if that can run, as ours has errors of its own.
        """
        if not measured.is_replaced:
            return None
        depth, name = len(measured.frames), measured.name
        if self._other.is_file:
            right = self._outputs_with(self.ours, depth, {name: converted(theirs, redone)})
            wrong = self._outputs_with(self.ours, depth, {name: redone})
        else:
            right = self._their_outputs
            wrong = self._outputs_with(self.theirs, depth, {name: converted(redone, theirs)})
        if right is None or wrong is None:
            return None if right is None else np.inf
        select = self._tolerance.selection
        moves = [distance(*pair, where=select(pair[0])).relative_l2 for pair in zip(wrong, right)]
        return max(moves, default=0.0)

    @cached_property
    def _their_outputs(self) -> list[Value] | None:
        return self._outputs_with(self.theirs, 0, {})

    def _outputs_with(
        self, machine: Machine, depth: int, values: dict[str, Value]
    ) -> list[Value] | None:
        """None if the rest of the run fails."""
        fork = machine.fork()
        fork.frames[depth].values.update(values)
        return None if walk_to_end(fork, self._progress) else list(fork.outputs().values())


def _entry(machine: Machine, node: Node) -> tuple[str, int | None] | None:
    """The name and iteration of the body that the next step enters, if it does."""
    try:
        outcome = machine.evaluate().outcome
    except NodeError:
        return None
    if not isinstance(outcome, Enter):
        return None
    names = (name for name, body in node.bodies.items() if body is outcome.graph)
    return next(((name, outcome.iteration) for name in names), None)


def _same_type(first: Value, second: Value) -> bool:
    return getattr(first, "dtype", None) == getattr(second, "dtype", None)
