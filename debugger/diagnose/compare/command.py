"""Checks the request, opens the other side, and runs the comparison that suits the two."""

from contextlib import ExitStack, closing
from dataclasses import replace

from ....engine.errors import GraphdbgError, did_you_mean
from ....engine.execution.machine import Machine
from ....engine.pairing.pairing import Named, Pairing
from ....engine.runtimes import find_engine
from ....engine.values import Value, format_shape
from ...history.timeline import Reporter, Timeline
from ...lookup.expressions.evaluation import evaluate_value
from ...lookup.names import listed
from ...results.comparison import Compared
from ...run import Run
from ...tensors.metrics import check_metric
from ...tensors.tolerance import Tolerance
from ..parts.whole_run import run_whole
from .choosing import pair_beforehand
from .generations import compare_run
from .lockstep import Lockstep
from .namesakes import find_namesakes
from .report import FOLDS, SORTS, Request, build_report
from .sides import Other, open_other


def compare(run: Run, against: object, request: Request) -> Compared:
    """`against` is a model, an engine, a file of tensors or "uncached"."""
    _check(request, run.target.running.graph.outputs + run.model.graph.outputs)
    mask = request.mask and evaluate_value(run.target.parse(request.mask), run.scope())

    def once(timeline: Timeline, side: object) -> Compared:
        other = open_other(side, timeline, prefers_examples=run.has_only_guesses)
        return _compare_sides(timeline, other, request, mask)

    with ExitStack() as stack:
        if engine := find_engine(against):
            if engine.child is not getattr(against, "child", None):
                stack.enter_context(closing(engine))
            against = engine.ready_for(run.now.dispatcher)
        return run.with_next_commands(compare_run(run, against, request.rtol, request.atol, once))


def _check(request: Request, outputs: tuple[str, ...]) -> None:
    check_metric(request.metric)
    if request.by not in FOLDS:
        raise GraphdbgError(f"cannot fold by {request.by}, only by {' or '.join(FOLDS)}")
    if request.top is not None and request.top < 1:
        raise GraphdbgError(f"--top must be 1 or more, not {request.top}")
    if request.output is not None and request.output not in outputs:
        hint = did_you_mean(request.output, outputs) or f"; the outputs are {listed(outputs)}"
        raise GraphdbgError(f"there is no output {request.output}{hint}")
    if request.sort not in SORTS:
        raise GraphdbgError(f"cannot sort by {request.sort}, only by {', '.join(SORTS)}")


def _compare_sides(timeline: Timeline, other: Other, request: Request, mask: Value) -> Compared:
    if other.our_inputs is not None:
        now = timeline.now
        start = Machine(now.dispatcher, other.our_inputs, now.seed, now.edits)
        timeline = Timeline(start, timeline.checkpoints.budget, timeline.progress, timeline.pause)

    def run(pairing: Pairing | None) -> Lockstep:
        tolerance = Tolerance(request.rtol, request.atol, mask)
        return Lockstep(timeline, other, tolerance, pairing, request.sort == "impact").run()

    done = run(pairing := pair_beforehand(timeline.now.dispatcher, other))
    namesakes = find_namesakes(done.measured.values()) if pairing else set()
    if pairing and namesakes:
        for graph, name in namesakes:
            del pairing.meanings[Named(graph, name)]
        done = run(pairing)  # They have spoilt the created errors that follow them.
    measured = done.measured.values()
    if not (measured or any(done.errors) or other.engine):
        raise GraphdbgError(
            f"no tensor matches by name: this model gives {listed(done.root.graph.outputs)}, "
            f"and {other.name} gives {listed(other.offered) or 'nothing'}"
        )
    if mask is not None and measured and not any(tensor.is_masked for tensor in measured):
        raise GraphdbgError(f"the mask's shape {format_shape(mask.shape)} fits no matched tensor")
    names = sorted(name for _, name in namesakes)
    report = build_report(done, other, request, mask, names, Reporter(timeline, "weighing"))
    if other.engine is None:
        return report
    whole, judgement = run_whole(other.engine, timeline, request.rtol, request.atol, mask)
    return replace(report, whole_run=whole, judgement=report.judgement + judgement)
