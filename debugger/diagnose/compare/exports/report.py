"""Compares two models that share no names, and words the result as any comparison's."""

from collections.abc import Iterator
from dataclasses import replace

from .....engine.execution.machine import Machine
from .....engine.ir.graph import Node
from .....engine.values import Value, describe
from ....history.timeline import Reporter, Timeline, share_done
from ....lookup.names import listed
from ....results.common import callers_of
from ....results.comparison import Compared, ComparedRow, SideFailure
from ....tensors.tolerance import Tolerance
from ..sides import Other
from .blame import Blame, Search, ancestry
from .matching import Matching, Pair


def compare_by_value(timeline: Timeline, other: Other, tolerance: Tolerance) -> Compared:
    """The rows are in execution order."""
    now = timeline.now
    ours = Machine(now.dispatcher, other.our_inputs or now.inputs, now.seed, now.edits)
    progress = Reporter(timeline, "comparing", lambda _: share_done(ours))
    theirs = Machine(other.dispatcher, other.inputs, ours.seed)
    matching = Matching(ours, theirs, tolerance, timeline.checkpoints.budget, progress)
    matching.run()
    twins = _twin_outputs(matching, tolerance)
    wrong = _judge_outputs(matching, twins, tolerance)
    search = Search(matching, wrong, tolerance, Reporter(timeline, "looking for the cause"))
    blame = search.run() if wrong else None

    rows = {name: _row(pair) for name, pair in matching.pairs.items()}
    first = next((rows[name] for name in wrong if name in rows), None)
    if blame:
        first = _blamed_row(blame, tolerance)
        rows[first.tensor] = first
    elif first:
        first = rows[first.tensor] = _with_regions(first, matching, wrong[first.tensor])
    weights = _differing_weights(blame, matching) if blame else ()
    examples = [f"both ran on the example inputs of {other.name}"] if other.our_inputs else []
    sides = ("ours", ours, matching.our_error), ("other", theirs, matching.their_error)
    return Compared(
        other=other.name,
        sort="total",
        matched=len(rows),
        past_tolerance=sum(row.past_tolerance for row in rows.values()),
        first=first,
        weights=weights,
        rows=tuple(rows.values()),
        outputs=tuple(rows[name] for name in twins if name in rows),
        namesakes=(),
        failures=tuple(
            SideFailure(e.node.name, e.node.index, e.node.op, callers_of(machine), e.reason, side)
            for side, machine, e in sides
            if e
        ),
        causes=tuple(_causes(blame, weights, other.name)) if first else (),
        notes=(_coverage(matching, other.name), *examples),
        unmatched=tuple(name for name in other.offered if name not in twins.values()),
    )


def _twin_outputs(matching: Matching, tolerance: Tolerance) -> dict[str, str]:
    """Their output for each of ours: by position, unless values or shapes say otherwise."""
    names, their_names = (side.model.graph.outputs for side in (matching.ours, matching.theirs))
    if matching.their_error or matching.our_error:
        return {} if matching.their_error else dict(zip(names, their_names))
    ours, free = matching.shadow.outputs(), matching.theirs.outputs()
    twins = {}
    for name, value in ours.items():
        if twin := next((key for key in free if not tolerance.judge(value, free[key])[1]), None):
            twins[name] = twin
            del free[twin]
    rest = [name for name in ours if name not in twins]
    is_one_to_one = len(rest) == len(free)
    for name in rest:
        alike = [key for key in free if is_one_to_one or _shape(free[key]) == _shape(ours[name])]
        if twin := next(iter(alike or free), None):
            twins[name] = twin
            del free[twin]
    return {name: twins[name] for name in names if name in twins}


def _shape(value: Value) -> object:
    return getattr(value, "shape", None)


def _judge_outputs(
    matching: Matching, twins: dict[str, str], tolerance: Tolerance
) -> dict[str, str]:
    """Gives each output its pair, and returns those that are wrong or not reached."""
    if matching.our_error:
        return twins
    graph, twin_graph = matching.ours.model.graph, matching.theirs.model.graph
    wrong = {}
    for name, twin in twins.items():
        theirs = matching.theirs.read(twin, 0)
        created, is_past = tolerance.judge(matching.shadow.read(name, 0), theirs)
        # It may have matched while its node's operands, which excuse a cancellation, were at hand.
        is_past &= not (name in matching.matched and twin in matching.their_matched)
        total, has_drifted = tolerance.judge(matching.ours.read(name, 0), theirs, inherited=True)
        node, twin_node = (
            g.producers.get(n, [None])[0] for g, n in ((graph, name), (twin_graph, twin))
        )
        pair = Pair(name, node, twin_node, total, created.relative_l2, is_past or has_drifted)
        matching.pairs[name] = pair
        if pair.is_past:
            wrong[name] = twin
    return wrong


def _row(pair: Pair) -> ComparedRow:
    node, total = pair.node, pair.total
    origins = [known.origin for known in (pair.twin, node) if known]
    return ComparedRow(
        tensor=pair.name,
        node=node and node.name,
        index=node and node.index,
        op=node and node.op,
        frames=(),
        total=total.relative_l2,
        created=pair.created,
        impact=None,
        max_abs=total.max_abs,
        cosine=total.cosine,
        past_tolerance=pair.is_past,
        passes=1,
        mismatch=total.misfit,
        module=next((origin.module for origin in origins if origin.module), ""),
        source=next((origin.source for origin in origins if origin.source), None),
        region=(node.label,) if node else (),
        other_ops=(pair.twin.qualified_op,) if pair.twin else (),
    )


def _blamed_row(blame: Blame, tolerance: Tolerance) -> ComparedRow:
    apart, _ = tolerance.judge(blame.value, blame.twin.value)
    row = _row(Pair(blame.name, blame.node, blame.twin.node, apart, apart.relative_l2, True))
    return _spanning(row, blame.region, blame.their_region)


def _with_regions(row: ComparedRow, matching: Matching, twin: str) -> ComparedRow:
    matched = matching.pairs.keys() - {row.tensor}
    ours = ancestry(matching.ours.model.graph, [row.tensor], matched)
    theirs = ancestry(matching.theirs.model.graph, [twin], matching.their_matched)
    return _spanning(row, ours, theirs)


def _spanning(row: ComparedRow, ours: list[Node], theirs: list[Node]) -> ComparedRow:
    ops = tuple(node.qualified_op for node in theirs)
    return replace(row, region=tuple(node.label for node in ours), other_ops=ops)


def _differing_weights(blame: Blame, matching: Matching) -> tuple[str, ...]:
    ours, theirs = (side.model.graph.constants for side in (matching.ours, matching.theirs))
    used = dict.fromkeys(name for node in blame.their_region for name in node.reads)
    shared = [name for name in used if name in ours and name in theirs]
    alike = [name for name in shared if _shape(ours[name]) == _shape(theirs[name])]
    return tuple(name for name in alike if Tolerance().judge(ours[name], theirs[name])[1])


def _causes(blame: Blame | None, weights: tuple[str, ...], other: str) -> Iterator[str]:
    if blame is None:
        yield "no single op could be shown to cause it"
        return
    twin = blame.twin.node
    if not blame.region:
        yield f"{other} runs {twin.qualified_op} on {blame.name}, and this model does not"
        yield "tracing may have lost a branch"
        return
    ops = list(dict.fromkeys(node.op for node in blame.region))
    yield f"{listed(ops)} should give {twin.qualified_op}"
    if blame.value is not None and _shape(blame.value) != blame.twin.value.shape:
        yield f"it is {describe(blame.value)}, not {describe(blame.twin.value)}"
    if blame.value is None or _shape(blame.value) != blame.twin.value.shape:
        yield "a size may have been baked in"
    if weights:
        yield f"the weights differ: {listed(weights)}"


def _paired(matching: Matching) -> tuple[int, int]:
    nodes = [node for node in matching.theirs.model.graph.nodes if not node.is_constant]
    return sum(not matching.their_matched.isdisjoint(node.outputs) for node in nodes), len(nodes)


def _coverage(matching: Matching, other: str) -> str:
    paired, total = _paired(matching)
    return f"{paired:,} of the {total:,} ops of {other} have a tensor of equal value here"
