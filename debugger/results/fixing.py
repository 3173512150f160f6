"""What `fix` did."""

from ...engine.ir.origin import Source
from ...engine.records import record
from .judgement import Judged


@record
class Restored:
    """A node that has its full precision again, or a quantiser that is gone."""

    node: str
    op: str
    reason: str  # That of its group.
    group: int  # The nodes of a group were restored together.
    tensor: str  # The original's name for what it gives or rounds.
    module: str
    source: Source | None


@record
class Tradeoff:
    """One model that was tried, and that no smaller one beat."""

    weight_bytes: int
    restored: int
    error: float


@record
class Fixed(Judged):
    """An error is that of the worst sample. None means that it was not measured."""

    reached: bool
    target: float
    metric: str
    output: str
    error_before: float
    error_after: float  # Of the written file, with each result rounded to its dtype.
    runtime_error: float | None  # Of the written file, as a whole on onnxruntime.
    held_back_error: float | None  # On the samples that the search never saw, on either engine.
    samples: int  # That the search used.
    held_back: int
    restored: tuple[Restored, ...]
    node_block_list: tuple[str, ...]  # For a float16 converter.
    nodes_to_exclude: tuple[str, ...]  # For a quantiser.
    file: str
    files: tuple[str, ...]  # All that was written: `file`, and any that holds its weights.
    bytes_before: int  # Of the weights, as are the next two.
    bytes_after: int
    bytes_original: int
    tradeoffs: tuple[Tradeoff, ...]
    problems: tuple[str, ...]  # What `validate` finds in the written file.
    trials: int
    interrupted: bool
    notes: tuple[str, ...]
