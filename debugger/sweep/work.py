"""What travels to a worker, and what comes back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ...engine.inputs.pieces import Piece
from ..results.sweep import FailureKind
from ..target import Options


@dataclass(frozen=True, slots=True)
class Job:
    """What is the same for all inputs."""

    model: str
    options: Options
    shared: tuple[str, ...] = ()  # Arguments of -i. A case's own tensors go before them.
    asserts: tuple[str, ...] = ()
    against: str | None = None
    judging: Mapping[str, Any] = field(default_factory=dict)  # The given options of `compare`.
    fail_on: str = "any"
    timeout: float = 600
    folder: Path = field(default_factory=Path.cwd)  # Where its relative paths start.
    # What a worker on another machine must find there. See `Examiner.fingerprints`.
    fingerprints: Mapping[str, list[str]] | None = None
    example: Piece | None = None  # It shows which processor prepares the samples.


@dataclass(frozen=True, slots=True)
class Case:
    """One set of inputs: a sample of the data, or the sizes and seed to generate one."""

    name: str
    stamp: str = ""  # It changes if the data does.
    piece: Piece | None = None
    path: Path | None = None  # The file or folder that the worker is to read for it.
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int | None = None
    problem: str | None = None  # Why there is nothing to run.
    is_first: bool = False
    hashes: list[str] | None = None  # What a worker on another machine must find at `path`.
    known: "Outcome | None" = None  # From an earlier sweep.


class Fault(NamedTuple):
    kind: FailureKind
    message: str
    node: str | None = None
    op: str | None = None
    commands: tuple[str, ...] = ()  # They show it in the debugger.

    @property
    def likeness(self) -> tuple[object, ...]:
        """Equal for the faults of a group."""
        return self.kind, self.node, self.commands if self.kind == "assert" else None


class Outcome(NamedTuple):
    faults: tuple[Fault, ...]
    size: int = 0  # The number of elements in the inputs.
    ranges: Mapping[str, tuple[str, float, float]] = {}  # By tensor: dtype, least and greatest.
    notes: tuple[str, ...] = ()
    not_checked: tuple[str, ...] = ()
    error: float | None = None  # How far the output is from that of --against.
    metric: str = "l2"
    same_class: tuple[int, int] = (0, 0)  # How many rows have the same top class, of how many.

    @property
    def is_settled(self) -> bool:
        """A hang, a crash or a file that could not be read may go better another time."""
        return all(fault.node or fault.kind not in ("error", "unreadable") for fault in self.faults)
