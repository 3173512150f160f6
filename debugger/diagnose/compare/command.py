"""Checks the request, opens the other side, and runs the comparison that suits the inputs."""

from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from os import PathLike

from ....engine.errors import GraphdbgError, InputError
from ....engine.ir.graph import Model
from ....engine.runtimes import find_engine
from ...history.timeline import Timeline
from ...lookup.expressions.evaluation import evaluate_value
from ...results.comparison import Compared
from ...results.judgement import Judgement
from ...run import Run
from ...tensors.tolerance import Tolerance
from ..fix_advice import fix_command, with_fix
from ..one_text import first_text
from .choosing import is_narrower
from .converted.generated import compare_generated, is_source
from .guessed_ranges import on_generated_inputs
from .judging import judge_miss
from .once import compare_once
from .opponents import SecondModel, TensorFile, is_tensor_file, open_opponent
from .quantised.numbers import InNumbers
from .report import report_on_outputs
from .request import UNCACHED, Request
from .samples import Contest
from .sides import Other
from .sizes import with_other_sizes


def compare(run: Run, against: object, request: Request) -> Compared:
    """`against` is a model, an engine, a file of tensors or "uncached"."""
    is_stepwise = run.target.generation.loop is not None and not is_tensor_file(against)
    request.check((run.model if is_stepwise else run.target.running).graph.outputs)
    with ExitStack() as stack:
        if engine := find_engine(against):
            if engine.child is not getattr(against, "child", None):
                stack.enter_context(closing(engine))
            against = engine.ready_for(run.now.dispatcher)
        is_uncached = str(against).lower() == UNCACHED
        if is_stepwise and not (engine or is_uncached) and is_source(against, run):
            return compare_generated(run, lambda whole: compare(whole, against, request))
        if is_stepwise or is_uncached:
            return run.with_next_commands(_compare_steps(run, against, request))
        side = open_opponent(against, run)
        report = _compare(Contest(run, side, request))
        return run.with_next_commands(_advising_fix(report, run, side.model, against))


def _advising_fix(report: Compared, run: Run, other: Model, against: object) -> Compared:
    """If one side was converted from the other, and `fix` takes the two files."""
    if not (other.files and other.format.runs_on_onnxruntime):
        return report
    is_original = is_narrower(other, run.model)
    if not (is_original or is_narrower(run.model, other)):
        return report
    file = str(against if isinstance(against, str | PathLike) else other.files[0])
    command = fix_command(run, file, is_original=is_original)
    return replace(report, fix_command=command, judgement=with_fix(report.judgement, command))


def _compare_steps(run: Run, against: object, request: Request) -> Compared:
    from .generations import compare_generations

    if request.other_inputs or request.error is not None:
        raise GraphdbgError("--other-input and --error are for one run; leave out --generate")
    mask = request.mask and evaluate_value(run.target.parse(request.mask), run.scope())

    def once(timeline: Timeline, side: object) -> Compared:
        other = side if isinstance(side, Other) else open_opponent(side, run).meet(timeline)
        models = timeline.now.model, other.dispatcher.model
        if not other.engine and all(model.format.conversion(model) for model in models):
            from .converted.command import compare_converted

            return compare_converted(timeline, other, request, mask, run.target.options, False)
        return _advising_fix(compare_once(timeline, other, request, mask), run, models[1], against)

    return compare_generations(run, against, Tolerance(request.rtol, request.atol), once)


def _compare(contest: Contest) -> Compared:
    run, side, request = contest.run, contest.side, contest.request
    sources, is_file = run.target.prepared(request.other_inputs), isinstance(side, TensorFile)
    if not (is_file or request.judges_outputs):
        samples, theirs = run.samples(), run.samples(request.other_inputs, side.model)
        if samples.is_several or theirs.is_several:
            from .data_sets import compare_data_set

            return compare_data_set(contest, samples, theirs)
    timeline, notes = _on_examples(contest)
    accepts, outcome = False, None
    if request.error is not None and is_file:
        raise GraphdbgError("--error needs a model or an engine; give a file --rtol or --atol")
    if request.error is not None or (request.judges_outputs and not is_file):
        outcome = contest.outcome(timeline, sources)
        contest = contest.judged_as(outcome)
        if request.judges_outputs and not outcome.is_off:
            return report_on_outputs(side.name, contest.request, outcome)
        accepts = outcome.goal is not None and not outcome.is_off
    guessed = run.inputs.generated if timeline is side.present else ()
    report, timeline = contest.examine(timeline, sources, guessed, accepts=accepts)
    if guessed and timeline is side.present and isinstance(timeline.now.model, InNumbers):
        report = on_generated_inputs(report)
    same_class = outcome.same_class if outcome else report.same_class
    report = replace(report, notes=(*report.notes, *notes), same_class=same_class)
    if outcome and outcome.goal is not None and outcome.is_off and not report.has_finding:
        verdict = judge_miss(report, outcome.error, outcome.goal)
        report = replace(report, judgement=report.judgement + verdict)
    if is_file and run.samples().is_several:
        gap = f"the samples after the first, as {side.name} holds the results of one"
        report = replace(report, judgement=report.judgement + Judgement(not_checked=(gap,)))
    return report if request.judges_outputs else with_other_sizes(contest, report, timeline)


def _on_examples(contest: Contest) -> tuple[Timeline, list[str]]:
    """Our run, on the other model's example inputs if ours are only guesses; and a word on that."""
    run, side = contest.run, contest.side
    if contest.is_of_conversion and not (run.sources or run.now.edits or run.target.options.prompt):
        source = side.model if side.model.samples else run.model
        if text := first_text(source):
            ours = {**source.samples, **text} if source is run.model else side.by_our_names(text)
            note = "both ran on the first example, without its padding"
            return side.on_inputs([ours], resizes=True), [note]
    if not isinstance(side, SecondModel) or not side.model.samples or contest.has_own_inputs:
        return side.present, []
    examples, ours = side.by_our_names(side.model.samples), side.present.now.inputs
    if run.has_only_guesses and not run.model.samples:
        with suppress(InputError):  # The export may have other sizes than the examples.
            note = f"in place of generated inputs, both ran on the examples of {side.name}"
            return side.on_inputs([examples]), [note]
    is_same = not any(Tolerance().judge(ours.get(name), examples[name])[1] for name in examples)
    note = f"the example inputs of {side.name} are other ones, and both ran on this model's"
    return side.present, [note] * (not is_same and not run.sources)
