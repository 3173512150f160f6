"""Gives the verdict on a comparison: what counts against the model, and what was left out."""

from collections.abc import Sequence
from dataclasses import replace

from ...lookup.names import listed, quoted
from ...results.common import Caller
from ...results.comparison import Compared, Fault, InputDifference, SideFailure
from ...results.judgement import Finding, Judgement
from ...results.short_names import node_and_op
from ...results.tokens import ComparedSteps
from ..fix_advice import WIDEN, with_fix


def judge(report: Compared, gaps: Sequence[str], *, is_wrong: bool) -> Judgement:
    """Unless the comparison `is_wrong`, its faults have not reached the outputs."""
    faults = [(fault, _of_fault(fault, report)) for fault in report.faults]
    counted = [found for fault, found in faults if is_wrong and fault.share != 0]
    counted = counted or [found for _, found in faults if is_wrong]
    notes = tuple(found for _, found in faults if found not in counted)
    if counted and (apart := _apart(report)):
        counted[0] = replace(counted[0], message=f"{counted[0].message}. In all, {apart}")
    elif is_wrong and not counted:
        counted = [_of_drift(report)]
    lost = [Finding("diverge", "A part of an output is lost", x) for x in report.lost_channels]
    findings = [*(_of_failure(failure, report.other) for failure in report.failures), *counted]
    # What destroys a whole output destroys its parts too, and is named first.
    findings = findings + lost if any(not f.is_rounding for f in report.faults) else lost + findings
    if names := [name or '""' for name in report.unmatched]:
        gaps = [f"{listed(names)} of {report.other}, as nothing here stands for it", *gaps]
    checked = f"{report.matched:,} tensors against {report.other}, on these inputs"
    return Judgement(tuple(findings), notes, (checked,) if report.matched else (), tuple(gaps))


def _of_failure(failure: SideFailure, other: str) -> Finding:
    if failure.side != "ours":
        headline = f"{other} fails at {node_and_op(failure.node, failure.op)}"
        return Finding(
            "error", headline, f"{headline}: {failure.message}", failure.node, None, failure.op
        )
    headline = f"The run fails at {node_and_op(failure.node, failure.op)}"
    place = failure.node, failure.index, failure.op, failure.frames
    return Finding("error", headline, failure.message, *place, commands=("continue",))


def _of_fault(fault: Fault, report: Compared) -> Finding:
    place = f"{fault.source} ({fault.op})" if fault.source else node_and_op(fault.node, fault.op)
    message, cure = fault.difference, fault.cure
    if fault.other_op and fault.node and not cure:
        cure = f"make this step and the {fault.other_op} of {report.other} compute the same; "
        cure += "if a converter made one of them, write its line of source another way"
    if fault.other_source:
        message += f"; in {report.other}, that is at {fault.other_source}"
    if fault.share is not None and (len(report.faults) > 1 or fault.share < 0.99):
        message += f"; it makes {_share(fault.share)} of the outputs' error"
    is_in_body = bool(fault.frames) and fault.index is not None
    return Finding(
        fault.kind,
        f"{fault.title} at {place}" if fault.node else f"{fault.title}, against {report.other}",
        message,
        *(fault.node, fault.index, fault.op, fault.frames, fault.module),
        source=fault.source or fault.other_source,
        cure=cure,
        commands=(f"until @{fault.index}" if is_in_body else f"goto {quoted(fault.tensor)}",),
    )


def _share(share: float) -> str:
    if share < 0.01:
        return "under 1%" if share else "none"
    return "nearly all" if share > 0.99 else f"{share:.0%}"


def _of_drift(report: Compared) -> Finding:
    where = f", and is past it from {report.first.tensor} on" if report.first else ""
    message = f"no node can be blamed: the error builds up from steps within the tolerance{where}"
    apart = _apart(report) or f"the run differs from {report.other}"
    return Finding("diverge", apart[0].upper() + apart[1:], message)


def _apart(report: Compared) -> str | None:
    """None where a percentage would say little."""
    error = max((row.total for row in report.outputs), default=0)
    subject = "the output is" if len(report.outputs) == 1 else "the outputs are up to"
    return f"{subject} {100 * error:.3g}% off from {report.other}" if 0.001 <= error < 9 else None


def judge_miss(report: Compared, error: float, goal: float) -> Judgement:
    """For an output that is past its goal, though no tensor is past the tolerance."""
    message = f"{report.output} is off by {error:.3g} ({report.metric}), and {goal:g} is allowed"
    return Judgement((Finding("diverge", f"The output is off from {report.other}", message),))


def judge_inputs(
    differences: Sequence[InputDifference], report: Compared, effect: float | None
) -> Judgement:
    message = "; ".join(found.message for found in differences)
    if effect is not None:
        message += f". That alone moves {report.output} by {effect:.3g} ({report.metric})"
    headline = f"The inputs differ from those of {report.other}"
    commands = (f"print {quoted(differences[0].name)}",)
    cure = "prepare the inputs in the same way on both sides"
    return Judgement((Finding("input", headline, message, cure=cure, commands=commands),))


def judge_steps(
    step: Compared, steps: ComparedSteps, frame: Caller, *, is_rounded: bool
) -> Judgement:
    """For a generation, from the comparison of the one step that was looked into.

    If it `is_rounded`, the steps are apart only by the engine's own way of rounding.
    """
    way = f"tbreak @{{}} if $iter == {frame.iteration}", "continue"
    findings = [
        replace(
            found,
            frames=(frame, *found.frames),
            commands=(way[0].format(found.index), way[1]) if found.index is not None else (),
        )
        for found in step.judgement.findings
    ]
    if steps.differing:
        message = (
            f"token {steps.differing[0]} is the first that {step.other} would choose otherwise"
        )
        findings.append(Finding("diverge", f"The tokens differ from {step.other}'s", message))
    elif steps.first_past is not None and not findings:
        message = f"the outputs of step {steps.first_past} are past the tolerance"
        findings.append(Finding("diverge", f"The run differs from {step.other}", message))
    checked = (f"the outputs of {len(steps.errors):,} steps", *step.judgement.checked)
    if is_rounded and findings:
        gap = "the nodes of the other steps: only those that are furthest apart were looked into"
        return replace(step.judgement, checked=checked) + Judgement(not_checked=(gap,))
    return replace(step.judgement, findings=tuple(findings), checked=checked)


def with_comparison(verdict: Judgement, compared: Compared) -> Judgement:
    """Adds it to a model's own verdict. A failure or an overflow in both stays one finding."""
    own, twin = (
        next((x for x in found.findings if str(x.cure).startswith(WIDEN)), None)
        for found in (verdict, compared.judgement)
    )
    failed = {x.index for x in verdict.findings if x.kind == "error"} - {None}
    new = [x for x in compared.judgement.findings if x.kind != "error" or x.index not in failed]
    both = verdict + replace(compared.judgement, findings=tuple(new))
    if own and twin:
        merged = replace(own, message=f"{own.message}. Against {compared.other}, {twin.message}")
        kept = (merged if x is own else x for x in both.findings if x is not twin)
        both = replace(both, findings=tuple(kept))
    return with_fix(both, compared.fix_command)
