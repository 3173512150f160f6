"""Builds the result of a comparison from what was measured, whatever the other side is."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf
from operator import attrgetter

import numpy as np

from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer
from ....engine.pairing.ports import handed_over
from ....engine.values import Value, is_numeric
from ...lookup.names import listed
from ...results.common import callers_of
from ...results.comparison import Compared, ComparedRow, SideFailure
from ...results.judgement import Finding, Judgement
from ...tensors.channels import lost_channels
from ...tensors.metrics import output_error
from ...tensors.tolerance import Tolerance
from .causes import differing_weights
from .faults import list_faults
from .float_ops import choose_float_ops
from .impacts import Goal, add_impacts
from .judging import judge
from .lockstep import Lockstep
from .measured import Cause, Measured
from .outcomes import Outcome
from .output_pairs import twins_of
from .quantised.numbers import InNumbers, unrounded
from .request import Request
from .sides import Other

_CONFIRMED = 10
_MOST_REASONS = 3
_HARM = 0.01  # An impact that is more than rounding to 16 bits has.
_WIDER_ELSEWHERE = "whatever wrote the file may have computed it in float32, which can hide that"


def build_report(
    done: Lockstep,
    other: Other,
    request: Request,
    mask: Value,
    namesakes: Sequence[str],
    progress: Observer,
    accepts: bool,
) -> Compared:
    """With `accepts`, the outputs are good enough, so no difference inside counts."""
    measured, selection = done.measured, Tolerance(mask=mask).mask
    outputs = [name for name in dict.fromkeys(done.root.graph.outputs) if ((), name) in measured]
    output = request.output or next(iter((*outputs, *done.root.graph.outputs)), "")

    known = [name for name in outputs if done.their_value(name) is not None]
    judged = (
        (x, lost_channels(x, done.ours.read(x, 0), done.their_value(x), mask))
        for x in known
        if x not in done.ours.model.gradients
    )
    lost = {name: channels for name, channels in judged if channels}

    def goal_on(name: str, metric: str) -> Goal:
        theirs = name if other.is_file else done.their_name(name)
        return Goal(theirs, metric, selection, max(request.top or 0, _CONFIRMED), name in lost)

    if request.sort == "impact":
        start, goal = (
            (done.ours if other.is_file else done.theirs),
            goal_on(output, request.measure),
        )
        add_impacts(measured.values(), unrounded(start), goal, progress, is_file=other.is_file)
    kept = None
    if request.sort == "impact" and output in known and _only_ours_is_quantised(done):
        kept = choose_float_ops(done, output, goal_on(output, request.measure), request, progress)
    is_wrong = not accepts and _is_wrong(done, outputs)
    goals = {name: goal_on(name, "l2") for name in known if request.output in (None, name)}
    faults, unexplained = list_faults(done, goals, other.is_file, progress)
    rows = {key: _row(tensor, other) for key, tensor in measured.items()}
    past = (tensor for tensor in measured.values() if tensor.is_past and is_wrong)
    first = min(past, key=lambda tensor: tensor.clock, default=None)
    first_row = first and rows[first.key]
    if first and (cause := next(iter(first.causes), None)):
        first_row = _row(cause.culprit or first, other, cause)
        rows[(cause.culprit or first).key] = first_row
    ranked = _ranked(list(rows.values()), request.sort)
    sides = zip(("ours", "other"), (done.ours, done.theirs), done.errors)
    unchecked, error = _unchecked(done, other), None
    if output in known:
        error = output_error(
            done.ours.read(output, 0), done.their_value(output), request.measure, mask
        )
    report = Compared(
        other=other.name,
        sort=request.sort,
        matched=len(rows),
        unmatched=_unmatched(done, other),
        unchecked=tuple(unchecked),
        past_tolerance=sum(row.past_tolerance for row in rows.values()) * is_wrong,
        first=first_row,
        weights=_weights(first, done.is_by_value) if first else (),
        rows=tuple((_by_module(ranked) if request.by == "module" else ranked)[: request.top]),
        outputs=tuple(rows[(), name] for name in outputs),
        namesakes=tuple(namesakes),
        failures=tuple(_failure(side, run, error) for side, run, error in sides if error),
        causes=tuple(dict.fromkeys(_causes(first, done))) if first else (),
        notes=tuple(_notes(done, other, request.sort, namesakes)),
        output=output,
        metric=request.measure,
        error=error,
        by=request.by,
        top=request.top,
        faults=tuple(faults),
        unexplained=unexplained,
        lost_channels=tuple(channels.message for channels in lost.values()),
        keep_in_float=kept,
        judgement=Judgement(),
    )
    gaps = list(_gaps(done, other, unchecked))
    verdict = Judgement(tuple(_cut_gradients(done, other))) + judge(report, gaps, is_wrong=is_wrong)
    return replace(report, judgement=verdict)


def report_on_outputs(other: str, request: Request, outcome: Outcome) -> Compared:
    """For outputs that agree, where nobody has asked for more."""
    gaps = (_lone(outcome.unpaired, other),) if outcome.unpaired else ()
    verdict = Judgement(checked=(f"the outputs against {other}",), not_checked=gaps)
    facts = {"output": outcome.output, "metric": request.measure, "error": outcome.error}
    return Compared(other, request.sort, **facts, same_class=outcome.same_class, judgement=verdict)


def _only_ours_is_quantised(done: Lockstep) -> bool:
    return isinstance(done.ours.model, InNumbers) and not isinstance(done.theirs.model, InNumbers)


def _cut_gradients(done: Lockstep, other: Other) -> Iterator[Finding]:
    """A weight that both sides have, and that learns on only one."""
    models = done.ours.model, other.dispatcher.model
    if any(done.errors) or not all(model.gradients for model in models):
        return
    for (has, lacks), sides in (models, ("here", "there")), (models[::-1], ("there", "here")):
        learning = set(lacks.gradients.values())
        twins = (list(twins_of(name, has, lacks)) for name in has.gradients.values())
        names = [found[0][0] for found in twins if found and learning.isdisjoint(dict(found))]
        if names := [name for name in names if name in lacks.graph.constants]:
            message = f"{listed(names)} gets a gradient {sides[0]}, and none {sides[1]}"
            cure = "look for a detach(), a no_grad() or a requires_grad=False on one side"
            yield Finding("gradient", "A gradient is missing on one side", message, cure=cure)


def _is_wrong(done: Lockstep, outputs: Sequence[str]) -> bool:
    """Two models that are written differently may differ inside, so long as the outputs agree."""
    tensors = done.measured.values()
    if not done.is_by_value or any(done.errors):
        return any(tensor.is_past for tensor in tensors)
    rows = [done.measured[(), name] for name in outputs]
    if any(tensor.is_created_past for tensor in tensors):
        for row in rows:  # With a fault before it, its error is not that of rounding.
            values = done.ours.read(row.name, 0), done.their_value(row.name)
            row.is_past |= done.tolerance.judge(*values)[1]
    return any(row.is_past for row in rows)


def _by_module(rows: Sequence[ComparedRow]) -> list[ComparedRow]:
    """Each module's first row stands for it."""
    modules: dict[str, list[ComparedRow]] = defaultdict(list)
    for row in rows:
        modules[row.module].append(row)
    return [replace(members[0], folded=len(members)) for members in modules.values()]


def _unmatched(done: Lockstep, other: Other) -> tuple[str, ...]:
    """What was offered and has no tensor here. One that a failure kept us from is not among it."""
    if any(done.errors) and not other.is_file:
        return ()
    compared = [name for callers, name in done.measured if not callers]
    names = (*map(done.their_name, compared), *done.root.names.values())
    matched = {key for name in names for key in other.keys_for(name)}
    if any(done.errors):
        matched.update(done.root.graph.outputs)
    return tuple(key for key in dict.fromkeys(other.offered) if key not in matched)


def _row(measured: Measured, other: Other, cause: Cause | None = None) -> ComparedRow:
    total, key = measured.total, other.keys_for(measured.name)[0]
    pair, maker = measured.pairs[-1], measured.node
    node = measured.blamed or (cause and cause.difference.node) or maker
    region, theirs = pair.region(maker) if maker else [], pair.their_region(measured.name)
    if cause and cause.region is not None and cause.their_region is not None:
        region, theirs = cause.region, cause.their_region
    if (trip := pair.round_trips.get(measured.name)) and measured.quantiser:
        region = [*dict.fromkeys([*region, trip.quantise, trip.dequantise])]
    # A converter's own nodes have no origin, but those that they stand among or replace do.
    near = [node, maker, *region[::-1], cause and cause.difference.their_node, *theirs[::-1]]
    origins = sorted((x.origin for x in near if x), key=lambda origin: not origin.stack)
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


def _ranked(rows: Sequence[ComparedRow], sort: str) -> list[ComparedRow]:
    """By impact, an overflow that is only in store comes after those that harm this run."""
    if sort != "impact":
        return sorted(rows, key=attrgetter(sort), reverse=True)
    harms = (row.impact or 0 for row in rows if row.created == row.total == inf)
    least_harm = min((harm for harm in harms if harm > _HARM), default=inf)

    def rank(row: ComparedRow) -> tuple[float, float]:
        if row.impact == row.created == inf and row.total < inf:
            return least_harm, -1
        return -1 if row.impact is None else row.impact, row.created

    return sorted(rows, key=rank, reverse=True)


def _failure(side: str, machine: Machine, error: NodeError) -> SideFailure:
    node = error.node
    return SideFailure(node.name, node.index, node.op, callers_of(machine), error.reason, side)


def _weights(first: Measured, is_by_value: bool) -> tuple[str, ...]:
    if is_by_value or not first.is_created_past:
        return tuple(filter(None, (cause.difference.weight for cause in first.causes)))
    return tuple(differing_weights(first))


def _causes(first: Measured, done: Lockstep) -> Iterator[str]:
    yield from (cause.difference.text for cause in first.causes)
    earlier = [tensor for tensor in done.measured.values() if tensor.clock < first.clock]
    source = max(earlier, key=lambda tensor: tensor.created, default=None)
    if not first.is_created_past and source and source.created and source.node:
        yield f"this node only passes on earlier errors, of which {source.node.label} adds the most"


def _notes(done: Lockstep, other: Other, sort: str, namesakes: Sequence[str]) -> Iterator[str]:
    measured = done.measured.values()
    if done.is_by_value:
        nodes = [node for node in done.root.twin.nodes if not node.is_constant]
        paired = sum(any(map(done.root.our_names, node.outputs)) for node in nodes)
        yield f"paired by their values: {paired:,} of the {len(nodes):,} ops of {other.name}"
    caveat = other.engine.float16_caveat if other.engine else other.is_file and _WIDER_ELSEWHERE
    if done.overflow and caveat:
        yield f"{done.overflow.label} overflows float16; {caveat}"
    if in_store := [x.name for x in measured if x.created == inf and x.total.relative_l2 < inf]:
        yield f"finite in this run, but not once the faults before are mended: {listed(in_store)}"
    if sort == "impact" and done.unrounded and not _only_ours_is_quantised(done):
        yield "for the ops to keep in float, put the quantised model first and a float one second"
    yield from _moved_channels(done, other)
    if namesakes:
        yield f"left out, as the name means something else there: {listed(namesakes)}"
    if done.ours.edits_met:
        yield "the edits apply to this side only"
    if other.is_file:
        drawn = [node for node in done.ours.model.nodes if node.traits.random]
        if unknown := [node.label for node in drawn if node.outputs[0] not in done.root.names]:
            yield f"the file lacks the random numbers of {listed(unknown)}"
    if masked := sum(tensor.is_masked for tensor in measured):
        yield f"--mask applies to {masked} of the tensors; the rest have other shapes"
    if sort == "impact" and (lacking := sum(tensor.impact is None for tensor in measured)):
        yield f"the impact of {lacking} is unknown: too many, or no run can take their values"


def _moved_channels(done: Lockstep, other: Other) -> Iterator[str]:
    """Of the inputs and outputs that were transposed to be handed over, or to be compared."""
    ours, pair = done.ours, done.root
    handed = handed_over(ours.inputs, ours.model, other.dispatcher.model) if other.inputs else {}
    shapes = {np.shape(value) for value in ours.inputs.values() if is_numeric(value)}
    moved = [name for name, x in handed.items() if is_numeric(x) and x.shape not in shapes]
    layouts = ((done.their_name(name), pair.layout(name)) for name in pair.graph.outputs)
    moved += [name for name, layout in layouts if layout and layout.source != layout.target]
    if moved:
        yield f"the channels are on another axis in {listed(moved)} of {other.name}, and were moved"


def _gaps(done: Lockstep, other: Other, unchecked: dict[str, str]) -> Iterator[str]:
    graph = done.root.graph
    if unchecked and other.engine:
        reasons = [f"; {op}: {reason}" for op, reason in unchecked.items() if reason]
        lead = f"{listed(list(unchecked))} node by node, as {other.engine.name} did not run them"
        yield lead + "".join(reasons[:_MOST_REASONS])
    if any(done.errors):
        yield "what follows the failure"
    elif done.ours.model.gradients and not other.dispatcher.model.gradients and not other.is_file:
        yield f"the gradients, as {other.name} has no backward pass"
    elif lone := [name for name in graph.outputs if ((), name) not in done.measured]:
        yield _lone(lone, other.name)


def _lone(outputs: Sequence[str], other: str) -> str:
    return f"the outputs {listed(outputs)}, as nothing in {other} stands for them"


def _unchecked(done: Lockstep, other: Other) -> dict[str, str]:
    """The ops that graphdbg ran on both sides, each with the engine's reason if it gave one."""
    if other.engine is None or other.is_file:
        return {}
    engine = other.engine.name
    stepping = other.dispatcher if other.dispatcher.backend == engine else done.ours.dispatcher
    reasons: dict[str, str] = {}
    for node in filter(None, (tensor.node for tensor in done.measured.values())):
        definition = stepping.definition(node)
        if not (definition.runs_on.startswith(engine) or node.bodies or node.is_constant):
            reasons.setdefault(node.op, definition.first_refusal)
    return dict(sorted(reasons.items()))
