"""`error` and `nonfinite`: what `scan` finds, in the run that the other checks share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....engine.execution.edits import Edits
from ....engine.execution.walk import walk_to_end
from ....engine.ir.graph import Node
from ...lookup.names import listed
from ...results.judgement import Finding, Judgement
from ...results.scan import ScanReport
from ...results.short_names import node_and_op
from ...results.stops import Halt
from ...results.why import Link
from ...run import Run
from ..fix_advice import cure_for_overflow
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
    others = [found for found in verdict.findings if found.kind not in ("error", "nonfinite")]
    origins = _with_cures(case, case.scan, _causes(case, case.scan, origins))
    return replace(verdict, findings=(*failures, *origins, *others))


def _with_why(case: Case, run: Run, failure: Finding) -> Finding:
    """Adds where the size or the index at fault comes from."""
    from ..why.questions import why

    run = case.run_from(run.now.restarted())
    run.timeline.run_to(((-2, 0),))  # No such place: it stops where the run fails.
    run.halt = Halt("error", message=failure.message)
    ends = [link for link in why(run, run.scope(), "").chain if link.is_last]
    ends = [link for link in ends if link.index != failure.index]
    sources = "; and to ".join(map(_origin, ends))
    message = f"{failure.message}. It goes back to {sources}" if sources else failure.message
    names = " or ".join(link.node for link in ends)
    cure = f"change {names}, where the bad size or index comes from" if ends else None
    return replace(failure, message=message, cure=cure, commands=("continue", "why"))


def _origin(link: Link) -> str:
    if link.index is None:  # Its text ends by saying what it is, as the op does.
        return f"the {link.op} {link.node}, where {link.text.rpartition(': ')[0] or link.text}"
    return f"{node_and_op(link.node, link.op)}, where {link.text}"


def _causes(case: Case, report: ScanReport, findings: Sequence[Finding]) -> list[Finding]:
    """An Inf and the NaN that it becomes are one fault: the Inf's, unless that is a mask's."""
    effects = set()
    for found in report.findings:
        if found.becomes_nan_at:
            given = case.inputs.get(found.node) if found.index is None else None
            is_bad_input = isinstance(given, np.ndarray) and (given == np.inf).any()
            effects.add(found.node if found.constant and not is_bad_input else found.becomes_nan_at)
    return [finding for finding in findings if finding.node not in effects] or list(findings)


def _with_cures(case: Case, report: ScanReport, findings: Sequence[Finding]) -> list[Finding]:
    """The overflows of a narrow float have one cause, and so are one finding."""
    kinds = {group.first.index: group.kind for group in report.groups}
    # No wider float mends a division by zero, which a gradient's node may hold inside.
    by_zero = {group.first.index for group in report.groups if group.first.text.endswith("/ 0")}
    nodes = case.run.target.running.nodes
    cured: list[Finding] = []
    overflows: list[Finding] = []
    for finding in findings:
        node = None if finding.index is None else nodes[finding.index]
        is_narrow = node and not case.survey.narrow.isdisjoint(node.outputs)
        is_narrow = is_narrow and finding.index not in by_zero
        if node is None:
            cured.append(replace(finding, cure=f"take the NaN or Inf out of {finding.node}"))
        elif is_narrow and kinds[node.index] == "inf" and node.traits.infinite_at_zero is None:
            overflows.append(finding)
        else:
            cured.append(replace(finding, cure=_guard(node, kinds[node.index])))
    if not overflows:
        return cured
    first, others = overflows[0], [str(finding.node) for finding in overflows[1:]]
    message = first.message + f". There are more overflows, at {listed(others)}" * bool(others)
    return [replace(first, message=message, cure=cure_for_overflow(case.run)), *cured]


def _guard(node: Node, kind: str) -> str:
    if node.origin.gradient_of:
        forward = node.origin.gradient_of
        return (
            f"keep the input of {forward} away from where its slope is infinite, "
            "with a clamp or an epsilon"
        )
    if node.traits.takes_root or node.traits.infinite_at_zero is not None:
        return "keep its input above zero, with a clamp or an epsilon"
    if node.traits.takes_mask and kind == "nan":
        return "a row is masked entirely: keep a position, or mask with a finite number, not -inf"
    return "keep its inputs in range; `why` shows where they come from"
