"""Primitives whose positions or lengths are operands. A position outside is moved inside."""

from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import primitive
from ..values import Array, describe, format_shape
from .checks import checked_axis, require_same_dtype


def _clamped(number: Array, highest: int, role: str) -> int:
    if number.dtype not in dtypes.INTEGERS or number.size != 1:
        raise OpError(f"{role} must be a single integer, not {describe(number)}")
    return max(0, min(number.item(), highest))


def require_fitting_window(x: Array, sizes: Sequence[int]) -> None:
    if len(sizes) != x.ndim or not all(0 <= size <= whole for size, whole in zip(sizes, x.shape)):
        raise OpError(f"a slice of {format_shape(sizes)} does not fit in {describe(x)}")


def _window(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    require_fitting_window(x, sizes)
    if len(starts) != x.ndim:
        raise OpError(f"{describe(x)} needs {x.ndim} starts, one for each axis, not {len(starts)}")
    firsts = [
        _clamped(start, whole - size, "a start")
        for start, whole, size in zip(starts, x.shape, sizes)
    ]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes))


@primitive("structure")
def dynamic_slice(x: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    """A slice of fixed size, from one scalar start for each axis"""
    return x[(*_window(x, starts, slice_sizes), ...)]


@primitive("structure")
def dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    """x with the update written over it, from one scalar start for each axis"""
    require_same_dtype(x, update)
    result = x.copy()
    result[(*_window(x, starts, update.shape), ...)] = update
    return result


@primitive("host", reads_only="shape")
def shape_of(x: Array, *, axis: int) -> Array:
    """The length of one axis, as an int64 scalar"""
    return np.array(x.shape[checked_axis(axis, x.ndim)], dtypes.INT64)


@primitive("host", sized_by_values=True)
def dynamic_truncate(x: Array, length: Array, *, axis: int) -> Array:
    """Keeps at most `length` elements from the start of an axis"""
    axis = checked_axis(axis, x.ndim)
    return x[(slice(None),) * axis + (slice(_clamped(length, x.shape[axis], "the length")),)]


@primitive("host")
def pad_to_match(x: Array, reference: Array, *, axis: int) -> Array:
    """Appends zeros to an axis, up to its length in the reference; never cuts"""
    wanted = reference.shape[checked_axis(axis, reference.ndim)]
    axis = checked_axis(axis, x.ndim)
    if wanted <= x.shape[axis]:
        return x
    shape = (*x.shape[:axis], wanted, *x.shape[axis + 1 :])
    ensure_fits(shape, x.dtype)
    result = dtypes.zeros(shape, x.dtype)
    result[tuple(map(slice, x.shape))] = x
    return result
