"""Puts what the search and the checks found into a result."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ...engine.formats.onnx.restoring import exclusions
from ...engine.formats.onnx.restoring.blending import Blend
from ...engine.formats.onnx.restoring.sites import SMALL_WEIGHT
from ..results.fixing import Fixed, Tradeoff
from ..results.judgement import Finding, Judgement
from ..tensors.nonfinite import is_finite
from .checking import REFUSED, Checks
from .reasons import describe_choice
from .search import SiteSearch
from .survey import Survey
from .trials import Score

_MORE_THAN_ROUNDING = 1e-3


def report(survey: Survey, search: SiteSearch, checks: Checks, files: Sequence[Path]) -> Fixed:
    sites, goal, choice = survey.sites, survey.goal, search.choice
    after = checks.after or search.trials.tried.get(choice) or survey.before
    blocked = exclusions.node_block_list(sites, choice)
    excluded = exclusions.nodes_to_exclude(sites, choice)
    notes = list(_notes(survey, search, checks))
    before = Blend(sites, frozenset()).weight_bytes
    original = sum(map(sites.original.weight_bytes, sites.original.fixed))
    if before > 1.5 * original + SMALL_WEIGHT:
        notes.append("the original is the smaller model; is the converted one named first?")
    if blocked and not all(exclusions.can_be_blocked(sites, site) for site in choice):
        notes.append("converters mishandle blocked nodes in bodies or on sequences, as these are")
    if any(exclusions.may_be_requantised(sites, site) for site in choice):
        notes.append(
            "run a model made with nodes_to_exclude with disabled_optimizers="
            "['WeightBiasQuantization'], or onnxruntime may quantise those weights at load"
        )
    if nameless := (blocked + excluded).count(""):
        notes.append(f"{nameless} of the nodes have no name, so no list can hold them")
    judgement = _judge(survey, after, checks)
    return Fixed(
        reached=all(finding.kind != "diverge" for finding in judgement.findings),
        target=goal.error,
        metric=goal.metric,
        output=goal.output,
        error_before=survey.before.error,
        error_after=after.error,
        runtime_error=checks.on_runtime,
        held_back_error=checks.held_back,
        samples=len(survey.tuning),
        held_back=len(survey.held_back),
        restored=tuple(describe_choice(sites, choice, search.groups)),
        node_block_list=tuple(filter(None, blocked)),
        nodes_to_exclude=tuple(filter(None, excluded)),
        file=str(files[0]),
        files=tuple(map(str, files)),
        bytes_before=before,
        bytes_after=Blend(sites, choice).weight_bytes,
        bytes_original=original,
        tradeoffs=tuple(_tradeoffs(survey, search)),
        problems=tuple(f"{flaw.node or 'the file'}: {flaw.message}" for flaw in checks.problems),
        trials=search.trials.count,
        interrupted=not checks.are_done,
        notes=tuple(notes),
        judgement=judgement,
    )


def _judge(survey: Survey, after: Score, checks: Checks) -> Judgement:
    goal = survey.goal
    errors = {
        "on the samples": after.error,
        "on onnxruntime": checks.on_runtime,
        "on the samples held back": checks.held_back,
    }
    measured = {where: error for where, error in errors.items() if error is not None}
    misses = [
        Finding(
            "diverge", "The goal is not reached", after.lost or f"the error is {error:.3g} {where}"
        )
        for where, error in measured.items()
        if error > goal.error
    ]
    gaps = [f"the whole model on onnxruntime: {checks.refusal}"] if checks.refusal else []
    if idle := [*survey.coverage.idle.values()]:
        more = f" and {len(idle) - 1} more" * (len(idle) > 1)
        gaps.append(f"the {idle[0]}{more}, which no sample runs")
    if not survey.held_back:
        gaps.append("inputs that the search has not seen: no sample is held back")
    if not checks.are_done:
        gaps.append("the written file, in full: fix was interrupted, and this is its best so far")
    checked = (f"the {goal.metric} error of {goal.output} {where}" for where in measured)
    return Judgement((*misses[:1], *checks.problems), (), tuple(checked), tuple(gaps))


def _notes(survey: Survey, search: SiteSearch, checks: Checks) -> Iterator[str]:
    goal, inputs = survey.goal, survey.tuning[0].inputs
    if made_up := [name for name in inputs.generated if np.size(inputs.values[name])]:
        yield f"real inputs (-i) would be safer than the generated {', '.join(made_up[:3])}"
    yield from inputs.notes  # Those of the other samples are alike.
    if survey.failure:
        yield f"as converted, it does not even run: {survey.failure}"
    if survey.before.lost:
        yield f"as converted, {survey.before.lost}"
    if not survey.sites.all:
        yield "the model is nowhere less precise than the original; is it the converted one?"
    elif search.floor is not None and search.floor > goal.error:
        yield f"with all restored but the types of its outputs, the error is {search.floor:.3g}"
    elif len(search.choice) == len(survey.sites.all):
        yield "everything had to be restored"
    if any(group.reason == REFUSED for group in search.groups):
        yield "if it is to run elsewhere, --provider or --no-runtime may restore less"
    if isinstance(floor := checks.runtime_floor, float):
        advice = "; try bisect on the original" if floor > _MORE_THAN_ROUNDING else ""
        yield f"onnxruntime is {floor:.3g} off even with all restored{advice}"
    if not all(is_finite(sample.expected[goal.output]) for sample in survey.tuning):
        yield f"the original's {goal.output} holds NaN or Inf; try scan on it"
    if survey.taken_back:
        yield (
            f"a first search missed the goal on samples that it had not seen, so it was given "
            f"{survey.taken_back} of them; other inputs may miss it too, so give more samples"
        )
    if checks.after and goal.metric == "l2" and checks.after.elsewhere > goal.error:
        yield f"another output has an error of {checks.after.elsewhere:.3g}; see --output"
    if len(survey.run.now.edits):
        yield "the edits do not apply here"


def _tradeoffs(survey: Survey, search: SiteSearch) -> Iterator[Tradeoff]:
    sites, trials = survey.sites, search.trials
    points = [(0, survey.before.error, Blend(sites, frozenset()).weight_bytes)]
    for choice, groups in search.candidates.items():
        restored = len(list(describe_choice(sites, choice, groups)))
        points.append((restored, trials.tried[choice].error, trials.weight_bytes[choice]))
    least = None
    for restored, error, size in sorted(points):
        if least is None or error < least:
            least = error
            yield Tradeoff(weight_bytes=size, restored=restored, error=error)
