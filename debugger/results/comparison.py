"""What `compare` finds."""

from collections.abc import Iterator
from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.ir.origin import Source
from ...engine.records import record
from ...engine.values import Value
from .bisection import WholeRun
from .common import UNLISTED, VOLATILE, Caller, Failure
from .conversion import ComparedConversion
from .judgement import Judged
from .notebook import Block, Table
from .tokens import ComparedSteps


@record
class Quantiser:
    """What rounds a tensor. With a scale for each channel, the coarsest and the widest count."""

    node: str
    dtype: str
    scale: float
    range: tuple[float, float]  # What its codes can stand for.
    values: tuple[float, float]  # What the other side's tensor spans.


@record
class ComparedRow:
    """One matched tensor. The errors are relative L2 distances, the worst of all its passes."""

    tensor: str
    node: str | None
    index: int | None
    op: str | None
    frames: tuple[Caller, ...]
    total: float
    created: float
    impact: float | None  # Only when sorted by it. It is in the chosen metric.
    max_abs: float
    cosine: float
    past_tolerance: bool
    passes: int
    mismatch: str | None = field(metadata=VOLATILE)  # Of shapes or kinds.
    key: str | None = None  # The module's name that a file has it under.
    estimated: bool = False  # Whether the impact comes from gradients, and not from a run.
    module: str = ""
    source: Source | None = field(default=None, metadata=VOLATILE)
    region: tuple[str, ...] = ()  # Our nodes that make it from the matched tensors before it.
    other_ops: tuple[str, ...] = ()  # The ops that do so on the other side.
    quantiser: Quantiser | None = None
    folded: int = 1  # By module: how many tensors this one is the worst of.


@record
class Fault:
    """One thing that differs between the two sides, at all the places where it does."""

    node: str | None  # The first place. None if no node of ours can be blamed.
    index: int | None
    op: str | None
    frames: tuple[Caller, ...]
    module: str
    source: Source | None = field(metadata=VOLATILE)
    other_op: str | None
    other_module: str
    other_source: Source | None = field(metadata=VOLATILE)
    difference: str = field(metadata=VOLATILE)
    share: float | None  # Of the outputs' error, from 0 to 1. None if it was not measured.
    count: int  # Of places.
    tensor: str  # Where it first shows.
    cure: str | None = field(metadata=VOLATILE)
    title: str = field(metadata=UNLISTED)  # What differs, in a few words.
    kind: Literal["diverge", "mode", "weights"] = field(metadata=UNLISTED)
    is_rounding: bool = field(metadata=UNLISTED)  # To a lower precision, which is meant.


InputPattern: TypeAlias = Literal["scale", "channels", "layout", "flip", "shift"]


@record
class InputDifference:
    name: str
    message: str = field(metadata=VOLATILE)
    patterns: tuple[InputPattern, ...]
    # Ours and the other side's, for the page to draw.
    values: tuple[Value, Value] = field(
        default=(None, None), compare=False, repr=False, metadata=UNLISTED
    )


@record
class ComparedSamples:
    """The output's error over a data set, in the metric asked for."""

    count: int
    median: float
    worst: float
    worst_input: str = field(metadata=VOLATILE)  # The rest of the comparison is of this one.
    agreement: float | None  # The share of rows with the same top class, if the output has such.
    goal: float | None  # The error that is allowed, if the sides are meant to differ.
    past_goal: int | None
    metric: str = "l2"


@record
class FloatOps:
    """The ops to leave unquantised, and what a run with them in float gives."""

    ops: tuple[str, ...]
    tensors: int  # They make and read so many of the tensors with the most impact.
    weights: float  # Their share of the quantised weights, from 0 to 1.
    error_before: float  # Of the output, in the metric; for a part that is lost, that part's.
    error: float
    recipe: tuple[dict[str, str], ...]  # To go after the rules that ai-edge-quantizer was given.


@record
class SideFailure(Failure):
    side: str  # `ours` or `other`.


@record
class Compared(Judged):
    other: str = field(metadata=VOLATILE)
    sort: str
    matched: int = 0
    past_tolerance: int = 0
    first: ComparedRow | None = None
    weights: tuple[str, ...] = ()  # Those that differ where the first divergence is.
    rows: tuple[ComparedRow, ...] = ()
    outputs: tuple[ComparedRow, ...] = field(default=(), metadata=UNLISTED)
    namesakes: tuple[str, ...] = ()  # Left out: the name means something else on the other side.
    failures: tuple[SideFailure, ...] = ()
    causes: tuple[str, ...] = field(default=(), metadata=VOLATILE)  # Of the first divergence.
    notes: tuple[str, ...] = field(default=(), metadata=VOLATILE)
    unmatched: tuple[str, ...] = ()  # A file's keys, or a model's outputs, that were not compared.
    # Against an engine: the ops that it did not run, and how the whole model fares there.
    unchecked: tuple[str, ...] = field(default=(), metadata=VOLATILE)
    whole_run: WholeRun | None = field(default=None, metadata=VOLATILE)
    output: str | None = None  # What the impacts are on.
    metric: str = "l2"
    error: float | None = None  # Of that output, in that metric.
    by: str = "tensor"
    top: int | None = None
    first_token: int | None = None  # In a generation, the first step whose token would differ.
    steps: ComparedSteps | None = None
    faults: tuple[Fault, ...] = ()  # The gravest first.
    unexplained: float | None = None  # The share of the outputs' error that remains without them.
    inputs: tuple[InputDifference, ...] = ()  # The rest is found with both on the same inputs.
    input_error: float | None = None  # What their difference alone does to the output.
    lost_channels: tuple[str, ...] = field(default=(), metadata=VOLATILE)
    samples: ComparedSamples | None = None
    keep_in_float: FloatOps | None = None  # For a quantised .tflite file, when sorted by impact.
    conversion: ComparedConversion | None = None  # If a side is a GGUF file.
    same_class: tuple[int, int] = field(default=(0, 0), metadata=UNLISTED)  # Rows, of so many.
    fix_command: str | None = field(default=None, metadata=UNLISTED)  # If `fix` takes the two.

    def _summary(self) -> Iterator[Block]:
        yield from super()._summary()
        if self.error is not None:
            yield f"{self.output} is off by {self.error:.3g} ({self.metric})"
        yield Table(
            self.rows[:8] if self.has_finding else (), "tensor op module total created impact"
        )
