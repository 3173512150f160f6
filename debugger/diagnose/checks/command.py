"""Runs the checks in turn, and makes one short list of what they find."""

import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from ....engine.errors import GraphdbgError
from ...results.diagnosis import Diagnosis
from ...results.judgement import Finding, Judgement
from . import (
    batch,
    broadcast,
    caught,
    future,
    gradient,
    growth,
    mode,
    numbers,
    other,
    padding,
    ranges,
    runtime,
    scales,
    sizes,
    unused,
    validity,
    weights,
)
from .evidence.case import CannotCheck, Case


class Check(NamedTuple):
    name: str  # It completes "checking" and "not checked:".
    run: Callable[[Case], Judgement]
    suits_training_step: bool = False  # A captured step has fixed inputs, and no module.


# `numbers` makes the shared run. A check comes after those whose findings may explain its own.
CHECKS = (
    Check("NaN and Inf", numbers.check, suits_training_step=True),
    Check("the history of training", growth.check, suits_training_step=True),
    Check("the other model", other.check, suits_training_step=True),
    Check("validity", validity.check),
    Check("training mode", mode.check),
    Check("the loading of weights", weights.check),
    Check("the scales of quantised tensors", scales.check),
    Check("the inputs' ranges", ranges.check),
    Check("broadcasts", broadcast.check, suits_training_step=True),
    Check("gradients", gradient.check),
    Check("mixing of the batch's rows", batch.check),
    Check("the effect of padding", padding.check),
    Check("the effect of later positions", future.check),
    Check("unused inputs", unused.check),
    Check("other sizes", sizes.check),
    Check("the run on its engine", runtime.check),
    Check("the capture", caught.check),
)
# A cause comes before what it may lead to.
_GRAVEST_FIRST = (
    *("invalid", "error", "growth", "nonfinite", "condition", "weights", "mode", "input"),
    *("broadcast", "gradient", "batch", "padding", "future", "unused", "runtime", "diverge"),
)


def diagnose(case: Case) -> Diagnosis:
    is_step = case.model.format.name == "training"
    pending = [check for check in CHECKS if check.suits_training_step or not is_step]
    pending = [check for check in pending if case.capture or check.run is not caught.check]
    if len(case.run.now.edits):
        case.found += Judgement(not_checked=("the edits, which do not apply here",))
    try:
        while pending:
            case.activity = f"checking {pending[0].name}"
            case.run.timeline.progress(case.activity, 0)
            case.run.timeline.pause.check()
            verdict = _verdict_of(pending[0], case)  # It may change `found`.
            case.found += verdict
            del pending[0]
    except KeyboardInterrupt:
        names = ", ".join(check.name for check in pending)
        case.found += Judgement(not_checked=(f"{names}: it was interrupted",))
    result = Diagnosis(
        interrupted=bool(pending),
        caught=case.capture and case.capture.caught,
        scan=case.scan,
        validation=case.validation,
        compared=case.compared,
        judgement=_shortened(case),
    )
    return case.run.with_next_commands(result)


def _verdict_of(check: Check, case: Case) -> Judgement:
    try:
        return check.run(case)
    except CannotCheck as reason:
        return Judgement(not_checked=(f"{check.name}: {reason}",))
    except GraphdbgError as error:
        if check.run in (numbers.check, other.check):  # The model or the other side will not do.
            raise
        reason = str(error).partition("\n")[0]
        return Judgement(not_checked=(f"{check.name}: the run that this takes fails: {reason}",))
    except Exception as error:  # One check's own fault must not cost the others' findings.
        if os.environ.get("GRAPHDBG_TRACEBACK") or check.run is numbers.check:
            raise
        fault = f"a fault in graphdbg ({error!r}); GRAPHDBG_TRACEBACK=1 shows where"
        return Judgement(not_checked=(f"{check.name}: {fault}",))


def _shortened(case: Case) -> Judgement:
    """At one node, a finding makes the notes needless, and a fault of the file its failure."""
    found, fails = case.found, bool(case.scan and case.scan.failure)

    def rank(finding: Finding) -> tuple[bool, int]:
        is_at_other_sizes = finding.kind == "error" and not fails
        return is_at_other_sizes, _GRAVEST_FIRST.index(finding.kind)

    findings = sorted(found.findings, key=rank)
    invalid = {finding.index for finding in findings if finding.kind == "invalid"}
    findings = [f for f in findings if f.kind != "error" or f.index not in invalid]
    blamed = {finding.index for finding in findings} - {None}
    is_training = any(finding.kind == "mode" for finding in findings)

    def is_said(note: Finding) -> bool:
        is_of_mode = is_training and note.kind == "invalid" and "training mode" in note.message
        return note.index in blamed or is_of_mode

    notes = _without_repeats(note for note in found.notes if not is_said(note))
    return Judgement(tuple(findings), notes, found.checked, _by_reason(found.not_checked))


def _without_repeats(notes: Iterable[Finding]) -> tuple[Finding, ...]:
    """Joins the notes that say the same of each layer."""
    alike: dict[object, list[Finding]] = {}
    for note in notes:
        alike.setdefault((note.kind, note.op, note.cure, note.message[-40:]), []).append(note)
    return tuple(
        replace(first, headline=first.headline + f" and {len(rest)} more" * bool(rest))
        for first, *rest in alike.values()
    )


def _by_reason(gaps: Iterable[str]) -> tuple[str, ...]:
    """Joins all that one reason has left out."""
    subjects: dict[str, list[str]] = {}
    for gap in gaps:
        subject, colon, reason = gap.partition(": ")
        subjects.setdefault(colon + reason, []).append(subject)
    lone = subjects.pop("", [])
    return (*(", ".join(some) + reason for reason, some in subjects.items()), *lone)
