"""Finds where our run parts from another, and ranks the tensors by their errors."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from pathlib import Path

from ....engine.errors import GraphdbgError
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Graph, Node
from ....engine.values import Value, format_shape
from ...history.timeline import Reporter, Timeline
from ...lookup.names import listed
from ...results.common import callers_of
from ...results.comparison import Compared, ComparedRow, SideFailure
from .counterparts import find_counterparts
from .expected import holds_tensors, open_expected
from .lockstep import Lockstep, Measured, OnMeasured
from .namesakes import find_namesakes
from .pairing import weight_named
from .sides import RUNTIME, Other, open_other
from .tolerance import Tolerance

SORTS = ("total", "created", "impact")
IMPACT_CANDIDATES = 20
_MOST_REASONS = 3
HIDDEN_OVERFLOW = "on a CPU, onnxruntime computes float16 in float32, which can hide that"


def compare(
    timeline: Timeline,
    against: object,
    rtol: float | None,
    atol: float | None,
    sort: str,
    mask: Value,
) -> Compared:
    if sort not in SORTS:
        raise GraphdbgError(f"cannot sort by {sort}, only by {', '.join(SORTS)}")
    other = _open(against, timeline)
    renames: dict[Graph, dict[str, str | None]] = defaultdict(dict)

    def run(on_measured: OnMeasured | None = None) -> Lockstep:
        return Lockstep(timeline, other, Tolerance(rtol, atol, mask), renames, on_measured).run()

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
    if sort == "impact":
        _add_impacts(measured, run)
    if (first := _first(done)) and first.is_created_past and not other.is_file:
        pairing = first.pairings[-1]
        if counterparts := find_counterparts(pairing, first.name):
            renames[pairing.graph] |= counterparts
            source = _source(first, run())
            done.measured.setdefault(source.key, source)
    return _report(done, other, sort, sorted(name for _, name in namesakes))


def _open(against: object, timeline: Timeline) -> Other:
    if isinstance(against, str | PathLike) and str(against).lower() != RUNTIME:
        path = Path(against).expanduser()
        if holds_tensors(path):
            return open_expected(path, timeline.now.restarted(), Reporter(timeline, "matching"))
    return open_other(against, timeline.now)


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


def _add_impacts(measured: Sequence[Measured], run: Callable[[OnMeasured], Lockstep]) -> None:
    """Each costs a run from its tensor to the end, or two against a file."""
    for tensor in measured:
        tensor.impact = None if tensor.created else 0.0
    ranked = sorted(measured, key=lambda tensor: -tensor.created)[:IMPACT_CANDIDATES]
    candidates = {tensor.key: tensor for tensor in ranked if tensor.created}

    def observe(lockstep: Lockstep, current: Measured, redone: Value, theirs: Value) -> None:
        # In a loop, the pass that creates the most.
        if (wanted := candidates.get(current.key)) and current.created >= wanted.created:
            candidates.pop(current.key).impact = lockstep.impact(current, redone, theirs)

    if candidates:
        run(observe)


def _report(done: Lockstep, other: Other, sort: str, namesakes: Sequence[str]) -> Compared:
    measured, first = done.measured, _first(done)
    past = sum(tensor.is_past for tensor in measured.values())
    rows = {key: _row(tensor, tensor.node, other) for key, tensor in measured.items()}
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
    elif first.node and len(region := first.pairings[-1].region(first.node)) > 1:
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
    if sort == "impact" and any(tensor.impact is None for tensor in measured):
        yield f"impact is measured for the {IMPACT_CANDIDATES} tensors that create the most"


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
