"""`invalid`: what `validate` finds."""

from dataclasses import replace

from ....engine.shapes import ShapeReport, infer_shapes
from ...results.judgement import Judgement
from ..validate import validate
from .evidence.case import Case


def check(case: Case) -> Judgement:
    def shapes() -> ShapeReport:
        bound = case.run.inputs
        given = {name: value for name, value in bound.values.items() if name not in bound.generated}
        return infer_shapes(case.model, given, bound.decided)

    case.validation = validate(case.run, shapes, None)
    verdict = case.validation.judgement
    by_message = {}
    for finding in verdict.findings:
        message, _, cure = finding.message.partition("; ")  # Each ends with what to change.
        by_message.setdefault(message, replace(finding, message=message, cure=cure or None))
    findings = list(by_message.values())
    if case.validation.loads is not False:  # A failure that was predicted and met is one fault.
        failed = {finding.index for finding in case.found.findings if finding.kind == "error"}
        findings = [finding for finding in findings if finding.index not in failed]
    return replace(verdict, findings=tuple(findings))
