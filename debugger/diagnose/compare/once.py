"""Compares one run of ours with one of the other side's, tensor by tensor."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from ....engine.errors import GraphdbgError, OpError
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Graph
from ....engine.pairing.pairing import Named, Pairing
from ....engine.values import Value, format_shape
from ...history.timeline import Reporter, Timeline
from ...lookup.names import listed
from ...results.comparison import Compared
from ...results.judgement import Finding, Judgement
from ...tensors.metrics import output_error
from ...tensors.tolerance import Tolerance
from ..parts.whole_run import rounded_tensors, run_whole
from .choosing import is_conversion, pair_beforehand
from .lockstep import Lockstep
from .namesakes import find_namesakes
from .quantised.numbers import InNumbers, unrounded, without_rounding
from .report import build_report
from .request import Request
from .sides import Other

_FEWEST_TO_DOUBT = 8
_COMPILED_ERROR = 1e-3  # A compiler sums in another order.


def compare_once(
    timeline: Timeline, other: Other, request: Request, mask: Value, *, accepts: bool = False
) -> Compared:
    """With `accepts`, the outputs are known to be good enough, so no difference inside counts."""
    if other.engine and other.is_file and (request.rtol, request.atol) == (None, None):
        theirs = other.dispatcher.model.graph.constants
        other = replace(other, rounded=rounded_tensors(timeline, theirs))

    def run(
        ours: Timeline, side: Other, pairing: Pairing | None, first: Lockstep | None = None
    ) -> Lockstep:
        tolerance, ranks = Tolerance(request.rtol, request.atol, mask), request.sort == "impact"
        return Lockstep(ours, side, tolerance, pairing, ranks, unrounded=first).run()

    if any(isinstance(side.model, InNumbers) for side in (timeline.now, other.dispatcher)):
        rest = timeline.checkpoints.budget, timeline.progress, timeline.pause
        theirs = replace(other, dispatcher=without_rounding(other.dispatcher))
        first, namesakes = _paired(run, Timeline(unrounded(timeline.now), *rest), theirs)
        done = run(timeline, other, first.pairing, first)
    else:
        done, namesakes = _paired(run, timeline, other)
    measured = done.measured.values()
    if not (measured or any(done.errors) or other.engine):
        raise GraphdbgError(
            f"no tensor matches by name: this model gives {listed(done.root.graph.outputs)}, "
            f"and {other.name} gives {listed(other.offered) or 'nothing'}"
        )
    if mask is not None and measured and not any(tensor.is_masked for tensor in measured):
        raise GraphdbgError(f"the mask's shape {format_shape(mask.shape)} fits no matched tensor")
    names, progress = sorted(name for _, name in namesakes), Reporter(timeline, "weighing")
    report = build_report(done, other, request, mask, names, progress, accepts)
    if other.engine:
        whole, verdict = run_whole(other.engine, timeline, request.rtol, request.atol, mask)
        # Too little precision explains every tensor that is past the tolerance.
        judgement = verdict + report.judgement if whole.settings else report.judgement + verdict
        return replace(report, whole_run=whole, judgement=judgement)
    for name, machine, error in zip(
        ("this model", other.name), (done.ours, done.theirs), done.errors
    ):
        if machine.model.as_shipped and not error and not machine.edits:
            verdict = sum(_as_compiled(name, machine, mask), Judgement())
            report = replace(report, judgement=verdict + report.judgement)
    return report


def _paired(
    run: Callable[[Timeline, Other, Pairing | None], Lockstep], timeline: Timeline, other: Other
) -> tuple[Lockstep, set[tuple[Graph, str]]]:
    """The run under the pairing that holds up, and the names that it had to leave out."""
    done = run(timeline, other, pairing := pair_beforehand(timeline.now.dispatcher, other))
    namesakes = find_namesakes(done.measured.values()) if pairing else set()
    if pairing and _names_mislead(done, other):
        return run(timeline, other, None), set()
    if pairing and namesakes:
        for graph, name in namesakes:
            del pairing.meanings[Named(graph, name)]
        done = run(timeline, other, pairing)  # They have spoilt the created errors after them.
    return done, namesakes


def _names_mislead(done: Lockstep, other: Other) -> bool:
    """Two exports of different code both number their tensors, and so share names by chance."""
    models = done.ours.model, other.dispatcher.model
    if other.is_file or other.engine or done.root.controls or is_conversion(*models):
        return False
    strangers = sum(
        tensor.is_created_past and bool(tensor.total.misfit or tensor.created > 0.5)
        for tensor in done.measured.values()
        if tensor.name not in done.root.graph.outputs
    )
    ops = ([node.op for node in model.nodes] for model in models)
    return strangers >= max(_FEWEST_TO_DOUBT, len(done.measured) / 10) and next(ops) != next(ops)


def _as_compiled(name: str, finished: Machine, mask: Value) -> Iterator[Judgement]:
    """The graph holds the ops as they are written, which is not what torch.compile runs."""
    assert finished.model.as_shipped is not None
    if any(node.traits.random for node in finished.model.nodes):
        yield Judgement(not_checked=(f"{name} as compiled, as that draws other random numbers",))
        return
    headline = f"As compiled, {name} differs from its own code"
    cure = "run it without torch.compile; `bisect --engine compile` finds the stage and the line"
    try:
        shipped = finished.model.as_shipped(finished.inputs)
    except OpError as error:
        yield Judgement(
            (Finding("runtime", headline, f"as compiled, {name} fails: {error}", cure=cure),)
        )
        return
    written = finished.outputs()
    errors = {key: output_error(shipped.get(key), written[key], "l2", mask) for key in written}
    tolerance = Tolerance()
    tolerance.meet(list(written.values()))
    for key in sorted(errors, key=errors.__getitem__)[-1:]:
        if errors[key] > _COMPILED_ERROR and tolerance.judge(shipped.get(key), written[key])[1]:
            message = f"as compiled, {name} gives a {key} that is off by {errors[key]:.2g}"
            message += " from what its code gives; `bisect --engine compile` finds where"
            yield Judgement((Finding("runtime", headline, message, cure=cure),))
    yield Judgement(checked=(f"the outputs of {name} as compiled",))
