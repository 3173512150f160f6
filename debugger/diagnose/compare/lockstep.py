"""Runs two models in step, and measures each tensor that they share.

A third run, the shadow, is our model with every matched tensor replaced by the other side's as
soon as it is measured. What the shadow gets wrong was therefore created since the last match.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from ....engine import dtypes
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Evaluation, Machine
from ....engine.execution.walk import last_evaluation, walk_to_end
from ....engine.ir.control import Enter, Outcome, Unwind
from ....engine.ir.graph import Graph, Node
from ....engine.values import Value, arrays_in
from ...history.timeline import Reporter, Timeline, share_done
from ...results.common import callers_of
from ...tensors.distances import are_masks, distance
from ...tensors.nonfinite import created_by, is_finite
from ...tensors.tolerance import Tolerance
from .faults import Fault, Site, Slip
from .gradients import is_real
from .measured import Key, Measured
from .pairing import Pairing, Renames
from .sides import Follower, Level, Other, Produced, converted


class Lockstep:
    def __init__(
        self,
        timeline: Timeline,
        other: Other,
        tolerance: Tolerance,
        renames: Mapping[Graph, Renames],
        keeps_faults: bool = False,
    ) -> None:
        self._other, self._tolerance = other, tolerance
        self._renames, self._keeps_faults = renames, keeps_faults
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
        if not level.depth:
            self._measure_rounded_inputs(level)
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
        is_spoilt = not level.too_large.isdisjoint(node.reads)
        for at, name in enumerate(node.outputs):
            redone[at] = level.unrounded.pop(name, redone[at])
            theirs = self._follower.take(name, level) if name in level.pairing.names else None
            if theirs is None:
                if is_spoilt:
                    level.too_large.add(name)
                continue
            if self._other.is_file and node.traits.random and _same_type(ours[at], theirs.value):
                ours[at] = redone[at] = theirs.value  # No seed could give the file's numbers.
            produced = Produced(ours[at], node, inputs)
            redone[at] = self._measure(name, produced, redone[at], theirs, is_spoilt)
        self.ours.complete(level.depth, tuple(ours))
        self._shadow.complete(level.depth, tuple(redone))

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
            pole = node.traits.infinite_at_zero
            if pole is None or evaluation.inputs[pole].all():  # log(0) is infinite in any type.
                self.overflow = node

    def _measure(
        self, name: str, ours: Produced, redone: Value, theirs: Produced, is_spoilt: bool = False
    ) -> Value:
        """Gives the value with which the shadow goes on.

        The shadow is spoilt if it was given a value that our dtype cannot hold. What it then gets
        wrong was created where that value was.
        """
        tolerance, level = self._tolerance, self._levels[-1]
        tolerance.meet([theirs.value, *theirs.inputs])
        value, recreated, expected = ours.value, redone, theirs.value
        replacement = _with_masks_of(ours.value, converted(expected, value), expected)
        if real := _as_real_numbers(ours, redone, theirs):
            (value, recreated, expected), replacement = real, None
        elif replacement is not expected and not is_finite(replacement) and is_finite(expected):
            level.too_large.add(name)
        if is_spoilt:
            recreated = expected
        trip, blamed = level.pairing.round_trips.get(name), None
        rounded = [trip.rounded(x, self.ours, level.depth) for x in (value, recreated) if trip]
        if trip and is_real(replacement) and all(x is not None for x in rounded):
            if (
                2 * distance(recreated, expected).relative_l2
                < distance(rounded[1], expected).relative_l2
            ):
                blamed = trip.quantise
            value, recreated = rounded
            level.unrounded.update(dict.fromkeys(trip.results, replacement))
        else:
            trip = level.pairing.trip_ending_at(name)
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
            is_masked=tolerance.selection(value) is not None,
            clock=self.ours.clock,
            blamed=blamed,
        )
        if trip and is_real(expected):
            measured.quantiser = trip.describe(expected, self.ours, level.depth)
        if self._keeps_faults and created.changed + bool(created.misfit):
            wrong = redone if real and not is_real(theirs.value) else recreated
            measured.fault = self._fault(name, ours.value, wrong, theirs.value)
        if (kept := self.measured.setdefault(measured.key, measured)) is not measured:
            kept.fold(measured)
        return redone if replacement is None else replacement

    def _fault(self, name: str, ours: Value, wrong: Value, right: Value) -> Fault:
        """In the names and dtypes of the run that it will go into."""
        level = self._levels[-1]
        if self._other.is_file:
            site, like = Site.of(self.ours, level.depth, name), ours
        else:
            site = Site.of(self.theirs, level.depth, level.pairing.names.get(name, name))
            like = right
        wrong = _with_masks_of(right, converted(wrong, like), wrong)
        right = converted(right, like)
        return {} if wrong is None or right is None else {site: Slip(right, wrong)}

    def _measure_rounded_inputs(self, level: Level) -> None:
        for name, trip in level.pairing.round_trips.items():
            if name in self.ours.inputs and name in self.theirs.inputs:
                value, theirs = self.ours.read(name, 0), Produced(self.theirs.inputs[name])
                self._measure(name, Produced(value, trip.quantise), value, theirs)

    def _measure_remaining_outputs(self, level: Level, returning: Node | None) -> None:
        """Those that a `return` gives, or that are inputs or weights."""
        twin = level.pairing.twin
        for name, value in self.ours.outputs().items():
            is_offered = name in twin.outputs or name in twin.constants
            if is_offered and ((), name) not in self.measured:
                theirs, redone = self._follower.take(name, level), self._shadow.read(name, 0)
                if theirs is not None:
                    self._measure(name, Produced(value, returning), redone, theirs)


def _as_real_numbers(ours: Produced, redone: Value, theirs: Produced) -> list[Value] | None:
    """Codes that meet floats, or codes of another width, as the numbers that they stand for."""
    if _same_type(ours.value, theirs.value):
        return None
    sides = (ours, Produced(redone, ours.node, ours.inputs), theirs)
    decoded = [side.dequantised() for side in sides]
    real = [side.value if value is None else value for side, value in zip(sides, decoded)]
    return real if any(x is not None for x in decoded) and all(map(is_real, real)) else None


def _with_masks_of(native: Value, value: Value, original: Value) -> Value:
    """A converted value, but with `native`'s own number wherever both hold an attention mask."""
    sides = (native, value, original)
    if not all(is_real(side) and side.shape == native.shape for side in sides) or value is original:
        return value
    return np.where(are_masks(native, original), native.astype(value.dtype), value)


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
