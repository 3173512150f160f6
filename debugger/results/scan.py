"""What `scan` finds."""

from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.ir.origin import Source
from ...engine.records import record
from .common import UNLISTED, VOLATILE, Caller, Failure
from .judgement import Judged

NonfiniteKind: TypeAlias = Literal["nan", "inf"]


@record
class Nonfinite:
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
    harmful: bool = False  # The outputs would be different without it.
    module: str = ""
    source: Source | None = field(default=None, metadata=VOLATILE)
    gradient_of: str | None = None  # In a backward pass, the forward op.
    variable: str | None = None  # The Python variable that holds it.


@record
class NonfiniteGroup:
    """Findings of one kind, in one op, with one fate."""

    kind: NonfiniteKind
    op: str
    module: str  # A path or a glob that covers them all; empty if they have nothing in common.
    count: int
    harmful: bool
    nodes: tuple[str, ...]
    first: Nonfinite = field(metadata=UNLISTED)


HazardKind: TypeAlias = Literal["near_limit", "epsilon", "wrap", "saturation"]


@record
class Hazard:
    kind: HazardKind
    node: str
    index: int
    op: str
    frames: tuple[Caller, ...]
    text: str = field(metadata=VOLATILE)


@record
class ScanReport(Judged):
    """Findings and warnings are in execution order. `omitted` counts those past the limit."""

    findings: tuple[Nonfinite, ...]
    warnings: tuple[Hazard, ...]
    failure: Failure | None
    omitted: int
    steps: int
    groups: tuple[NonfiniteGroup, ...]  # The harmful first.
