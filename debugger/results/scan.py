"""What `scan` finds."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .common import VOLATILE, Caller, Failure

NonfiniteKind: TypeAlias = Literal["nan", "inf"]


@dataclass(frozen=True, slots=True)
class Finding:
    """For a weight, an input or an edit, `node` is the tensor's name and `op` says which it is."""

    kind: NonfiniteKind
    node: str
    index: int | None
    op: str
    frames: tuple[Caller, ...]  # These, `count` and `position` are of the first time.
    tensor: str
    count: int
    position: tuple[int, ...]
    constant: bool
    text: str = field(default="", metadata=VOLATILE)  # The arithmetic that created it.
    repeats: int = 1
    reaches_output: bool = False  # Itself, or as the NaN that it becomes.
    absorbed_by: str | None = None
    becomes_nan_at: str | None = None
    harmless: bool = False  # It does not count against the model.


HazardKind: TypeAlias = Literal["near_limit", "epsilon", "wrap", "saturation"]


@dataclass(frozen=True, slots=True)
class Hazard:
    kind: HazardKind
    node: str
    index: int
    op: str
    frames: tuple[Caller, ...]
    text: str = field(metadata=VOLATILE)


@dataclass(frozen=True, slots=True)
class ScanReport:
    """Findings and warnings are in execution order. `omitted` counts those past the limit."""

    findings: tuple[Finding, ...]
    warnings: tuple[Hazard, ...]
    failure: Failure | None
    omitted: int
    steps: int
    has_finding: bool
