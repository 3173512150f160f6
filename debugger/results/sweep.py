"""What `sweep` finds."""

from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.records import record
from .common import UNLISTED
from .comparison import ComparedSamples
from .judgement import Judged

FailureKind: TypeAlias = Literal["error", "nan", "inf", "assert", "diverge", "unreadable"]


@record
class InputFailure:
    input: str
    position: int  # Among the inputs, from 0.
    kind: FailureKind
    node: str | None  # None if no node is to blame, as for a crash or a bad file.
    op: str | None
    message: str


@record
class Boundary:
    """Two neighbouring sizes of a dimension, of which only one fails."""

    dim: str
    passes: int
    fails: int
    is_sharp: bool  # No input that was tried passes on the failing side.


@record
class FailureGroup:
    """The failures of one kind at one node. The message and the command are the smallest one's."""

    kind: FailureKind
    node: str | None
    op: str | None
    count: int
    smallest: str
    message: str
    command: str | None
    boundaries: tuple[Boundary, ...]


@record
class TensorRange:
    """The finite values of a tensor over all inputs. A share above 1 is past the limit."""

    tensor: str
    dtype: str
    min: float
    max: float
    float16_share: float | None
    quantiser_share: float | None
    quantiser_limits: tuple[float, float] | None


@record
class Swept(Judged):
    inputs: int
    failed: int
    failures: tuple[InputFailure, ...]  # In the order of the inputs.
    groups: tuple[FailureGroup, ...]  # The largest first.
    ranges: tuple[TensorRange, ...]  # In the order of the graph.
    samples: ComparedSamples | None  # With --against: the error of the output.
    resumed: int  # How many of the inputs an earlier sweep had done.
    interrupted: bool
    notes: tuple[str, ...]
    seconds: float = field(metadata=UNLISTED)
    files: tuple[str, ...]  # Those that it wrote.
