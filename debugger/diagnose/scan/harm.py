"""Decides by experiment whether a NaN or an Inf that is absorbed changes the outputs.

Curing one finding proves nothing, as a later one may ruin the outputs just the same. So the
baseline is a run with all of them cured, and each trial puts some back into that run.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ....engine import dtypes
from ....engine.execution.edits import precision_edit
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer, walk_to_end
from ....engine.ir.graph import Node
from ....engine.values import Array, Value, arrays_in
from ...history.timeline import Reporter, Timeline
from ...tensors.distances import distance
from ...tensors.nonfinite import TESTS
from .findings import Origin

# Each trial is a run, so a long model gets fewer.
_FEWEST_TRIALS, _MOST_TRIALS, _MOST_STEPS = 8, 48, 20_000
_TOLERANCE = 1e-3


def judge_harm(timeline: Timeline, origins: Sequence[Origin], steps: int) -> int:
    """Sets `is_harmful` on each, and counts those that are called so with no trial of their own.

    A run takes `steps`.
    """
    doubtful: dict[object, list[Origin]] = {}
    for origin in origins:
        finding = origin.finding()
        origin.is_harmful = not finding.harmless
        if origin.is_harmful and origin.sightings and not finding.reaches_output:
            doubtful.setdefault(origin.likeness, []).append(origin)
    if not doubtful:
        return 0
    trials = _Trials(timeline, origins)
    allowed = min(max(_MOST_STEPS // steps, _FEWEST_TRIALS, len(doubtful)), _MOST_TRIALS)
    # A harmless group is cleared by one run. A harmful one is then tried member by member.
    pending = list(doubtful.values())
    for suspects in pending:
        if trials.count == allowed:
            break
        if not trials.changes_outputs(suspects):
            for origin in suspects:
                origin.is_harmful = False
        elif len(suspects) > 1:
            pending += ([origin] for origin in suspects)
    for origin in origins:
        if origin.nans and not origin.sightings:  # A constant is as bad as the NaN that it becomes.
            origin.is_harmful = any(nan.is_harmful for nan in origin.nans)
    return sum(map(len, pending[trials.count :]))


class _Trials:
    def __init__(self, timeline: Timeline, origins: Sequence[Origin]) -> None:
        self._start, self._reporter = timeline.now, Reporter(timeline, "testing for harm")
        self._origins = [origin for origin in origins if origin.sightings]
        self._edits = timeline.now.edits
        if any(origin.is_narrow for origin in self._origins):
            self._edits = self._edits.plus(precision_edit(0, "", timeline.now.model.nodes))
        self._baseline = self._outputs(())
        self.count = 0

    def changes_outputs(self, suspects: Collection[Origin]) -> bool:
        self.count += 1
        spoilt = self._baseline and self._outputs({*suspects})
        if not (self._baseline and spoilt) or _differ(spoilt, self._baseline):
            return True
        # A NaN stands for no number, so a comparison may treat it as 0 and yet depend on it.
        if all(origin.first.kind == "inf" or origin.is_guarded for origin in suspects):
            return False
        others = (self._outputs((), sign, suspects) for sign in (1, -1))
        return any(not other or _differ(other, self._baseline) for other in others)

    def _outputs(
        self, kept: Collection[Origin], nan_sign: int = 0, varied: Collection[Origin] = ()
    ) -> list[Value] | None:
        """None if the run fails."""
        machine = self._start.restarted(self._edits)
        cure = _Cure(self._origins, kept, dict.fromkeys(varied, nan_sign))
        return None if walk_to_end(machine, cure, self._reporter) else [*machine.outputs().values()]


class _Cure(Observer):
    """Puts the `kept` findings where the scan saw them, and finite numbers for all others."""

    def __init__(
        self, origins: Sequence[Origin], kept: Collection[Origin], nan_signs: dict[Origin, int]
    ) -> None:
        self._kept, self._nan_signs = kept, nan_signs
        left_alone = {nan for origin in kept for nan in origin.nans if nan not in kept}
        self._by_node: dict[int | None, list[Origin]] = {}
        for origin in origins:
            # What the model guards against itself is part of its meaning, unless it overflowed.
            if origin in kept or not (origin in left_alone or origin.is_guarded):
                self._by_node.setdefault(origin.first.index, []).append(origin)

    def before(self, machine: Machine, node: Node) -> None:
        if node.index not in self._by_node:
            return
        evaluation = machine.evaluate()
        outputs = list(evaluation.outcome) if isinstance(evaluation.outcome, tuple) else []
        for at, value in enumerate(outputs):
            if isinstance(value, np.ndarray) and value.dtype in dtypes.FLOATS:
                for origin in self._by_node[node.index]:
                    outputs[at] = self._changed(origin, outputs[at], (machine.place, at))
        if outputs:
            machine.assume(replace(evaluation, outcome=tuple(outputs)))

    @np.errstate(all="ignore")
    def _changed(self, origin: Origin, array: Array, where: object) -> Array:
        if origin in self._kept:
            sighting = origin.sightings.get(where)
            return array if sighting is None else sighting.put_into(array)
        # Large, but with room for a sum of such values.
        large = (
            6e4 if array.dtype in dtypes.NARROW_FLOATS else float(np.finfo(array.dtype).max) / 1e5
        )
        sign = np.sign(array) if origin.first.kind == "inf" else self._nan_signs.get(origin, 0)
        return np.where(TESTS[origin.first.kind](array), sign * large, array).astype(array.dtype)


def _differ(outputs: list[Value], baseline: list[Value]) -> bool:
    pairs = zip(arrays_in(outputs), arrays_in(baseline))
    gaps = (distance(output, expected, rtol=_TOLERANCE) for output, expected in pairs)
    return any(gap.misfit or gap.excess > _TOLERANCE * gap.typical for gap in gaps)
