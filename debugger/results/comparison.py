"""What `compare` and `repro` find."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from .common import UNLISTED, VOLATILE, Caller, Failure


@dataclass(frozen=True, slots=True)
class ComparedRow:
    """One matched tensor. The errors are relative L2 distances, the worst of all its passes."""

    tensor: str
    node: str | None
    index: int | None
    op: str | None
    frames: tuple[Caller, ...]
    total: float
    created: float
    impact: float | None  # Only when sorted by it, and only for the likeliest rows.
    max_abs: float
    cosine: float
    past_tolerance: bool
    passes: int
    mismatch: str | None = field(metadata=VOLATILE)  # Of shapes or kinds.
    key: str | None = None  # The module's name that a file has it under.


@dataclass(frozen=True, slots=True)
class SideFailure(Failure):
    side: str  # `ours` or `other`.


@dataclass(frozen=True, slots=True)
class Compared:
    other: str = field(metadata=VOLATILE)
    sort: str
    matched: int
    past_tolerance: int
    first: ComparedRow | None
    weights: tuple[str, ...]  # Those that differ where the first divergence is.
    rows: tuple[ComparedRow, ...]
    outputs: tuple[ComparedRow, ...] = field(metadata=UNLISTED)
    namesakes: tuple[str, ...]  # Left out: the name means something else on the other side.
    failures: tuple[SideFailure, ...]
    causes: tuple[str, ...] = field(metadata=VOLATILE)  # What is known of the first divergence.
    notes: tuple[str, ...] = field(metadata=VOLATILE)
    unmatched: tuple[str, ...] = ()  # A file's keys, or a model's outputs, that were not compared.

    @property
    def has_finding(self) -> bool:
        return self.first is not None or bool(self.failures)


Fault: TypeAlias = Literal["failure", "nan", "inf", "disagreement"]


@dataclass(frozen=True, slots=True)
class Reproducer:
    folder: str = field(metadata=VOLATILE)
    files: tuple[str, ...]
    node: str
    index: int
    op: str
    frames: tuple[Caller, ...]
    node_count: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    fault: Fault | None
    reproduced: bool | None  # None if onnxruntime could not be asked.
    message: str = field(metadata=VOLATILE)
