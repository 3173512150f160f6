"""Operand checks that kernels and ops share. Each error gives the numbers that conflict."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from .. import dtypes
from ..errors import IndexOutOfRange, OpError
from ..tracing.tensor import Tensor
from ..values import Array, Value, describe, format_shape

Key = TypeVar("Key")
Choice = TypeVar("Choice")

_KINDS = {"bool": {dtypes.BOOL}, "integer": dtypes.INTEGERS, "floating-point": dtypes.INEXACT}

MAX_PARTS = 1_000_000


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise OpError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def checked_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    result = tuple([checked_axis(axis, rank) for axis in axes])
    if len(set(result)) < len(result):
        raise OpError(f"the axes {list(axes)} name one axis twice")
    return result


def require_few_parts(count: int, what: str) -> None:
    """For work that takes an instruction for each part: an empty tensor may have any number."""
    if count > MAX_PARTS:
        raise OpError(f"that makes {count:,} {what}; the limit is {MAX_PARTS:,}")


def checked_choice(name: str, given: Key, choices: Mapping[Key, Choice]) -> Choice:
    """Looks up the value of an attribute in `choices`. The error lists the allowed ones."""
    if given not in choices:
        raise OpError(f"{name} is {given}, not one of {', '.join(map(str, choices))}")
    return choices[given]


def checked_dtype(onnx_code: int) -> dtypes.DType:
    if onnx_code not in dtypes.BY_ONNX_CODE:
        raise OpError(f"{onnx_code} is not an ONNX element type")
    return dtypes.BY_ONNX_CODE[onnx_code]


def checked_sequence(value: Value) -> list[Array]:
    if not isinstance(value, list):
        raise OpError(f"expected a sequence, got {describe(value)}")
    return value


def require_same_dtype(*operands: Array | Tensor) -> None:
    for operand in operands[1:]:
        if operand.dtype != operands[0].dtype:
            first, other = dtypes.name_of(operands[0].dtype), dtypes.name_of(operand.dtype)
            raise OpError(f"the operands differ in dtype: {first} and {other}")


def of_kind(kind: str, x: Tensor) -> Tensor:
    """Gives x if its dtype is of this kind.

    For ops whose primitives accept more than they should.
    """
    if x.dtype not in _KINDS[kind]:
        raise OpError(f"the op needs {kind} values, not {describe(x.value)}")
    return x


def broadcast_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    rank = max(map(len, shapes))
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                raise OpError(
                    f"cannot broadcast {' with '.join(map(format_shape, shapes))}: "
                    f"axis {axis} is {result[axis]} in one and {size} in the other"
                )
    return tuple(result)


def checked_indices(indices: Array, sizes: int | Sequence[int], axis: int) -> Array:
    """Checks that indices are in range, and makes negative ones count from the start.

    If `sizes` has several, the indices' last axis has a column for each, starting at `axis`.
    """
    if indices.dtype.kind not in "iu":
        raise OpError(f"indices must be integers, not {describe(indices)}")
    if indices.ndim == 0 and isinstance(sizes, int) and 0 <= indices.item() < sizes:
        return indices  # Shape arithmetic does this thousands of times.
    limits = np.asarray(sizes, dtypes.INT64)
    outside = (indices >= limits) | (indices < -limits)
    if outside.any():
        position = tuple(map(int, np.unravel_index(outside.argmax(), indices.shape)))
        part = position[-1] if limits.ndim else 0
        raise IndexOutOfRange(int(indices[position]), position, axis + part, int(limits.flat[part]))
    indices = indices.astype(dtypes.INT64, copy=False)
    return np.where(indices < 0, indices + limits, indices)


@lru_cache(maxsize=256)
def stand_in(shape: tuple[int, ...], dtype: dtypes.DType) -> Array:
    """An array that has the type of a value, and takes no memory."""
    return np.ndarray(shape, dtype, bytes(16), strides=(0,) * len(shape))
