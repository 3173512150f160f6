"""Pairs the tensors of two models that share neither names nor structure, as they run.

Equal values pair at once. A tensor with no equal is harmless if it leads to one that has an equal,
so the shadow runs ahead to see. If it leads to none, a trial puts a likely tensor of theirs in its
place. When what follows is then right, the two are twins, and the shadow goes on from there.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import islice

import numpy as np

from ....engine import dtypes
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Evaluation, Machine
from ....engine.execution.walk import Observer, last_evaluation
from ....engine.ir.control import Jump, Outcome, Unwind
from ....engine.ir.graph import Node
from ....engine.pairing.layouts import Layout
from ....engine.pairing.modules import names_by_module
from ....engine.values import Value
from ...tensors.distances import distance
from ...tensors.tolerance import Tolerance
from .gradients import is_real
from .guide import Guide, Level
from .lookalikes import (
    Pool,
    Twin,
    are_spelt_apart,
    is_copy_of,
    is_telling,
    likely_twins,
    resized_twins,
)
from .output_pairs import pair_outputs
from .quantised.noise import rough_slack, slack_of
from .relations import exact_factor
from .sides import Other, Produced
from .trail import (
    Computed,
    Held,
    anchors_of,
    match,
    only_moves,
    operands_of,
    outline,
    region_of,
    results_of,
)

# The other side stays this many nodes ahead of the latest match, whatever the memory allowed.
_LEAD = 96
# These count only nodes that compute from the inputs, and have no equal on the other side.
_LOOKAHEAD, _TRIAL_LENGTH = 40, 10
_TRIALS_PER_TENSOR, _MOST_FAILED_TRIALS = 5, 600
_PLAINLY_ALIKE = 0.95


@dataclass(slots=True)
class _Ahead:
    """A node that the shadow has passed, and our own run has not."""

    node: Node
    outcome: Outcome | None
    computed: Computed | None = None
    twins: dict[str, Twin] = field(default_factory=dict)
    # To return to, if a result with no equal turns out to be wrong.
    before: tuple[Machine, dict[str, Computed]] | None = None

    @property
    def is_in_doubt(self) -> bool:
        return self.before is not None and not (self.computed and self.computed.is_innocent)

    def kept(self) -> tuple[Value, ...]:
        """Its results, with the other side's wherever those are known."""
        results = dict(self.computed.results) if self.computed else {}
        for name, twin in self.twins.items():
            theirs = twin.in_place_of(results.get(name))
            results[name] = results.get(name) if theirs is None else theirs
        return tuple(map(results.get, self.node.outputs))


class Scout(Guide):
    def __init__(
        self, other: Other, ours: Machine, progress: Observer, tolerance: Tolerance, budget: int
    ) -> None:
        """`budget` bounds the bytes of their tensors that are kept."""
        super().__init__(other, ours, progress)
        self._tolerance, self._budget, self._pool = tolerance, budget, Pool(tolerance)
        self._queue: deque[_Ahead] = deque()
        self._latest = 0  # The position of their latest node that has a match.
        self._is_stuck = self._has_failed = False  # The shadow; and their run.
        self._failed_trials = 0
        self._was_mended: dict[object, bool] = {}  # By the outline of what led to a tensor.
        self._taken: dict[str, tuple[str, Layout | None]] = {}
        self._level: Level
        self._present: _Ahead

    def redo(
        self, node: Node, level: Level, ours: Evaluation | None = None
    ) -> tuple[Outcome | None, Computed | None]:
        self._level = level
        if not self._queue and not self._advance():
            self._queue.append(_Ahead(node, None))
        head = self._present = self._queue[0]
        if head.is_in_doubt:
            self._resolve(head)
        self._queue.popleft()
        return head.outcome, head.computed

    def take(self, name: str, level: Level) -> tuple[Produced, Twin] | None:
        if (twin := self._present.twins.get(name)) is None:
            return None
        level.pair.add(name, twin.held.name, twin.layout)
        is_as_it_is = twin.value is twin.held.value
        self._taken[name] = twin.held.name, None if is_as_it_is else twin.layout
        return _produced(twin), twin

    def go_on(self, level: Level, outcome: tuple[Value, ...] | Jump | Unwind) -> None:
        if self._is_stuck and not self._queue:  # It holds a value that this node cannot take.
            self.shadow.complete(0, outcome)
            self._is_stuck = False

    def settle(self, ours: Held, theirs: Held) -> None:
        match(ours, theirs)
        for computed in filter(None, (ours.maker, theirs.maker)):
            if not computed.is_copy:  # A wrong rearrangement shows only where it is used.
                computed.settle()

    def remaining_outputs(self, level: Level) -> Iterator[tuple[Held, tuple[Produced, Twin]]]:
        self.reach(None, level)
        ours, theirs = ((side.model, side.outputs()) for side in (self.shadow, self.theirs))
        for name, (their_name, layout) in pair_outputs(ours, theirs, self._tolerance).items():
            _, twin = self._read(their_name, level) or (None, None)
            if twin and self._taken.get(name) != (their_name, layout):
                twin = Twin(twin.held, layout)
                level.pair.add(name, their_name, layout)
                held = Held(name, self.shadow.read(name, 0), level.our_trail.makers.get(name))
                yield held, (_produced(twin), twin)

    def stand_in(self, node: Node, level: Level) -> tuple[Held, Produced, Twin] | None:
        outcome, computed = self.redo(node, level)
        for name in node.outputs if outcome is None else ():
            if found := self.take(name, level):
                return Held(name, None, computed), *found
        return None

    # Pairing by equal values.

    def _advance(self) -> bool:
        """Takes the shadow past one more node, if it can."""
        shadow, trail = self.shadow, self._level.our_trail
        if self._is_stuck or (node := shadow.frames[0].node) is None:
            return False
        self._keep_ahead()
        before, makers = shadow.fork(), trail.makers.copy()
        try:
            evaluation = last_evaluation(shadow, 0, self._progress)
        except NodeError:
            failed = trail.add(node, before.node_inputs(), [None] * len(node.outputs))
            self._queue.append(_Ahead(node, None, failed, before=(before, makers)))
            self._is_stuck = True
            return True
        self._queue.append(ahead := _Ahead(node, evaluation.outcome))
        if not isinstance(evaluation.outcome, tuple):
            shadow.step()
            return True
        self._tolerance.meet(evaluation.outcome)
        computed = ahead.computed = trail.add(node, evaluation.inputs, evaluation.outcome)
        self._match(ahead, computed, evaluation.inputs)
        if computed.varies and not ahead.twins and not computed.is_copy:
            ahead.before = (before, makers) if any(map(is_real, evaluation.outcome)) else None
        shadow.complete(0, ahead.kept())
        return True

    def _keep_ahead(self) -> None:
        pool, frame = self._pool, self.theirs.frames[0]
        while frame.node is not None and not self._has_failed:
            if frame.position > self._latest + (_LEAD if pool.size > self._budget else 3 * _LEAD):
                break
            try:
                if computed := self._pass_theirs(self._level):
                    pool.add(computed)
            except NodeError:  # The comparison meets it again, and reports it.
                self._has_failed = True
        while pool.size > self._budget and (oldest := next(iter(pool.by_name.values()))).maker:
            if oldest.maker.node.position >= self._latest - _LEAD // 4:
                break
            pool.remove(oldest)

    def _match(self, ahead: _Ahead, computed: Computed, inputs: list[Value]) -> None:
        may_rearrange = computed.varies and not computed.is_copy
        found = {
            held.name: equal
            for held in results_of(computed)
            if (
                equal := self._pool.equal_to(
                    held, inputs, cache(partial(slack_of, held)), may_rearrange=may_rearrange
                )
            )
        }
        for name, equal in found.items():
            same = [twin for twin in equal if twin.gap <= equal[0].gap]
            # Of a tensor and its copies, the first that is free and has our shape.
            twin = ahead.twins[name] = min(
                same, key=lambda twin: (_is_matched(twin.held), twin.layout is not None)
            )
            makers = [twin.held.maker for twin in same if twin.held.maker]
            if is_telling(twin.held.value) and computed.varies:
                self._latest = max(self._latest, min(maker.node.position for maker in makers))
                # An argmax may be right in spite of its input, and so may a part of a tensor.
                is_whole = not computed.only_moves or ahead.node.traits.view != "strided"
                if twin.held.value.dtype in dtypes.INEXACT and is_whole:
                    for run in (*region_of(computed), *region_of(makers[0])):
                        run.is_innocent = True
            for other in same:
                self.settle(Held(name, None, computed), other.held)

    # Pairing by trial.

    def _resolve(self, head: _Ahead) -> None:
        """Gives a result with no equal its twin, if it is wrong and has one."""
        assert head.computed is not None
        key = outline(run for run in region_of(head.computed) if run.varies)
        if (was_mended := self._was_mended.get(key)) is False:
            found = None
        elif not (was_mended and (found := self._by_trial(head))):
            while head.is_in_doubt and self._count_in_doubt() < _LOOKAHEAD and self._advance():
                pass
            if not head.is_in_doubt:
                return
            found = None if was_mended else self._by_trial(head)
            self._was_mended.setdefault(key, found is not None)
        if found := found or self._by_module(head):
            self._return_to(head, *found)

    def _count_in_doubt(self) -> int:
        return sum(ahead.is_in_doubt for ahead in self._queue)

    def _suspects(self) -> list[Held]:
        """Their tensors that nothing shows to be right or needless."""
        return [
            held
            for held in self._pool.by_name.values()
            if (maker := held.maker) and maker.varies
            if not (maker.is_settled or maker.is_innocent or _is_matched(held))
        ]

    def _by_trial(self, head: _Ahead) -> tuple[str, Twin] | None:
        assert head.computed is not None
        suspects = self._suspects()
        for ours in results_of(head.computed):
            if ours.value is not None and not (is_real(ours.value) and ours.is_comparable):
                continue
            twins = [] if ours.value is None else likely_twins(ours, suspects)[:_TRIALS_PER_TENSOR]
            kin = (x for x in self._pool.by_name.values() if x.maker and not x.maker.is_settled)
            anchors = anchors_of(ours)
            kin = (held for held in kin if anchors_of(held) == anchors)
            resized = islice(resized_twins(ours, kin), _TRIALS_PER_TENSOR)
            for twin in (*twins, *resized, *self._twins_in_norms(ours, suspects)):
                is_for_later = self._has_rival(head, twin) or self._is_activated(ours, twin)
                if self._failed_trials < _MOST_FAILED_TRIALS and not is_for_later:
                    with suppress(NodeError):
                        if self._mends(head, ours.name, twin):
                            return ours.name, twin
                    self._failed_trials += 1
        return None

    def _twins_in_norms(self, ours: Held, suspects: list[Held]) -> list[Twin]:
        """A converter splits a norm up and folds its end into the next layers. Then only a value
        from inside their norm can mend all that follows."""
        if not ours.is_comparable:
            return []
        anchors = anchors_of(ours)
        norms = (
            held.maker
            for held in suspects
            if held.maker and held.maker.node.traits.normalises
            if are_spelt_apart(ours, held) and anchors_of(held) == anchors
        )
        inner = [x for norm in islice(norms, 1) for x in norm.inner_values() if is_real(x.value)]
        twins = [twin for twin in likely_twins(ours, inner) if twin.likeness > _PLAINLY_ALIKE]
        twins.sort(key=lambda twin: distance(ours.value, twin.value).relative_l2)
        is_right = twins and not self._tolerance.judge(ours.value, twins[0].value)[1]
        return [] if is_right else twins[:2]

    def _has_rival(self, head: _Ahead, twin: Twin) -> bool:
        """Whether a later tensor in doubt is far more like it, lest a mean pass for a variance."""
        later = (x.computed for x in self._queue if x is not head and x.is_in_doubt and x.computed)
        rivals = (held for run in later for held in results_of(run) if held.is_comparable)
        bar = max(twin.likeness + 0.2, 0.9)
        return bar < 1 and any(
            rival.likeness > bar for held in rivals for rival in likely_twins(held, [twin.held])
        )

    def _is_activated(self, ours: Held, twin: Twin) -> bool:
        """Whether it has been through our next op already, as where that is fused on their side."""
        readers = self._level.pair.graph.consumers.get(ours.name, ())
        after = (x.computed for x in self._queue if [x.node] == readers and x.is_in_doubt)
        if (run := next(after, None)) is None or len(run.operands) > 1:
            return False
        return any(
            np.array_equal(x, twin.value) for x in run.redo({ours.name: twin.value}).values()
        )

    def _mends(self, head: _Ahead, name: str, twin: Twin) -> bool:
        """Whether our next nodes, given the twin, come to what their next nodes do."""
        assert head.before and head.computed
        machine, outputs = head.before[0].fork(), self.theirs.model.graph.outputs
        machine.complete(0, _Ahead(head.node, None, head.computed, {name: twin}).kept())
        # By each changed tensor: whether another has gone into it, which chance cannot imitate.
        # A converter keeps the order of the ops, so there a close likeness will do as well.
        ours = Held(name, head.computed.results.get(name), head.computed)
        is_plain = twin.likeness > _PLAINLY_ALIKE and are_spelt_apart(ours, twin.held)
        changed, allowance = (
            {name: is_plain and not exact_factor(ours.value, twin.value)},
            _TRIAL_LENGTH,
        )
        passed = {ahead.node: ahead for ahead in self._queue if ahead.outcome is not None}
        varying, nodes = self._level.pair.varying, list[Node]()
        slack = partial(rough_slack, machine.dispatcher, nodes)
        while allowance and changed and (node := machine.frames[0].node) is not None:
            if (is_apart := changed.keys().isdisjoint(node.reads)) and node in passed:
                machine.complete(0, passed[node].kept())
                continue
            evaluation = last_evaluation(machine, 0, self._progress)
            machine.step()
            if is_apart or not isinstance(evaluation.outcome, tuple):
                continue
            computes = not only_moves(node)
            nodes.append(node)
            others = (x for key, x in zip(node.inputs, evaluation.inputs) if key not in changed)
            is_mixed = any(map(changed.get, node.reads)) or (
                computes and any(is_real(x) and x.size > 1 for x in others)
            )
            for key, value in zip(node.outputs, evaluation.outcome):
                if key not in varying:
                    continue
                changed[key] = is_mixed
                equal = self._pool.equal_to(
                    Held(key, value), evaluation.inputs, slack, may_rearrange=computes
                )
                for held in (other.held for other in equal if _follows(other.held, twin.held)):
                    is_output = held.name in outputs and key in node.graph.outputs
                    is_news = is_mixed and is_telling(value) and not is_copy_of(held, twin.held)
                    if is_output or is_news:
                        return True
                allowance -= bool(allowance) and not equal and computes
            for key in node.frees:
                changed.pop(key, None)
        return False

    @cached_property
    def _module_twins(self) -> dict[str, str]:
        return names_by_module(self.shadow.model.graph, self.theirs.model.graph)

    def _by_module(self, head: _Ahead) -> tuple[str, Twin] | None:
        """Where every node rounds, no trial comes out equal, but modules still say what pairs."""
        assert head.computed is not None
        for name, value in head.computed.results.items():
            held = self._pool.by_name.get(self._module_twins.get(name, ""))
            if held and not _is_matched(held) and is_real(value):
                ours = Held(name, value, head.computed)
                alike = [x for x in likely_twins(ours, [held]) if not self._is_activated(ours, x)]
                if alike and alike[0].layout and alike[0].layout.is_plain:
                    return name, alike[0]
        return None

    def _return_to(self, head: _Ahead, name: str, twin: Twin) -> None:
        """Both stay unsettled until the comparison has looked at what led to them."""
        assert head.before and head.computed and twin.held.maker
        self.shadow, makers = head.before
        head.twins[name], head.before, self._is_stuck = twin, None, False
        self.shadow.complete(0, head.kept())
        makers.update(dict.fromkeys(head.node.outputs, head.computed))
        live = self.shadow.frames[0].values
        self._level.our_trail.makers = {key: run for key, run in makers.items() if key in live}
        self._queue = deque([head])
        self._latest = max(self._latest, twin.held.maker.node.position)
        for run in region_of(twin.held.maker):
            run.is_innocent = True


def _is_matched(held: Held) -> bool:
    return held.maker is not None and held.name in held.maker.tokens


def _follows(held: Held, source: Held) -> bool:
    return held is source or source.maker in region_of(held.maker)


def _produced(twin: Twin) -> Produced:
    maker = twin.held.maker
    operands = [held.value for held in operands_of(maker)] if maker else []
    return Produced(twin.value, maker and maker.node, operands)
