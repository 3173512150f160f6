"""Sequences and optionals. An optional is its element, or None when it is empty."""

from .. import dtypes
from ..errors import OpError
from ..ir.graph import ValueType
from ..primitives.checks import checked_axis, require_few_parts
from ..primitives.sequences import (
    sequence_at,
    sequence_construct,
    sequence_erase,
    sequence_insert,
    sequence_length,
)
from ..tracing.tensor import Tensor, literal
from .constants import full
from .registry import op
from .shape import squeeze, unsqueeze
from .slicing import concat, split_sizes


@op("SequenceEmpty")
def empty(*, dtype: int = 1) -> Tensor:
    return sequence_construct()


@op("SequenceConstruct")
def construct(first: Tensor, *others: Tensor) -> Tensor:
    return sequence_construct(first, *others)


@op("SequenceLength", reads_only="length")
def length(sequence: Tensor) -> Tensor:
    return sequence_length(sequence)


@op("SequenceAt")
def at(sequence: Tensor, position: Tensor) -> Tensor:
    return sequence_at(sequence, position)


@op("SequenceInsert")
def insert(sequence: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    return sequence_insert(sequence, item, length(sequence) if position is None else position)


@op("SequenceErase")
def erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    return sequence_erase(sequence, literal(-1, dtypes.INT64) if position is None else position)


@op("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1
) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    if split is not None and split.ndim:
        return sequence_construct(*split_sizes(x, split.ints(), axis))
    size, chunk = x.shape[axis], 1 if split is None else split.item()
    if chunk < 1:
        raise OpError(f"cannot split axis {axis} of size {size} into parts of {chunk}")
    require_few_parts(-(-size // chunk), "parts")
    parts = split_sizes(x, [min(chunk, size - start) for start in range(0, size, chunk)], axis)
    if split is None and not keepdims:
        parts = [squeeze(part, axes=(axis,)) for part in parts]
    return sequence_construct(*parts)


@op("ConcatFromSequence")
def concat_from_sequence(sequence: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    parts = [at(sequence, literal(index, dtypes.INT64)) for index in range(length(sequence).item())]
    if new_axis:
        parts = [unsqueeze(part, axes=(axis,)) for part in parts]
    return concat(*parts, axis=axis)


@op("Optional")
def optional(element: Tensor | None = None, *, type: ValueType | None = None) -> Tensor | None:
    return element


@op("OptionalHasElement")
def has_element(element: Tensor | None = None) -> Tensor:
    return full((), element is not None, dtypes.BOOL)


@op("OptionalGetElement")
def get_element(element: Tensor | None = None) -> Tensor:
    if element is None:
        raise OpError("the optional is empty")
    return element
