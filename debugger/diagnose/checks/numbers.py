"""`error` and `nonfinite`: what `scan` finds, in the run that the other checks share."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from ....engine.execution.edits import Edits
from ....engine.execution.walk import walk_to_end
from ...results.judgement import Finding, Judgement
from ...results.stops import Halt
from ...run import Run
from ..scan.scanner import scan
from .evidence.case import Case


def check(case: Case) -> Judgement:
    run = case.once
    if case.run.target.generation.loop is None:
        case.scan = scan(run.timeline, run.size_advice, "harm", [case.survey])
    else:
        walk_to_end(run.now.restarted(), case.survey, case.reporter)
        run = case.run_from(case.run.now.restarted(Edits()))
        case.scan = scan(run.timeline, run.size_advice, "harm")
    verdict = case.scan.judgement
    failures = [_with_why(case, run, found) for found in verdict.findings if found.kind == "error"]
    origins = [found for found in verdict.findings if found.kind == "nonfinite"]
    return replace(verdict, findings=(*failures, *_with_cures(case, origins)))


def _with_why(case: Case, run: Run, failure: Finding) -> Finding:
    """Adds where the size or the index at fault comes from."""
    from ..why.questions import why

    run = case.run_from(run.now.restarted())
    run.timeline.run_to(((-2, 0),))  # No such place: it stops where the run fails.
    run.halt = Halt("error", message=failure.message)
    ends = [link for link in why(run, run.scope(), "").chain if link.is_last]
    ends = [link for link in ends if link.index != failure.index]
    sources = "; ".join(f"{link.node} ({link.op}): {link.text}" for link in ends)
    message = f"{failure.message}. It goes back to {sources}" if sources else failure.message
    cure = f"change {' or '.join(link.node for link in ends)}" if ends else None
    return replace(failure, message=message, cure=cure, commands=("continue", "why"))


def _with_cures(case: Case, findings: Sequence[Finding]) -> list[Finding]:
    """Overflows of a narrow float have one cause, and so are one finding."""
    narrow = [finding for finding in findings if _overflows(case, finding)]
    cured = []
    for finding in findings:
        if finding not in narrow:
            cured.append(replace(finding, cure=_guard(case, finding)))
        elif finding is narrow[0]:
            more = f". So do {', '.join(str(other.node) for other in narrow[1:])}"
            message = finding.message + more * (len(narrow) > 1)
            cured.append(replace(finding, message=message, cure=_widening(case)))
    return cured


def _overflows(case: Case, finding: Finding) -> bool:
    """Whether it makes an Inf in a narrow float, other than by a division or a logarithm."""
    if finding.index is None or not case.scan or finding.index >= len(case.model.nodes):
        return False
    node = case.model.nodes[finding.index]
    is_inf = any(g.kind == "inf" and g.first.index == finding.index for g in case.scan.groups)
    is_narrow = not case.survey.narrow.isdisjoint(node.outputs)
    return is_inf and is_narrow and node.traits.infinite_at_zero is None


def _widening(case: Case) -> str:
    if not case.model.format.runs_on_onnxruntime:
        return "compute this part in float32 or bfloat16; `widen` tries that at the prompt"
    model = shlex.quote(case.run.opening[0]) if case.run.opening else "MODEL"
    return f"keep this part in float32: `graphdbg fix {model} ORIGINAL -o fixed.onnx` does"


def _guard(case: Case, finding: Finding) -> str:
    if finding.index is None:
        return f"replace the values of {finding.node} that are not finite"
    node = case.run.target.running.nodes[finding.index]
    if node.origin.gradient_of:
        return f"keep the input of {node.origin.gradient_of} off the points where it has no slope"
    if node.traits.takes_root or node.traits.infinite_at_zero is not None:
        return "keep its operand above zero, by a clamp or an epsilon"
    if node.traits.takes_mask:
        return "keep its operand in range, and mask no row wholly with -inf"
    return "keep its operands in range; `why` follows them back"
