"""Finds where our run parts from another, and ranks the tensors by their errors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ....engine.errors import GraphdbgError, did_you_mean
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Graph, Model, Node
from ....engine.values import Value, format_shape
from ...history.timeline import Reporter, Timeline
from ...lookup.names import listed
from ...results.common import callers_of
from ...results.comparison import Compared, ComparedRow, SideFailure
from ...tensors.metrics import check_metric, output_error
from ...tensors.tolerance import Tolerance
from ..fixed import weight_named
from .counterparts import find_counterparts
from .expected import holds_tensors, open_expected
from .exports.report import compare_by_value
from .impacts import Goal, add_impacts
from .lockstep import Lockstep
from .measured import Measured
from .namesakes import find_namesakes
from .sides import RUNTIME, Other, open_other

MOST_TELLING = "auto"  # As a sort: by impact, where the two graphs allow it.
SORTS = ("total", "created", "impact")
FOLDS = ("tensor", "module")
_CONFIRMED = 10
_MOST_REASONS = 3
HIDDEN_OVERFLOW = "on a CPU, onnxruntime computes float16 in float32, which can hide that"


def compare(
    timeline: Timeline,
    against: object,
    rtol: float | None,
    atol: float | None,
    sort: str,
    mask: Value,
    *,
    output: str | None = None,
    metric: str = "l2",
    by: str = "tensor",
    top: int | None = None,
    prefers_examples: bool = False,
) -> Compared:
    check_metric(metric)
    if by not in FOLDS:
        raise GraphdbgError(f"cannot fold by {by}, only by {' or '.join(FOLDS)}")
    if top is not None and top < 1:
        raise GraphdbgError(f"--top must be 1 or more, not {top}")
    outputs = timeline.now.model.graph.outputs
    if output is not None and output not in outputs:
        hint = did_you_mean(output, outputs) or f"; the outputs are {listed(outputs)}"
        raise GraphdbgError(f"there is no output {output}{hint}")
    if sort not in (*SORTS, MOST_TELLING):
        raise GraphdbgError(f"cannot sort by {sort}, only by {', '.join(SORTS)}")
    other = _open(against, timeline, prefers_examples)
    shares_names = _share_names(timeline.now.model, other)
    if sort == MOST_TELLING:
        sort = "impact" if shares_names else "created"
    if not shares_names:
        if sort == "impact":
            raise GraphdbgError("impact needs two models with the same graph; sort by created")
        report = compare_by_value(timeline, other, Tolerance(rtol, atol, mask))
        ranked = sorted(report.rows, key=lambda row: getattr(row, sort), reverse=True)
        return _folded(replace(report, sort=sort, rows=tuple(ranked)), by, top)
    renames: dict[Graph, dict[str, str | None]] = defaultdict(dict)

    def run(keeps_faults: bool = sort == "impact") -> Lockstep:
        return Lockstep(timeline, other, Tolerance(rtol, atol, mask), renames, keeps_faults).run()

    done = run()
    if namesakes := find_namesakes(done.measured.values()):
        for graph, name in namesakes:
            renames[graph][name] = None
        done = run()  # They have spoilt the created errors that follow them.
    measured = list(done.measured.values())
    if not measured and not any(done.errors):
        raise GraphdbgError(_nothing_matched(done, other))
    if mask is not None and measured and not any(tensor.is_masked for tensor in measured):
        raise GraphdbgError(f"the mask's shape {format_shape(mask.shape)} fits no matched tensor")
    shared = (name for name in outputs if other.is_file or name in other.offered)
    output = output or next(shared, next(iter(outputs), ""))
    goal = Goal(output, metric, Tolerance(mask=mask).mask, max(top or 0, _CONFIRMED))
    if sort == "impact":
        start = (done.ours if other.is_file else done.theirs).restarted()
        add_impacts(measured, start, goal, Reporter(timeline, "weighing"), is_file=other.is_file)
    if (first := _first(done)) and first.is_created_past and not (other.is_file or first.blamed):
        pairing = first.pairings[-1]
        if counterparts := find_counterparts(pairing, first.name):
            renames[pairing.graph] |= counterparts
            source = _source(first, run(keeps_faults=False))
            done.measured.setdefault(source.key, source)
    report = _report(done, other, sort, sorted(name for _, name in namesakes))
    report = replace(report, output=output, metric=metric, error=_output_error(done, goal))
    return _folded(report, by, top)


def _folded(report: Compared, by: str, top: int | None) -> Compared:
    rows = _by_module(report.rows) if by == "module" else report.rows
    return replace(report, rows=tuple(rows[:top]), by=by, top=top)


def _share_names(model: Model, other: Other) -> bool:
    """An export names its tensors anew, and a PyTorch model numbers them as they come."""
    theirs = other.dispatcher.model
    if other.is_file or not (model.format.is_exported_from or theirs.format.is_exported_from):
        return True
    our_nodes, their_nodes = ([(n.name, n.op) for n in side.nodes] for side in (model, theirs))
    return our_nodes == their_nodes


def _open(against: object, timeline: Timeline, prefers_examples: bool) -> Other:
    if isinstance(against, Other):
        return against
    if isinstance(against, str | PathLike) and str(against).lower() != RUNTIME:
        path = Path(against).expanduser()
        if holds_tensors(path):
            return open_expected(path, timeline.now.restarted(), Reporter(timeline, "matching"))
    return open_other(against, timeline.now, prefers_examples=prefers_examples)


def _first(done: Lockstep) -> Measured | None:
    past = (tensor for tensor in done.measured.values() if tensor.is_past)
    return min(past, key=lambda tensor: tensor.clock, default=None)


def _source(wrong: Measured, finer: Lockstep) -> Measured:
    """Follows an error back through the operands that a run with more matches finds wrong too."""
    callers, _ = wrong.key
    while True:
        names = wrong.node.inputs if wrong.node else ()
        operands = filter(None, (finer.measured.get((callers, name)) for name in names))
        earlier = [tensor for tensor in operands if tensor.is_past and tensor.clock < wrong.clock]
        if not earlier:
            return wrong
        wrong = min(earlier, key=lambda tensor: tensor.clock)


def _nothing_matched(done: Lockstep, other: Other) -> str:
    ours, theirs = listed(done.root.graph.outputs), listed(other.offered)
    return (
        f"no tensor matches by name: this model gives {ours}, "
        f"and {other.name} gives {theirs or 'nothing'}"
    )


def _output_error(done: Lockstep, goal: Goal) -> float | None:
    if any(done.errors) or ((), goal.output) not in done.measured:
        return None
    try:
        ours, theirs = (side.read(goal.output, 0) for side in (done.ours, done.theirs))
    except KeyError:  # There it is not an output, and has been freed.
        return None
    return output_error(ours, theirs, goal.metric, goal.mask)


def _by_module(rows: Sequence[ComparedRow]) -> list[ComparedRow]:
    """Each module's first row stands for it."""
    modules: dict[str, list[ComparedRow]] = defaultdict(list)
    for row in rows:
        modules[row.module].append(row)
    return [replace(members[0], folded=len(members)) for members in modules.values()]


def _report(done: Lockstep, other: Other, sort: str, namesakes: Sequence[str]) -> Compared:
    measured, first = done.measured, _first(done)
    past = sum(tensor.is_past for tensor in measured.values())
    rows = {
        key: _row(tensor, tensor.blamed or tensor.node, other) for key, tensor in measured.items()
    }
    weights = _differing_weights(first) if first else {}
    if first and (user := next(filter(None, weights.values()), None)):
        rows[first.key] = _row(first, user, other)
    sides = zip(("ours", "other"), (done.ours, done.theirs), done.errors)
    outputs = (rows.get(((), name)) for name in dict.fromkeys(done.root.graph.outputs))
    return Compared(
        other=other.name,
        sort=sort,
        matched=len(rows),
        unmatched=_unmatched(done, other),
        unchecked=tuple(_unchecked(done, other)),
        past_tolerance=past,
        first=first and rows[first.key],
        weights=tuple(weights),
        rows=tuple(sorted(rows.values(), key=lambda row: _rank(row, sort), reverse=True)),
        outputs=tuple(filter(None, outputs)),
        namesakes=tuple(namesakes),
        failures=tuple(_failure(side, run, error) for side, run, error in sides if error),
        causes=tuple(_causes(first, done, list(weights))) if first else (),
        notes=tuple(_notes(done, other, sort, namesakes)),
    )


def _unmatched(done: Lockstep, other: Other) -> tuple[str, ...]:
    """What was offered and has no tensor here. One that a failure kept us from is not among it."""
    compared = [name for callers, name in done.measured if not callers]
    matched = {
        key for name in (*compared, *done.root.names.values()) for key in other.keys_for(name)
    }
    if any(done.errors):
        matched.update(done.root.graph.outputs)
    return tuple(key for key in dict.fromkeys(other.offered) if key not in matched)


def _row(measured: Measured, node: Node | None, other: Other) -> ComparedRow:
    total, key = measured.total, other.keys_for(measured.name)[0]
    pairing, maker = measured.pairings[-1], measured.node
    region = pairing.region(maker) if maker else []
    if (trip := pairing.round_trips.get(measured.name)) and measured.quantiser:
        region = [*dict.fromkeys([*region, trip.quantise, trip.dequantise])]
    theirs = pairing.their_region(measured.name)
    # A converter's own nodes have no origin, but those that they stand among or replace do.
    origins = [near.origin for near in (node, maker, *region[::-1], *theirs[::-1]) if near]
    origins.sort(key=lambda origin: not origin.stack)
    return ComparedRow(
        tensor=measured.name,
        key=None if key == measured.name else key,
        node=node and node.name,
        index=node and node.index,
        op=node and node.op,
        frames=measured.frames,
        total=total.relative_l2,
        created=measured.created,
        impact=measured.impact,
        max_abs=total.max_abs,
        cosine=total.cosine,
        past_tolerance=measured.is_past,
        passes=measured.passes,
        mismatch=total.misfit,
        estimated=measured.is_estimated,
        module=next((origin.module for origin in origins if origin.module), ""),
        source=next((origin.source for origin in origins if origin.source), None),
        region=tuple(member.label for member in region),
        other_ops=tuple(member.qualified_op for member in theirs),
        quantiser=measured.quantiser,
    )


def _rank(row: ComparedRow, sort: str) -> tuple[float, ...]:
    if sort == "impact":
        return -1 if row.impact is None else row.impact, row.created
    return (getattr(row, sort),)


def _failure(side: str, machine: Machine, error: NodeError) -> SideFailure:
    node = error.node
    return SideFailure(node.name, node.index, node.op, callers_of(machine), error.reason, side)


def _differing_weights(first: Measured) -> dict[str, Node | None]:
    """Each with its first user in the region; None for one that an enclosing node passes in."""
    if first.node is None or not first.is_created_past:
        return {}
    pairings = first.pairings
    readers = [(node, len(pairings)) for node in pairings[-1].region(first.node)]
    for depth, caller in enumerate(first.frames, 1):
        nodes = pairings[depth - 1].graph.nodes
        readers += [(node, depth) for node in nodes if node.index == caller.index]
    found: dict[str, Node | None] = {}
    for node, depth in readers:
        for name in node.inputs:
            ours = weight_named(name, [level.graph for level in pairings[:depth]])
            theirs = weight_named(name, [level.twin for level in pairings[:depth]])
            if ours is not None and theirs is not None and Tolerance().judge(ours, theirs)[1]:
                found.setdefault(name, node if depth == len(pairings) else None)
    return found


def _causes(first: Measured, done: Lockstep, weights: Sequence[str]) -> Iterator[str]:
    if (theirs := first.pairings[-1].names.get(first.name, first.name)) != first.name:
        yield f"it stands where {theirs} does there"
    if first.total.misfit:
        yield f"it is {first.total.misfit}"
    elif first.total.max_abs == float("inf"):
        yield "one side has a NaN or Inf that the other lacks"
    if len(weights) == 1:
        yield f"the weight {weights[0]} differs"
    elif weights:
        yield f"the weights {listed(weights)} differ"
    earlier = [tensor for tensor in done.measured.values() if tensor.clock < first.clock]
    source = max(earlier, key=lambda tensor: tensor.created, default=None)
    if not first.is_created_past and source and source.created and source.node:
        yield f"the error is inherited; before it, {source.node.label} creates the most"
    elif (
        first.node and not first.blamed and len(region := first.pairings[-1].region(first.node)) > 1
    ):
        yield f"its region is {len(region)} nodes, from {region[0].label}"


def _notes(done: Lockstep, other: Other, sort: str, namesakes: Sequence[str]) -> Iterator[str]:
    measured, model = done.measured.values(), done.ours.model
    if done.overflow and (other.name == RUNTIME or other.is_file):
        yield f"{done.overflow.label} overflows float16; {HIDDEN_OVERFLOW}"
    if namesakes:
        yield f"left out, as the name means something else there: {listed(namesakes)}"
    if done.ours.edits_met:
        yield "the edits apply to this side only"
    if other.is_file:
        drawn = [node for node in model.nodes if node.traits.random]
        if unknown := [node.label for node in drawn if node.outputs[0] not in done.root.names]:
            yield f"the file lacks the random numbers of {listed(unknown)}"
    if unchecked := _unchecked(done, other):
        yield f"not run by onnxruntime, so not checked: {listed(list(unchecked))}"
        yield from [f"{op}: {reason}" for op, reason in unchecked.items() if reason][:_MOST_REASONS]
    if masked := sum(tensor.is_masked for tensor in measured):
        yield f"the mask fits {masked} of the tensors"
    if sort == "impact" and (lacking := sum(tensor.impact is None for tensor in measured)):
        yield f"the impact of {lacking} is unknown: the rest of the run cannot take their values"


def _unchecked(done: Lockstep, other: Other) -> dict[str, str]:
    """The ops that graphdbg ran on both sides, each with onnxruntime's reason if it gave one."""
    if other.dispatcher.model is not done.ours.model:
        return {}
    on_runtime = other.dispatcher if other.name == RUNTIME else done.ours.dispatcher
    reasons: dict[str, str] = {}
    for node in filter(None, (tensor.node for tensor in done.measured.values())):
        definition = on_runtime.definition(node)
        if definition.runs_on != RUNTIME and not (node.bodies or node.is_constant):
            reasons.setdefault(node.op, definition.first_refusal)
    return dict(sorted(reasons.items()))
