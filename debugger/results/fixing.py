"""What `fix` did."""

from collections.abc import Iterator

from ...engine.ir.origin import Source
from ...engine.records import record
from .comparison import ComparedSamples
from .judgement import Judged
from .notebook import Block, Title


@record
class Restored:
    """A node that has a cure, or a quantiser that is gone."""

    node: str
    op: str
    reason: str  # That of its group.
    group: int  # The nodes of a group were restored together.
    tensor: str  # The original's name for what it gives or rounds.
    module: str
    source: Source | None
    cure: str  # In words.
    settings: dict[str, object]  # Of a layer that was quantised anew, as they were applied.


@record
class Tradeoff:
    """One model that was tried. Size and time are shares of the original's."""

    weight_bytes: int
    restored: int
    error: float
    size: float
    time: float | None


@record
class Fixed(Judged):
    """An error is that of the worst sample. None means that it was not measured."""

    reached: bool
    target: float
    metric: str
    goal: str  # In words.
    output: str
    error_before: float
    error_after: float  # Of the written file, with each result rounded to its dtype.
    runtime_error: float | None  # Of the written file, as a whole on onnxruntime.
    held_back_error: float | None  # On the samples that the search never saw, on either engine.
    samples: ComparedSamples | None  # All of them, each on the engine where it fares worse.
    searched: int  # The samples that the search used.
    held_back: int
    size: float  # Of the written files, as a share of the original's.
    time: float | None  # Likewise, on one thread of onnxruntime.
    summary: str  # What was written, and what that costs.
    converted: Tradeoff  # Its error is over all samples, as is that of the next.
    trade: Tradeoff | None  # If the written model is large or slow: the best that is neither.
    restored: tuple[Restored, ...]
    node_block_list: tuple[str, ...]  # For a float16 converter.
    nodes_to_exclude: tuple[str, ...]  # For a quantiser.
    pipeline_notes: tuple[str, ...]  # On using those two lists.
    file: str
    files: tuple[str, ...]  # All that was written: `file`, and any that holds its weights.
    bytes_before: int  # Of the weights, as are the next two.
    bytes_after: int
    bytes_original: int
    tradeoffs: tuple[Tradeoff, ...]  # Those that no other beat in error, size and time at once.
    problems: tuple[str, ...]  # What `validate` finds in the written file.
    trials: int
    interrupted: bool
    notes: tuple[str, ...]

    def _summary(self) -> Iterator[Block]:
        yield Title(f"Wrote {self.file}: {self.summary}")
        yield f"The error went from {self.error_before:.3g} to {self.error_after:.3g}"
        yield from super()._summary()
