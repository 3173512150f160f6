"""Says in words what a scan has found, and which of that counts against the model."""

from collections.abc import Sequence

from ....engine.ir.graph import Model
from ...results.common import Failure
from ...results.judgement import Finding, Judgement, located_at
from ...results.scan import Hazard, Nonfinite, NonfiniteGroup
from ...results.short_names import node_and_op
from ...tensors.nonfinite import SPELLING
from .ways import way_to

_TROUBLES = {
    "near_limit": "Near the limit",
    "epsilon": "An epsilon is lost",
    "wrap": "A cast wraps around",
    "saturation": "Quantisation saturates",
}


def judge_scan(
    model: Model,
    failure: Failure | None,
    groups: Sequence[NonfiniteGroup],
    warnings: Sequence[Hazard],
    fail_on: str,
    untried: int,
) -> Judgement:
    findings = [_of_failure(model, failure)] if failure else []
    notes = []
    for group in sorted(groups, key=lambda group: not group.first.reaches_output):
        if not group.first.harmless:
            counts = group.harmful or fail_on == "any"
            (findings if counts else notes).append(_of_group(group))
    alike: dict[tuple[str, str], list[Hazard]] = {}
    for warning in warnings:
        alike.setdefault((warning.kind, warning.op), []).append(warning)
    notes += [_of_warnings(model, some) for some in alike.values()]
    gaps = [f"the nodes after {failure.node}, where the run fails"] if failure else []
    if untried:
        gaps.append(
            f"whether {untried:,} of the findings each do harm, as that takes a run for each; "
            "they count as harmful"
        )
    checked = "each node's result for NaN and Inf, on these inputs"
    return Judgement(tuple(findings), tuple(notes), (checked,), tuple(gaps))


def _of_failure(model: Model, failure: Failure) -> Finding:
    return Finding(
        "error",
        f"The run fails at {node_and_op(failure.node, failure.op)}",
        failure.message,
        **located_at(model.nodes[failure.index]),
        frames=failure.frames,
        commands=("continue",),
    )


def _of_group(group: NonfiniteGroup) -> Finding:
    first, kind, is_one = group.first, SPELLING[group.kind], group.count == 1
    verb = "hold" if first.constant else "create"
    if first.index is None:
        subject = f"The {first.op} {first.node}" if is_one else f"{group.count} {first.op}s"
    else:
        subject = node_and_op(first.node, first.op) if is_one else f"{group.count} {group.op} nodes"
        subject += f" in {group.module}" if group.module and not is_one else ""
    effect = ", which changes the outputs" if group.harmful else ""
    where = f" in {first.variable}" if first.variable else ""
    made = f"{first.node} {verb}s {first.count:,} {kind}{where}{first.text and f': {first.text}'}"
    return Finding(
        "nonfinite",
        f"{subject} {verb}{'s' * is_one} {kind}{effect}",
        f"{made}. {_fate(first)}",
        first.node,
        first.index,
        first.op,
        first.frames,
        first.module,
        first.source,
        variable=first.variable,
        commands=(*way_to(first), "scan"),
    )


def _fate(found: Nonfinite) -> str:
    if found.becomes_nan_at:
        ending = ", which reaches an output" * found.reaches_output
        return f"It becomes NaN at {found.becomes_nan_at}{ending}"
    if found.reaches_output:
        return "It reaches an output"
    absorbed = "It reaches no output"
    absorbed = f"It turns finite again at {found.absorbed_by}" if found.absorbed_by else absorbed
    return absorbed + ", so the outputs look finite, but are wrong" * found.harmful


def _of_warnings(model: Model, warnings: list[Hazard]) -> Finding:
    first = warnings[0]
    others = f" and {len(warnings) - 1} more" * (len(warnings) > 1)
    return Finding(
        "nonfinite",
        f"{_TROUBLES[first.kind]}: {node_and_op(first.node, first.op)}{others}",
        first.text,
        **located_at(model.nodes[first.index]),
        frames=first.frames,
        commands=(f"until @{first.index}",),
    )
