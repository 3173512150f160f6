"""Runs two models in step, and measures each tensor that they share.

A third run, the shadow, is our model with every matched tensor replaced by the other side's as
soon as it is measured. What the shadow gets wrong was therefore created since the last match.
"""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ....engine import dtypes
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Evaluation, Machine
from ....engine.execution.walk import last_evaluation, walk_to_end
from ....engine.ir.control import Enter, Unwind
from ....engine.ir.graph import Graph, Node
from ....engine.pairing.pairing import Pairing
from ....engine.values import Value, arrays_in
from ...history.timeline import Reporter, Timeline, share_done
from ...results.common import callers_of
from ...tensors.distances import are_masks, distance
from ...tensors.nonfinite import created_by, is_finite
from ...tensors.tolerance import Tolerance
from .causes import CauseFinder
from .gradients import is_real
from .graph_pairs import GraphPair
from .guide import Guide, Level
from .lookalikes import Twin
from .measured import Key, Measured
from .misfits import RoundingCauses
from .quantised.noise import narrow_weights, rough_slack, slack_of
from .quantised.numbers import InNumbers, floored
from .quantisers import quantiser_of
from .relations import MASK
from .scout import Scout
from .sides import Other, Produced, converted
from .slips import Site, Slip, Slips
from .trail import Computed, Held, Trail


class Lockstep:
    def __init__(
        self,
        timeline: Timeline,
        other: Other,
        tolerance: Tolerance,
        pairing: Pairing | None,
        keeps_slips: bool = False,
        *,
        explains: bool = True,
        unrounded: "Lockstep | None" = None,
    ) -> None:
        """With no pairing, tensors are paired as they are computed.

        For quantised models, `unrounded` is the run that has paired them and found the faults.
        """
        self._explains = explains  # If not, it only measures, and looks for no causes.
        self._other, self.tolerance, self._keeps_slips = other, tolerance, keeps_slips
        self._pairs: dict[tuple[Graph, Graph], GraphPair] = {}
        self._levels: list[Level] = []
        self.pairing, self.unrounded = pairing or Pairing(), unrounded
        self.is_by_value = unrounded.is_by_value if unrounded else pairing is None
        self.ours, budget = timeline.now.restarted(), timeline.checkpoints.budget
        for model in self.ours.model, other.dispatcher.model:
            tolerance.meet(narrow_weights(model))
        self.root = self._pair(self.ours.model.graph, other.dispatcher.model.graph)
        self._progress = Reporter(timeline, "comparing", lambda _: share_done(self.ours))
        start = other, self.ours, self._progress
        self._guide = Scout(*start, tolerance, budget) if pairing is None else Guide(*start)
        finding = other, self.ours, tolerance, budget
        self._causes = (
            RoundingCauses(*finding, unrounded.measured) if unrounded else CauseFinder(*finding)
        )
        self.theirs = self._guide.theirs
        self.measured: dict[Key, Measured] = {}
        self._expected: dict[str, Value] = {}
        self.errors: list[NodeError | None] = []  # Ours, and theirs.
        self.overflow: Node | None = None  # The first node to overflow float16 on our side.

    def run(self) -> "Lockstep":
        with suppress(NodeError):  # A machine stays before its failed node, and fails again below.
            self._walk(self.root)
        self.errors = [walk_to_end(side, self._progress) for side in (self.ours, self.theirs)]
        return self

    def their_name(self, name: str) -> str:
        """For a tensor of our main graph."""
        return self.pairing.their_name(self.root.graph, name) or name

    def their_value(self, output: str) -> Value:
        """What one of our outputs was measured against. None if it was not."""
        return self._expected.get(output) if not any(self.errors) else None

    def _pair(self, graph: Graph, twin: Graph) -> GraphPair:
        if (graph, twin) not in self._pairs:
            pair = self._pairs[graph, twin] = GraphPair(self.pairing, graph, twin)
            if pair.names and twin is not graph and self._other.dispatcher.model.format.may_reorder:
                pair.reorder_twin()
        return self._pairs[graph, twin]

    def _walk(self, pair: GraphPair) -> None:
        """Takes all three runs from the start of a graph to its end."""
        trails = Trail(self.ours.dispatcher, pair.graph), Trail(self.theirs.dispatcher, pair.twin)
        self._levels.append(level := Level(pair, len(self._levels), *trails))
        frame, last = self.ours.frames[level.depth], None
        if not level.depth:
            self._measure_rounded_inputs(level)
        while (node := frame.node) is not None:
            twin = pair.controls.get(node)
            if twin is not None and self._guide.reach(twin, level):
                self._walk_bodies(node, twin)
            self._pass_node(node, level)
            last = node
        if not level.depth:
            self._measure_remaining_outputs(level, last if frame.unwinding else None)
        self._guide.reach(None, level)
        self._levels.pop()

    def _walk_bodies(self, node: Node, twin: Node) -> None:
        """Goes inside for as long as all three runs enter the same body."""
        runs = (self.ours, self._guide.shadow, self.theirs)
        while True:
            entries = [_entry(run, owner) for run, owner in zip(runs, (node, node, twin))]
            if entries[0] is None or len(set(entries)) > 1:
                return
            body = entries[0][0]
            pair = self._pair(node.bodies[body], twin.bodies[body])
            for run in runs:
                run.step()
            self._walk(pair)

    def _pass_node(self, node: Node, level: Level) -> None:
        try:
            evaluation = last_evaluation(self.ours, level.depth, self._progress)
        except NodeError:
            self._measure_failure(node, level)
            raise
        outcome, (shadowed, computed) = (
            evaluation.outcome,
            self._guide.redo(node, level, evaluation),
        )
        assert not isinstance(outcome, Enter)
        if isinstance(outcome, tuple):
            self._note_precision(node, evaluation, outcome)
            # No op takes a map for a tensor, so one stands for what the shadow could not compute.
            redone = list(shadowed) if isinstance(shadowed, tuple) else [{}] * len(outcome)
            self._complete_measuring(node, evaluation.inputs, list(outcome), redone, computed)
        else:
            self.ours.complete(level.depth, outcome)
            self._guide.go_on(level, shadowed if isinstance(shadowed, Unwind) else outcome)
        self._progress.after(self.ours)

    def _complete_measuring(
        self,
        node: Node,
        inputs: list[Value],
        ours: list[Value],
        redone: list[Value],
        computed: Computed | None,
    ) -> None:
        level, twins = self._levels[-1], []
        is_spoilt = not level.too_large.isdisjoint(node.reads)
        for at, name in enumerate(node.outputs):
            redone[at] = level.unrounded.pop(name, redone[at])
            if (found := self._guide.take(name, level)) is None:
                for names in (level.too_large, level.unmended):
                    names.update(() if names.isdisjoint(node.reads) else [name])
                continue
            theirs, twin = found
            if self._other.is_file and node.traits.random and _same_type(ours[at], theirs.value):
                ours[at] = redone[at] = theirs.value  # No seed could give the file's numbers.
            elif self._other.engine and node.traits.casts:
                for results in ours, redone:
                    results[at] = _where_defined(results[at], inputs[0], theirs.value)
            produced, shadowed = Produced(ours[at], node, inputs), Held(name, redone[at], computed)
            redone[at] = self._measure(produced, shadowed, theirs, twin, is_spoilt)
            twins.append((shadowed, twin.held))
        for pair in twins:
            self._guide.settle(*pair)
        self.ours.complete(level.depth, tuple(ours))
        self._guide.go_on(level, tuple(redone))

    def _note_precision(
        self, node: Node, evaluation: Evaluation, outcome: tuple[Value, ...]
    ) -> None:
        self.tolerance.meet(outcome)
        is_half = any(array.dtype == dtypes.FLOAT16 for array in arrays_in(outcome))
        if is_half and self.overflow is None and "inf" in created_by(self.ours, evaluation):
            pole = node.traits.infinite_at_zero
            if pole is None or evaluation.inputs[pole].all():  # log(0) is infinite in any type.
                self.overflow = node

    def _measure(
        self, ours: Produced, shadowed: Held, theirs: Produced, twin: Twin, is_spoilt: bool = False
    ) -> Value:
        """Gives the value with which the shadow goes on.

        The shadow is spoilt if it was given a value that our dtype cannot hold. What it then gets
        wrong was created where that value was.
        """
        tolerance, level = self.tolerance, self._levels[-1]
        name, redone = shadowed.name, shadowed.value
        tolerance.meet([theirs.value, *theirs.inputs])
        value, recreated, expected = ours.value, redone, theirs.value
        replacement = _with_masks_of(ours.value, converted(expected, value), expected)
        if real := _as_real_numbers(ours, redone, theirs):
            (value, recreated, expected), replacement = real, None
        elif replacement is not expected and not is_finite(replacement) and is_finite(expected):
            level.too_large.add(name)
        if is_real(value) and is_real(expected) and value.shape == expected.shape:
            sides = (level.pair.graph, name), (level.pair.twin, twin.held.name)
            value, recreated = (floored(x, *sides[1], expected) for x in (value, recreated))
            expected = floored(expected, *sides[0], recreated)
            if tolerance.mask is not None and _loses_a_mask(recreated, expected, sides):
                tolerance = tolerance.masked(None)
        if is_spoilt:
            recreated = expected
        trip, blamed = level.pair.round_trips.get(name), None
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
            trip = level.pair.trip_ending_at(name)
        created, is_created_past = twin.equal_within, False
        if created is None:
            created, is_created_past = tolerance.judge(recreated, expected, ours.inputs)
            if is_created_past and not self.unrounded:
                is_created_past = created.relative_l2 >= self._slack(ours.node, shadowed, twin)
        total, is_past = created, is_created_past
        if value is not recreated:
            total, is_past = tolerance.judge(value, expected, ours.inputs, inherited=not is_past)
        if name in self._other.rounded:
            is_past = is_created_past = False
        measured = Measured(
            name=name,
            node=ours.node,
            frames=callers_of(self.ours),
            pairs=tuple(level.pair for level in self._levels),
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
        elif self.unrounded and ours.node and is_real(expected):
            measured.quantiser = quantiser_of(ours.node, name, expected)
        if self._keeps_slips and created.changed and isinstance(self.ours.model, InNumbers):
            measured.mends = {Site.of(self.ours, level.depth, name): Slip(recreated, expected)}
        wrong = redone if real and not is_real(theirs.value) else recreated
        if self._keeps_slips and created.changed + bool(created.misfit):
            measured.slips = self._slips(name, ours.value, wrong, twin)
        if not level.depth and name in level.pair.graph.outputs:
            self._expected[name] = theirs.value
        is_inherited = ours.node is not None and not level.unmended.isdisjoint(ours.node.reads)
        if replacement is None and is_created_past:
            level.unmended.add(name)
        if is_created_past and self._explains and not is_inherited:
            self._causes.add_to(
                measured,
                shadowed,
                twin,
                Site.of(self.ours, level.depth, name),
                lambda value: self._slips(name, ours.value, value, twin),
            )
        if (kept := self.measured.setdefault(measured.key, measured)) is not measured:
            kept.fold(measured)
        if replacement is expected and not (total.changed or total.misfit or measured.is_masked):
            return value  # Equal bits, and the shadow can tell that it has what our run has.
        return redone if replacement is None else replacement

    def _slack(self, node: Node | None, shadowed: Held, twin: Twin) -> float:
        if self._other.is_file and node:  # No trail is kept.
            return rough_slack(self.ours.dispatcher, self._levels[-1].pair.region(node))
        return slack_of(shadowed, twin.held)

    def _slips(self, name: str, ours: Value, wrong: Value, twin: Twin) -> Slips:
        """In the names, layouts and dtypes of the run that they will go into."""
        depth, right = self._levels[-1].depth, twin.held.value
        if twin.layout and np.shape(wrong) == twin.layout.target:
            wrong = twin.layout.undo(wrong)
        if self._other.is_file:
            site, like = Site.of(self.ours, depth, name), ours
        else:
            site, like = Site.of(self.theirs, depth, twin.held.name), right
        wrong = _with_masks_of(right, converted(wrong, like), wrong)
        right = converted(right, like)
        return {} if wrong is None or right is None else {site: Slip(right, wrong)}

    def _measure_rounded_inputs(self, level: Level) -> None:
        for name, trip in level.pair.round_trips.items():
            their_name = self.pairing.their_name(level.pair.graph, name) or ""
            if name in self.ours.inputs and their_name in self.theirs.inputs:
                ours = Held(name, self.ours.read(name, 0))
                theirs = Held(their_name, self.theirs.inputs[their_name])
                self._measure(
                    Produced(ours.value, trip.quantise), ours, Produced(theirs.value), Twin(theirs)
                )

    def _measure_remaining_outputs(self, level: Level, returning: Node | None) -> None:
        for shadowed, (theirs, twin) in self._guide.remaining_outputs(level):
            self.measured.pop(((), shadowed.name), None)  # It was equal to a tensor inside theirs.
            makers = level.pair.graph.producers.get(shadowed.name, ()) if self.is_by_value else ()
            ours = Produced(self.ours.read(shadowed.name, 0), next(iter(makers), returning))
            self._measure(ours, shadowed, theirs, twin)

    def _measure_failure(self, node: Node, level: Level) -> None:
        if found := self._guide.stand_in(node, level):
            self._measure(Produced(None, node), *found)


def _as_real_numbers(ours: Produced, redone: Value, theirs: Produced) -> list[Value] | None:
    """Codes that meet floats, or codes of another width, as the numbers that they stand for."""
    if _same_type(ours.value, theirs.value):
        return None
    sides = (ours, Produced(redone, ours.node, ours.inputs), theirs)
    decoded = [side.dequantised() for side in sides]
    real = [side.value if value is None else value for side, value in zip(sides, decoded)]
    return real if any(x is not None for x in decoded) and all(map(is_real, real)) else None


def _where_defined(cast: Value, operand: Value, theirs: Value) -> Value:
    """No integer is the right one for an Inf or a NaN, so there the engine's is taken.

    If that reaches an output, the run of the whole model shows it.
    """
    is_alike = _same_type(cast, theirs) and np.shape(cast) == np.shape(theirs) == np.shape(operand)
    if not (is_alike and is_real(operand) and cast.dtype in dtypes.INTEGERS) or is_finite(operand):
        return cast
    return np.where(np.isfinite(operand), cast, theirs)


def _loses_a_mask(ours: Value, theirs: Value, sides: Iterable[tuple[Graph, str]]) -> bool:
    """It is wrong only at the positions that `--mask` leaves out, but harms all the others."""
    is_quantised = any(graph.quantisation_of(name) for graph, name in sides)
    return (
        is_quantised
        and np.shape(ours) == theirs.shape
        and ((ours <= MASK) != (theirs <= MASK)).any()
    )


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
