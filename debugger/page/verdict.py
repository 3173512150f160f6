"""What the page leads with: the findings, and the inputs and edits that they hold for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...engine.ir.origin import Source
from ..diagnose.compare.judging import with_comparison
from ..results.comparison import Compared, Fault
from ..results.diagnosis import Diagnosis
from ..results.judgement import Finding, Judgement
from ..results.scan import ScanReport
from ..run import Run

_MOST_NAMED = 3


@dataclass(frozen=True)
class Verdict:
    of_run: Judgement  # Of the run that the graph shows, which has the edits.
    comparisons: tuple[Compared, ...]
    is_cut_short: bool
    edits: tuple[str, ...] = ()
    without_edits: tuple[Finding, ...] = ()  # What else is wrong with the model itself.

    @property
    def judgement(self) -> Judgement:
        return self.of_run + Judgement(self.without_edits)

    @property
    def headline(self) -> str:
        if findings := self.judgement.findings:
            return findings[0].headline
        return "The checks were cut short" if self.is_cut_short else "No fault in what was checked"

    def told(self, run: Run) -> dict[str, Any]:
        judgement = self.judgement
        faults = [(fault, some.other) for some in self.comparisons for fault in some.faults]
        remarks = [*run.inputs.notes, *(note for some in self.comparisons for note in some.notes)]
        return {
            "headline": self.headline,
            "findings": [_told(finding, faults) for finding in judgement.findings],
            "notes": [_told(note, faults) for note in judgement.notes],
            "checked": judgement.checked,
            "not_checked": judgement.not_checked,
            "blamed": [[f.index, f.kind] for f in self.of_run.findings if f.index is not None],
            "edits": [{"text": text} for text in self.edits],
            "is_sound_as_edited": bool(self.edits) and not self.of_run.findings,
            "is_cut_short": self.is_cut_short,
            "given": [*_given(run)],
            "remarks": [{"text": note} for note in dict.fromkeys(remarks)],
        }


def verdict_on(
    run: Run, diagnosis: Diagnosis, scanned: ScanReport, compared: Compared | None
) -> Verdict:
    """`diagnosis` is of the model without edits. `scanned` and `compared` are of the run."""
    is_edited = bool(len(run.now.edits))
    is_apart = compared and (is_edited or compared is not diagnosis.compared)

    def with_compared(own: Judgement) -> Judgement:
        return with_comparison(own, compared) if compared and is_apart else own

    comparisons = tuple(filter(None, (compared, diagnosis.compared)))
    if not is_edited:
        return Verdict(with_compared(diagnosis.judgement), comparisons, diagnosis.interrupted)
    gap = "with the edits, all else that `diagnose` looks for"
    found = with_compared(scanned.judgement + Judgement(not_checked=(gap,)))
    own = {(finding.kind, finding.index): finding for finding in diagnosis.findings}
    # A command line would open the model without the edits, which may not have that fault.
    findings = [own.pop((f.kind, f.index), None) or replace(f, next=None) for f in found.findings]
    return Verdict(
        replace(found, findings=tuple(findings)),
        comparisons,
        diagnosis.interrupted,
        tuple(f"set {edit.text}" if edit.place else edit.text for edit in run.now.edits),
        tuple(replace(f, headline=f"Without the edits: {f.headline}") for f in own.values()),
    )


def _told(finding: Finding, faults: list[tuple[Fault, str]]) -> dict[str, Any]:
    message, (cure, mending) = finding.message, finding.cure_and_command
    sides = [_side("", finding.op, finding.module, finding.source)]
    for fault, other in faults:
        if fault.index == finding.index and fault.difference in message:
            message = message.replace(f"; in {other}, that is at {fault.other_source}", "")
            if fault.source and fault.source == fault.other_source and finding.kind == "nonfinite":
                break  # A conversion has its original's line.
            ours = _side("Here:", fault.op, fault.module, fault.source)
            sides = [
                ours,
                _side(f"In {other}:", fault.other_op, fault.other_module, fault.other_source),
            ]
            break
    return {
        "kind": finding.kind,
        "node": finding.index,
        "headline": finding.headline,
        "message": message.rstrip(".") + ".",
        "frames": [*map(str, finding.frames)],
        "sides": [side for side in sides if side["place"] or (side["model"] and side["op"])],
        "cure": cure,
        "mending": mending,
        "next": finding.next,
    }


def _side(model: str, op: str | None, module: str, source: Source | None) -> dict[str, Any]:
    line = {"place": source and str(source), "code": source and source.code}
    return {"model": model, "op": op, "module": module} | line


def _given(run: Run) -> Iterator[dict[str, Any]]:
    """Where the inputs come from."""
    bound, options = run.inputs, run.target.options
    if names := [name for name in bound.values if name not in bound.generated]:
        origins = [file.name for file in bound.files] + ["the prompt"] * bool(options.prompt)
        origin = f"from {_few(origins)}" if origins else "as given"
        if not origins and not run.sources:
            origin = "from the model's own example"
        origin += ", or filled in for the first step" * bool(options.generate)
        yield {"names": _few(names), "origin": origin, "is_generated": False}
    if bound.generated:
        origin = f"generated from seed {options.seed} (give your own with -i)"
        yield {"names": _few(bound.generated), "origin": origin, "is_generated": True}


def _few(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest} more" * (rest > 0)
