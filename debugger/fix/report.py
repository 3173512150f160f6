"""Puts what the searches and the checks found into a result."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...engine.formats.onnx.restoring import exclusions
from ...engine.formats.onnx.restoring.blending import Blend
from ...engine.formats.onnx.restoring.sites import SMALL_WEIGHT, Sites
from ..results.comparison import ComparedSamples
from ..results.fixing import Fixed, Restored, Tradeoff
from .candidates import Candidate
from .choosing import Chooser
from .judging import describe_goal, judge, notes_on, summarise
from .reasons import describe_choice, describe_plan
from .samples import BoundSample
from .survey import Survey
from .trials import Choice, Score


def report(chooser: Chooser, best: Candidate, files: Sequence[Path], *, is_default: bool) -> Fixed:
    survey, design = chooser.survey, best.design
    sites, goal = survey.sites, survey.goal
    choice = design if isinstance(design, frozenset) else frozenset()
    blocked = exclusions.node_block_list(sites, choice)
    excluded = exclusions.nodes_to_exclude(sites, choice)
    here, there = (_worst(side, survey.tuning) for side in (best.here, best.there))
    held_back = _worst(best.scores(survey.held_back), survey.held_back)
    after = here or there or best.estimate
    places = "on the samples", "on onnxruntime", "on the samples held back"
    judgement = judge(chooser, best, dict(zip(places, (after, there, held_back))))
    before = Blend(sites, frozenset()).weight_bytes
    original = sum(map(sites.original.weight_bytes, sites.original.fixed))
    converted = chooser.as_converted
    overhead = best.size - best.weight_bytes / survey.original_bytes  # Of the graph.
    converted_size = converted.size or before / survey.original_bytes + overhead
    converted_error = max(survey.before.error, converted.error(survey.samples))
    trade = chooser.trade and _tradeoff(survey, chooser.trade, survey.samples)
    return Fixed(
        reached=all(finding.kind not in ("diverge", "condition") for finding in judgement.findings),
        target=goal.error,
        metric=goal.metric,
        goal=describe_goal(goal, is_default),
        output=goal.output,
        error_before=survey.before.error,
        error_after=after.error,
        runtime_error=there and there.error,
        held_back_error=held_back and held_back.error,
        samples=_samples(survey, best),
        searched=len(survey.tuning),
        held_back=len(survey.held_back),
        size=best.size,
        time=best.time,
        summary=summarise(chooser, best, trade),
        converted=Tradeoff(before, 0, converted_error, converted_size, converted.time),
        trade=trade,
        restored=_restored(survey, best),
        node_block_list=tuple(filter(None, blocked)),
        nodes_to_exclude=tuple(filter(None, excluded)),
        file=str(files[0]),
        files=tuple(map(str, files)),
        bytes_before=before,
        bytes_after=best.weight_bytes,
        bytes_original=original,
        tradeoffs=_unbeaten(list(_tradeoffs(chooser, before, overhead))),
        problems=tuple(f"{flaw.node or 'the file'}: {flaw.message}" for flaw in best.problems),
        trials=chooser.trials + len(chooser.plans),
        interrupted=chooser.was_interrupted,
        notes=tuple(notes_on(chooser, best, before > 1.5 * original + SMALL_WEIGHT)),
        pipeline_notes=tuple(_pipeline_notes(sites, choice, blocked, excluded)),
        judgement=judgement,
    )


def _pipeline_notes(
    sites: Sites, choice: Choice, blocked: list[str], excluded: list[str]
) -> Iterator[str]:
    if blocked:
        yield (
            "no Cast may stay between the nodes of node_block_list, so after onnxruntime's "
            "converter, call OnnxModel(model).remove_cascaded_cast_nodes()"
        )
        if not all(exclusions.can_be_blocked(sites, site) for site in choice):
            yield "converters mishandle blocked nodes in bodies or on sequences, as these are"
    if any(exclusions.may_be_requantised(sites, site) for site in choice):
        yield (
            "run a model made with nodes_to_exclude with disabled_optimizers="
            "['WeightBiasQuantization'], or onnxruntime may quantise those weights at load"
        )
    if nameless := (blocked + excluded).count(""):
        yield f"{nameless} of the nodes have no name, so no list can hold them"


def _worst(scores: Mapping[BoundSample, Score], samples: Sequence[BoundSample]) -> Score | None:
    is_known = samples and all(sample in scores for sample in samples)
    return Score.worst([scores[sample] for sample in samples]) if is_known else None


def _restored(survey: Survey, candidate: Candidate) -> tuple[Restored, ...]:
    if isinstance(candidate.design, frozenset):
        return tuple(describe_choice(survey.sites, candidate.design, candidate.groups))
    return tuple(describe_plan(candidate.design, survey.spreads))


def _samples(survey: Survey, best: Candidate) -> ComparedSamples | None:
    errors = {sample: score.error for sample, score in best.scores(survey.samples).items()}
    if not errors:
        return None
    same, rows = map(sum, zip(*(one.same_class for one in (best.there or best.here).values())))
    return ComparedSamples(
        count=len(errors),
        median=statistics.median(errors.values()),
        worst=max(errors.values()),
        worst_input=max(errors, key=errors.__getitem__).name,
        agreement=same / rows if rows else None,
        goal=survey.goal.error,
        past_goal=sum(error > survey.goal.error for error in errors.values()),
    )


def _tradeoff(survey: Survey, one: Candidate, samples: Sequence[BoundSample]) -> Tradeoff:
    count = len(_restored(survey, one))
    return Tradeoff(one.weight_bytes, count, one.error(samples), one.size, one.time)


def _tradeoffs(chooser: Chooser, before: int, overhead: float) -> Iterator[Tradeoff]:
    survey, search = chooser.survey, chooser.search
    yield from (_tradeoff(survey, plan, survey.tuning) for plan in chooser.plans)
    points = [(before, 0, survey.before.error)]
    for choice, groups in search.candidates.items() if search else ():
        assert search is not None
        restored = len(list(describe_choice(survey.sites, choice, groups)))
        trials = search.trials
        points.append((trials.weight_bytes[choice], restored, trials.tried[choice].error))
    for point in points:
        yield Tradeoff(*point, size=point[0] / survey.original_bytes + overhead, time=None)


def _unbeaten(points: list[Tradeoff]) -> tuple[Tradeoff, ...]:
    kept: list[Tradeoff] = []
    for point in sorted(points, key=lambda one: (one.weight_bytes, one.restored, one.error)):
        time = point.time or math.inf
        if not any(one.error <= point.error and (one.time or math.inf) <= time for one in kept):
            kept.append(point)
    return tuple(kept)
