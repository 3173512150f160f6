"""Words the verdict on the written model: what it reaches, what it costs, what is not known."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ..results.fixing import Tradeoff
from ..results.judgement import Finding, Judgement
from ..tensors.metrics import probabilities
from ..tensors.nonfinite import is_finite
from .candidates import WORTHWHILE_SIZE, WORTHWHILE_TIME, Candidate
from .checking import REFUSED
from .choosing import Chooser
from .survey import Survey
from .trials import Choice, Goal, Score

_MORE_THAN_ROUNDING = 1e-3
_DOUBT = 0.05  # What a bound from the samples held back leaves to chance.
_SURE = 0.9  # A class with this probability hardly moves, whatever its logits do.


def describe_goal(goal: Goal, is_default: bool) -> str:
    if goal.metric != "classes":
        return f"the {goal.metric} error of {goal.output} is at most {goal.error:g}"
    why = f"{goal.output} holds class scores, so " if is_default else f"in {goal.output}, "
    return f"{why}no probability may move by over {goal.error:g}, nor a clear top class change"


def summarise(chooser: Chooser, best: Candidate, trade: Tradeoff | None) -> str:
    """It completes "reached" or "not reached"."""
    goal, costs = chooser.survey.goal, []
    if best.time is not None and best.time > WORTHWHILE_TIME:
        costs.append("slower than" if best.time > 1 else "hardly faster than")
    if best.size > WORTHWHILE_SIZE:
        costs.append("larger than" if best.size > 1 else "nearly the size of")
    if not costs:
        return f"at {_shares(best.size, best.time)}"
    words = f"but {costs[0]} the original" + "".join(f", and {cost} it" for cost in costs[1:])
    if trade is None or not goal.error < trade.error < math.inf:
        is_alone = bool(chooser.plans) and trade is None and not chooser.was_interrupted
        return words + "; no usable model tried is both small and fast here" * is_alone
    step = 10 ** (math.floor(math.log10(trade.error)) - 1)
    flags = f"--error {math.ceil(trade.error / step) * step:.2g}"
    flags += f" --metric {goal.metric}" * (goal.metric != "l2")
    return f"{words}; {flags} allows {_shares(trade.size, trade.time, 'its')}"


def _shares(size: float, time: float | None, whose: str = "the original's") -> str:
    return f"{size:.2f} of {whose} size" + ("" if time is None else f" and {time:.2f} of its time")


def judge(chooser: Chooser, best: Candidate, scores: Mapping[str, Score | None]) -> Judgement:
    """`scores` go by where they were measured."""
    goal, limits = chooser.survey.goal, chooser.limits
    measured = {where: score for where, score in scores.items() if score}
    misses = [
        Finding(
            "diverge", "The goal is not reached", s.lost or f"the error is {s.error:.3g} {where}"
        )
        for where, s in measured.items()
        if s.error > goal.error
    ]
    overs = [
        Finding("condition", f"--max-{what} is not kept", f"no model tried is within {limit:g}")
        for what, share, limit in zip(limits._fields, (best.size, best.time or 0), limits)
        if share > limit
    ]
    checked = (f"the {goal.metric} error of {goal.output} {where}" for where in measured)
    gaps = tuple(_gaps(chooser, best))
    return Judgement((*misses[:1], *overs, *best.problems), (), tuple(checked), gaps)


def _gaps(chooser: Chooser, best: Candidate) -> Iterator[str]:
    survey, untimed = chooser.survey, chooser.draft.untimed
    if best.refusal:
        yield f"the whole model on onnxruntime: {best.refusal}"
    if idle := [*survey.coverage.idle.values()]:
        more = f" and {len(idle) - 1} more" * (len(idle) > 1)
        yield f"the {idle[0]}{more}, which no sample runs"
    if best.time is None and chooser.limits.time < math.inf:
        yield f"--max-time: {untimed or 'the model was not timed'}"
    if not survey.held_back:
        yield "other inputs: give more samples with -i, and some are kept for a test"
    if survey.goal.metric in ("classes", "top1") and (least := _least_sure(survey)) > _SURE:
        yield f"inputs near a change of class: the original is {least:.1%} sure, or more, of each"
    if chooser.was_interrupted:
        yield "the written file on all samples: fix was interrupted, and this is its best so far"


def _least_sure(survey: Survey) -> float:
    outputs = (np.asarray(s.expected[survey.goal.output], np.float64) for s in survey.samples)
    return min((probabilities(x, x).max(-1).min() for x in outputs if x.size), default=0.0)


def notes_on(chooser: Chooser, best: Candidate, is_larger: bool) -> Iterator[str]:
    survey = chooser.survey
    goal, inputs, held = survey.goal, survey.tuning[0].inputs, len(survey.held_back)
    if made_up := [name for name in inputs.generated if np.size(inputs.values[name])]:
        yield f"real inputs (-i) would be safer than the generated {', '.join(made_up[:3])}"
    yield from inputs.notes  # Those of the other samples are alike.
    if survey.failure:
        yield f"as converted, it does not even run: {survey.failure}"
    if survey.before.lost:
        yield f"as converted, {survey.before.lost}"
    if held and best.is_checked and best.error(survey.held_back) <= goal.error:
        yield (
            f"with {held} held back, up to {1 - _DOUBT ** (1 / held):.0%} of other inputs may "
            "still miss the goal"
            + "; top1 sees no error until a label flips, so try --metric classes"
            * (goal.metric == "top1")
        )
    if not all(is_finite(sample.expected[goal.output]) for sample in survey.tuning):
        yield f"the original's {goal.output} holds NaN or Inf; try scan on it"
    if survey.taken_back:
        yield (
            f"a first search missed the goal on samples that it had not seen, so it was given "
            f"{survey.taken_back} of them; other inputs may miss it too, so give more samples"
        )
    elsewhere = max((score.elsewhere for score in best.here.values()), default=0)
    if goal.metric == "l2" and elsewhere > goal.error:
        yield f"another output has an error of {elsewhere:.3g}; see --output"
    if len(survey.run.now.edits):
        yield "the edits do not apply here"
    if is_larger:
        yield "the original is the smaller model; is the converted one named first?"
    if isinstance(best.design, frozenset):
        yield from _notes_on_sites(chooser, best, best.design)


def _notes_on_sites(chooser: Chooser, best: Candidate, choice: Choice) -> Iterator[str]:
    sites, floor = chooser.survey.sites, chooser.search and chooser.search.floor
    if not sites.all:
        yield "the model is nowhere less precise than the original; is it the converted one?"
    elif floor and floor > chooser.survey.goal.error:
        yield f"with all restored but the types of its outputs, the error is {floor:.3g}"
    elif len(choice) == len(sites.all):
        yield "everything had to be restored"
    if any(group.reason == REFUSED for group in best.groups):
        yield "if it is to run elsewhere, --provider or --no-runtime may restore less"
    if (floor := chooser.runtime_floor) is not None:
        advice = "; try bisect on the original" if floor > _MORE_THAN_ROUNDING else ""
        yield f"onnxruntime is {floor:.3g} off even with all restored{advice}"
