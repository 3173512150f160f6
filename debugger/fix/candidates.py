"""The models that `fix` might write, what is known of each, and which one is best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...engine.formats.onnx.restoring.layers import Plan
from ..results.judgement import Finding
from .hazards import Group
from .samples import BoundSample
from .trials import FAILED, Choice, Score

Design: TypeAlias = Choice | Plan  # What is restored in the converted model, or quantised anew.

# Beyond these shares of the original's, quantising has gained next to nothing.
WORTHWHILE_SIZE, WORTHWHILE_TIME = 0.8, 0.9
_AS_SMALL, _AS_FAST = 1.3, 1.15  # Within these factors of the best, accuracy decides.


@dataclass(eq=False)
class Candidate:
    """Size and time are shares of the original's. All is filled in as it is measured."""

    design: Design
    groups: list[Group] = field(default_factory=list)  # Why the sites of a choice are in it.
    estimate: Score = FAILED  # It stands until the file has been run.
    weight_bytes: int = 0
    size: float = 0.0
    time: float | None = None
    here: dict[BoundSample, Score] = field(default_factory=dict)  # With true narrow arithmetic.
    there: dict[BoundSample, Score] = field(default_factory=dict)  # On onnxruntime.
    refusal: str = ""  # Why onnxruntime has no say.
    problems: tuple[Finding, ...] = ()  # Those of `validate`.
    is_checked: bool = False

    def scores(self, samples: Sequence[BoundSample]) -> dict[BoundSample, Score]:
        """For each that it has run, on the engine where it fares worse."""
        known = {s: [side[s] for side in (self.here, self.there) if s in side] for s in samples}
        return {sample: Score.worst(scores) for sample, scores in known.items() if scores}

    def error(self, samples: Sequence[BoundSample]) -> float:
        scores = self.scores(samples)
        unrun = [self.estimate] * (len(scores) < len(samples))
        return max(score.error for score in (*scores.values(), *unrun))

    @property
    def is_worthwhile(self) -> bool:
        return self.size <= WORTHWHILE_SIZE and (self.time or 0) <= WORTHWHILE_TIME


class Limits(NamedTuple):
    """The user's, as shares of the original's."""

    size: float = math.inf
    time: float = math.inf

    def excess(self, candidate: Candidate) -> float:
        """How many times over a limit it is; 1 if it keeps them."""
        return max(1, candidate.size / self.size, (candidate.time or 0) / self.time)

    def allow(self, candidate: Candidate) -> bool:
        return self.excess(candidate) == 1


def best_of(
    candidates: Sequence[Candidate], samples: Sequence[BoundSample], goal: float, limits: Limits
) -> Candidate:
    """The fastest small one that reaches the goal within the limits, or else the nearest."""
    allowed = list(filter(limits.allow, candidates))
    if not allowed:
        least = min(map(limits.excess, candidates))
        allowed = [one for one in candidates if limits.excess(one) <= least * 1.05]
    reaching = [one for one in allowed if one.error(samples) <= goal]
    if not reaching:
        return min(allowed, key=lambda one: (one.error(samples), one.size))
    reaching = [one for one in reaching if one.is_worthwhile] or reaching
    if limits.size == math.inf:
        smallest = min(one.size for one in reaching)
        reaching = [one for one in reaching if one.size <= smallest * _AS_SMALL]
    fastest = min(one.time or 0 for one in reaching)
    reaching = [one for one in reaching if (one.time or 0) <= fastest * _AS_FAST]

    def doubt(one: Candidate) -> tuple[bool, float]:
        """The user's own conversion comes first. The worst error is too much a matter of luck."""
        harms = (score.harm for score in one.scores(samples).values())
        return not isinstance(one.design, frozenset), sum(harms)

    return min(reaching, key=doubt)
