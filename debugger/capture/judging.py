"""Reads the verdict on a watched program off the notes that it has left."""

import json
from pathlib import Path
from typing import Any

from ..results.capture import Caught
from ..results.judgement import Finding, FindingKind, Judgement
from .watch.notes import CAUGHT, CLAIM, TRAINING

_KINDS: dict[str, FindingKind] = {"load": "invalid", "error": "error", "when": "condition"}
_SAW_NOTHING = (
    "anything: the program made no call of onnxruntime or of LiteRT's Interpreter, and no step of "
    "PyTorch training, in this Python"
)


def _read(scratch: Path, pattern: str) -> list[Any]:
    return [json.loads(file.read_text() or "{}") for file in sorted(scratch.glob(pattern))]


def fault_in(scratch: Path) -> dict[str, Any] | None:
    """The first fault so far. It is empty if there was no room to describe it."""
    if (scratch / CAUGHT).exists():
        return _read(scratch, CAUGHT)[0]
    for text in _read(scratch, "uncaught-*"):
        try:
            errors = _read(scratch, "error-*.json")
        except FileNotFoundError:  # The program, which is still running, has dropped an old one.
            return None
        if unhandled := [error for error in errors if error["message"] in text]:
            return unhandled[-1]
    return None


def settled_fault(scratch: Path) -> dict[str, Any]:
    """Once the program has ended. Drops the inputs that were kept only in case of a fault."""
    fault = fault_in(scratch) or {}
    for error in _read(scratch, "error-*.json"):
        if error["is_extra"] and error["inputs"] and error != fault:
            (scratch / error["model"] / error["inputs"]).unlink(missing_ok=True)
    if fault.get("kind") in ("load", "error") and "phase" not in fault:
        fault["message"] = _explained(fault["message"])
    return fault


def _explained(message: str) -> str:
    from ...engine.formats.onnx.runners.runtime import explained

    return explained(Exception(message)).removeprefix("onnxruntime: ")


def judged(
    scratch: Path, caught: Caught | None, remarks: list[str], gaps: list[str], has_condition: bool
) -> Judgement:
    findings, handled = [], _read(scratch, "error-*.json")
    passed = _read(scratch, "note-*")
    if caught:
        kind = _KINDS.get(caught.kind, "nonfinite")
        subject = "a step of training" if caught.phase else "a model"
        findings.append(Finding(kind, f"{subject} {caught.verdict}", caught.message))
    elif (scratch / CLAIM).exists():
        message = "a fault was caught, and could not be saved"
        findings.append(Finding("error", "a fault was lost", message))
    elif handled:
        what = (
            f"call {handled[-1]['call']} failed" if handled[-1]["call"] else "a model did not load"
        )
        passed.append(f"{what}, and the program handled that; --stop-on error stops there")
    passed += [] if findings else _read(scratch, "handled-*")
    checked, gaps = _read(scratch, "checked-*"), [*_read(scratch, "gap-*"), *gaps]
    if not (findings or checked or gaps):
        gaps.append(_SAW_NOTHING)
    elif has_condition and not findings and TRAINING not in checked:
        gaps.append("--when, which is for training: the program made no step of that")
    notes = [Finding("error", "passed over", text) for text in passed]
    notes += [Finding("input", "an earlier capture", text) for text in remarks]
    return Judgement(tuple(findings), tuple(notes), tuple(checked), tuple(gaps))
