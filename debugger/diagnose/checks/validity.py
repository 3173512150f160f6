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
    # Its messages end with what to change.
    findings = [replace(f, cure=f.message.partition("; ")[2] or None) for f in verdict.findings]
    if case.validation.loads is not False:  # A failure that was predicted and met is one fault.
        failed = {finding.index for finding in case.found.findings if finding.kind == "error"}
        findings = [finding for finding in findings if finding.index not in failed]
    return replace(verdict, findings=tuple(findings))
