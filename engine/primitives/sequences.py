"""Sequences are lists of tensors of one dtype. A negative position counts from the end."""

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..tracing.tensor import primitive
from ..values import Array, Value, describe
from .checks import checked_sequence, require_same_dtype


def _checked_position(sequence: Value, position: Array, *, past_end: bool = False) -> int:
    length = len(checked_sequence(sequence))
    if position.size != 1 or position.dtype not in dtypes.INTEGERS:
        raise OpError(f"the position must be one integer, not {describe(position)}")
    index = int(position.item())
    if not -length <= index < length + past_end:
        raise OpError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


@primitive("sequence")
def sequence_construct(*items: Array) -> list[Array]:
    """A sequence of the operands"""
    require_same_dtype(*items)
    return list(items)


@primitive("sequence", reads_only="length")
def sequence_length(sequence: Value) -> Array:
    """The number of tensors, as an int64 scalar"""
    return np.array(len(checked_sequence(sequence)), dtypes.INT64)


@primitive("sequence")
def sequence_at(sequence: Value, position: Array) -> Array:
    """The tensor at a position"""
    return sequence[_checked_position(sequence, position)]


@primitive("sequence")
def sequence_insert(sequence: Value, item: Array, position: Array) -> list[Array]:
    """The sequence with one more tensor, before a position"""
    index = _checked_position(sequence, position, past_end=True)
    require_same_dtype(*sequence[:1], item)
    return [*sequence[:index], item, *sequence[index:]]


@primitive("sequence")
def sequence_erase(sequence: Value, position: Array) -> list[Array]:
    """The sequence without the tensor at a position"""
    index = _checked_position(sequence, position)
    return sequence[:index] + sequence[index + 1 :]
