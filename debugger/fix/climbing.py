"""Looks for the cheapest cures for the layers, by what they cost on this onnxruntime.

1. Give all layers the cheapest cure, then the next, until the goal is reached.
2. Measure what each layer does alone with the fastest of those cures.
3. Mix the two: only the layers that do most harm for their cost get the dearer cure.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from ...engine.formats.onnx.restoring.layers import RUNGS, SMALL_RUNGS, Layer, Plan
from .candidates import WORTHWHILE_TIME, Candidate, Limits
from .checking import Draft
from .survey import Survey

# The share of the room below the goal that a mix plans to use. Few numbers decide a class's
# probability, so its error varies far more from one input to the next than a whole tensor's.
_USED, _USED_FOR_CLASSES = 0.7, 0.35
_MOST_MIXES = 3  # Each has a third of the last one's harm.
# To measure the harms: how many runs in all, and on how many of the worst samples.
_RUNS_FOR_SAMPLE, _FEWEST_RUNS, _MOST_SAMPLES = 6, 40, 8
_WORTH_ANOTHER_TRY = 1.2  # If a mix takes this many times as long as its cheap cures alone.
_WITHIN = 0.96  # Of a limit, since a mix's size and time are only foreseen.


class Climb:
    def __init__(self, survey: Survey, draft: Draft, limits: Limits) -> None:
        self._survey, self._draft, self._limits = survey, draft, limits
        self.rungs: list[Candidate] = []  # The models with one cure for each kind of layer.
        self._harms = cache(self._measure_harms)

    def run(self) -> None:
        """The draft keeps all that is tried."""
        rungs = self.rungs = []
        rung = 0
        for rung in range(RUNGS):
            tried = self._draft.measure(tuple((x, x.ladder[rung]) for x in self._survey.layers))
            if tried.there and tried not in rungs:
                rungs.append(tried)
            is_ample = self._error(tried) <= self._goal / 2 and tried.is_worthwhile
            if is_ample or (rung >= SMALL_RUNGS - 1 and self._error(tried) <= self._goal):
                break
        if len(rungs) < 2:
            return
        *lower, top = rungs
        fastest = min(lower, key=lambda one: one.time or 0)
        if self._error(fastest) <= self._goal:
            return
        if rung >= SMALL_RUNGS:
            self._mix(lower[-1], top)  # These two differ in size.
        if (fastest.time or 0) > WORTHWHILE_TIME:
            return  # Integers gain no time on this machine.
        reaching = [one for one in lower if self._error(one) <= self._goal]
        for dear in (*sorted(reaching, key=lambda one: one.time or 0)[:1], top):
            if dear is top or (dear.time or 0) < (top.time or 0):
                self._mix(fastest, dear)

    @property
    def _goal(self) -> float:
        return self._survey.goal.error

    def _error(self, candidate: Candidate) -> float:
        return candidate.error(self._survey.tuning)

    def _measure_harms(self, plan: Plan) -> dict[Layer, float]:
        """If the layers are too many, neighbours of one size are measured together."""
        survey, scores = self._survey, self._draft.candidate(plan).there
        runs = max(_RUNS_FOR_SAMPLE * len(survey.samples), _FEWEST_RUNS)
        alike = np.argsort([layer.size for layer, _ in plan], kind="stable")
        groups = np.array_split(alike, min(runs, len(plan)))
        switches = np.array([np.isin(range(len(plan)), group) for group in groups])
        worst = sorted(survey.tuning, key=lambda sample: -scores[sample].harm)
        harms = self._draft.harms(plan, switches, worst[: min(runs // len(groups), _MOST_SAMPLES)])
        return dict(zip(dict(plan), harms / switches.sum(1) @ switches))

    def _mix(self, cheap: Candidate, dear: Candidate) -> None:
        assert isinstance(cheap.design, tuple) and isinstance(dear.design, tuple)
        cures, dearer = dict(cheap.design), dict(dear.design)
        layers = [layer for layer in cures if cures[layer] != dearer[layer]]
        if len(layers) < 2:
            return
        known = self._harms(cheap.design)
        harms = _shares([known[layer] for layer in layers])
        sizes, works = _shares([x.size for x in layers]), _shares([x.work for x in layers])
        added_size, added_time = dear.size - cheap.size, (dear.time or 0) - (cheap.time or 0)
        costs = sizes * max(added_size / cheap.size, 0.01) + works * max(added_time, 0.01)
        order = np.argsort(-harms / costs, kind="stable")
        # What is foreseen for a mix of the first one, the first two, and so on.
        left = 1 - np.cumsum(harms[order])
        size = cheap.size + added_size * np.cumsum(sizes[order])
        time = (cheap.time or 0) + added_time * np.cumsum(works[order])

        def mixed(count: int) -> Candidate:
            raised = {layers[at] for at in order[:count]}
            plan = tuple((x, (dearer if x in raised else cures)[x]) for x in cures)
            return self._draft.measure(plan)

        def most_within(limits: Limits) -> int:
            fits = (size <= limits.size * _WITHIN) & (time <= limits.time * _WITHIN)
            return int(np.flatnonzero(fits).max(initial=-1)) + 1

        last, count = dear, 0
        for share in self._shares_to_leave(self._error(cheap), self._error(dear)):
            last = mixed(count := int(np.sum(left > share)) + 1)
            if self._error(last) <= self._goal or not self._limits.allow(last):
                break
        is_costly = (last.time or 0) > (cheap.time or 0) * _WORTH_ANOTHER_TRY
        if is_costly and count > 1 and self._error(last) <= self._goal:
            mixed(count // 2)
        worthwhile = self._limits._replace(time=min(self._limits.time, WORTHWHILE_TIME))
        for limits in dict.fromkeys([worthwhile, self._limits]):
            count = 0 if limits.allow(last) else most_within(limits)
            if count and not limits.allow(mixed(count)):
                mixed(count * 2 // 3)

    def _shares_to_leave(self, cheap: float, dear: float) -> Iterator[float]:
        """Of the harm that the cheap cures do, given the errors with each cure throughout."""
        metric = self._survey.goal.metric
        power = 2 if metric in ("l2", "classes") else 1  # In which errors add up.
        used = _USED_FOR_CLASSES if metric in ("classes", "top1") else _USED
        room, added = self._goal**power - dear**power, cheap**power - dear**power
        share = used * min(max(room, 0) / added, 1) if added > 0 else used
        return (share / 3**step for step in range(_MOST_MIXES))


def _shares(amounts: list[float] | list[int]) -> np.ndarray:
    values = np.array(amounts, float) + 1e-30
    return values / values.sum()
