"""Gives one verdict over many samples, by their outputs, and then looks into the worst."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat, zip_longest

from ....engine.errors import InputError
from ....engine.inputs.samples import Sample, Samples
from ...lookup.names import listed
from ...results.comparison import Compared, ComparedSamples
from ...results.judgement import Finding, Judgement
from .outcomes import Outcome
from .samples import Contest


def compare_data_set(contest: Contest, samples: Samples, theirs: Samples) -> Compared:
    run, side, outcomes, unreadable, worst = contest.run, contest.side, [], [], None
    for done, (sample, own) in enumerate(_side_by_side(samples, theirs)):
        run.timeline.progress(f"sample {done + 1:,}", done / (samples.count or done + 2))
        try:
            outcome = contest.outcome(side.on_inputs(sample.sources), own.sources)
        except InputError as error:
            unreadable.append((sample.name, error))
            continue
        outcomes.append(outcome)
        if worst is None or _gravity(outcome) > _gravity(worst[0]):
            worst = outcome, sample, own
    if worst is None:
        raise unreadable[0][1]
    outcome, sample, own = worst
    contest = contest.judged_as(outcome)
    accepts = outcome.goal is not None and not outcome.is_off
    report, _ = contest.examine(side.on_inputs(sample.sources), own.sources, accepts=accepts)
    summary = _summary(outcomes, outcome, sample.name)
    verdict = _of_all(summary, outcome, report) + report.judgement
    gaps = [f"{listed([name for name, _ in unreadable])}: {error}" for _, error in unreadable[:1]]
    if left_out := [file.name for file in samples.left_out]:
        gaps.append(f"{listed(left_out)}, as they hold no inputs of this model")
    report = replace(report, samples=summary, judgement=verdict + Judgement(not_checked=(*gaps,)))
    return run.with_next_commands(report, run.target.arguments(sample.sources))


def _side_by_side(ours: Samples, theirs: Samples) -> Iterator[tuple[Sample, Sample]]:
    if not theirs.is_several:
        yield from zip(ours, repeat(next(iter(theirs))))
        return
    for count, pair in enumerate(zip_longest(ours, theirs)):
        if None in pair:
            raise InputError(f"-i and --other-input pair up, but one has only {count} samples")
        yield pair


def _gravity(outcome: Outcome) -> tuple[bool, float]:
    return outcome.is_off, outcome.error


def _summary(outcomes: Sequence[Outcome], worst: Outcome, name: str) -> ComparedSamples:
    same, rows = map(sum, zip(*(outcome.same_class for outcome in outcomes)))
    return ComparedSamples(
        count=len(outcomes),
        median=statistics.median(outcome.error for outcome in outcomes),
        worst=worst.error,
        worst_input=name,
        agreement=same / rows if rows else None,
        goal=worst.goal,
        past_goal=None if worst.goal is None else sum(outcome.is_off for outcome in outcomes),
        metric=worst.metric or "l2",
    )


def _of_all(summary: ComparedSamples, worst: Outcome, report: Compared) -> Judgement:
    checked = (f"the outputs for {summary.count:,} samples, and the tensors for the worst",)
    if not summary.past_goal:
        return Judgement(checked=checked)
    headline = f"{summary.past_goal:,} of {summary.count:,} samples are off from {report.other}"
    message = (
        f"{worst.output} may be off by {summary.goal:g} ({report.metric}), and is off by "
        f"{summary.worst:.3g} for {summary.worst_input}; the median is {summary.median:.3g}"
    )
    return Judgement((Finding("diverge", headline, message),), checked=checked)
