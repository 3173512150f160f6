"""What `exec` keeps of a program's calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from ...engine.records import record


@record
class StackFrame:
    file: str
    line: int
    function: str
    text: str


@record
class Caught:
    """The first call that went wrong."""

    kind: Literal["load", "error", "nan", "inf"]
    message: str
    method: str
    call: int  # From 1, over all the models of its process. A load is 0.
    stack: tuple[StackFrame, ...]  # Outermost first.
    inputs: Path | None


@record
class Capture:
    """The kept calls of one model."""

    folder: Path
    model: Path
    session: Mapping[str, Any]  # The providers and options, in onnxruntime's own names.
    caught: Caught | None
    calls: tuple[Path, ...]
    changed: tuple[Path, ...]  # The model's files that are no longer as they were.


@record
class Watched:
    exit_code: int  # The program's; negative if a signal ended it.
    captures: tuple[Capture, ...]  # The one with the fault, or else the most calls, comes first.
    is_incomplete: bool  # Some calls were not kept.
