"""Generated inputs say nothing of the range that a scale should have, so they convict none."""

from dataclasses import replace

from ...lookup.names import listed
from ...results.comparison import Compared
from ...results.judgement import Finding, Judgement
from .misfits import TITLES_OF_RANGES

_ADVICE = "this may be no fault, as the scale was made for real inputs: give some with -i"


def on_generated_inputs(report: Compared) -> Compared:
    """A range that does not suit them still explains its share of the error, but is a note."""
    doubted = [fault for fault in report.faults if fault.title in TITLES_OF_RANGES]
    if not doubted:
        return report
    faults = [
        replace(x, difference=f"on generated inputs, {x.difference}", cure=_ADVICE)
        if x in doubted
        else x
        for x in report.faults
    ]
    verdict = report.judgement
    findings = [x for x in verdict.findings if not x.headline.startswith(TITLES_OF_RANGES)]
    notes = [replace(x, cure=_ADVICE) for x in verdict.findings if x not in findings]
    if notes and not findings:
        headline = f"The run differs from {report.other}"
        findings = [Finding("diverge", headline, "generated inputs may be the cause", cure=_ADVICE)]
    verdict = replace(verdict, findings=tuple(findings), notes=(*verdict.notes, *notes))
    gap = f"the ranges at {listed([str(x.node) for x in doubted])}, as the inputs are generated"
    return replace(report, faults=tuple(faults), judgement=verdict + Judgement(not_checked=(gap,)))
