"""Primitives that move elements without computing. They give views where NumPy allows."""

import math
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import Computation, primitive, staged
from ..values import Array, describe, format_shape
from .checks import checked_axes, checked_axis, require_same_dtype

_HAVE_BUFFERS = frozenset(dtype for dtype in dtypes.ONNX_CODE if dtype.isbuiltin == 1) - {
    dtypes.STRING
}


def _require_one_per_axis(x: Array, **lists: Sequence[int]) -> None:
    for name, numbers in lists.items():
        if len(numbers) != x.ndim:
            raise OpError(
                f"{name} {list(numbers)} has {len(numbers)} entries, "
                f"but {describe(x)} has rank {x.ndim}"
            )


@primitive("structure", reshapes=True, moves="first", passes_all_on=True, view="if_in_order")
@staged
def reshape(x: Array, *, shape: Sequence[int]) -> Computation:
    """The same elements in another shape"""
    if min(shape, default=0) < 0 or math.prod(shape) != x.size:
        raise OpError(
            f"cannot reshape {format_shape(x.shape)} ({x.size} elements) "
            f"into {format_shape(shape)} ({math.prod(shape)} elements)"
        )
    return lambda x: x.reshape(shape)


@primitive("structure", moves="first", view="strided")
@staged
def transpose(x: Array, *, permutation: Sequence[int]) -> Computation:
    """Reorders the axes"""
    _require_one_per_axis(x, permutation=permutation)
    order = checked_axes(permutation, x.ndim)
    return lambda x: x.transpose(order)


@primitive("structure", passes_all_on=True)
@staged
def broadcast_in_dim(x: Array, *, shape: Sequence[int], dimensions: Sequence[int]) -> Computation:
    """Repeats x to fill a shape; its axis i becomes axis dimensions[i]"""
    _require_one_per_axis(x, dimensions=dimensions)
    if min(shape, default=0) < 0:
        raise OpError(f"the shape {format_shape(shape)} has a negative size")
    ensure_fits(shape, x.dtype)
    targets = checked_axes(dimensions, len(shape))
    aligned = [1] * len(shape)
    for size, target in zip(x.shape, targets):
        if size not in (1, shape[target]):
            raise OpError(
                f"cannot broadcast {format_shape(x.shape)} to {format_shape(shape)}: "
                f"axis {target} is {size}, not 1 or {shape[target]}"
            )
        aligned[target] = size
    order = sorted(range(x.ndim), key=targets.__getitem__)
    return lambda x: stretched(x.transpose(order).reshape(aligned), shape)


def stretched(x: Array, shape: Sequence[int]) -> Array:
    """`np.broadcast_to` for a shape of the same rank that is known to fit, in less time."""
    if not (x.flags.c_contiguous and x.size and x.dtype in _HAVE_BUFFERS):
        return np.broadcast_to(x, shape)
    strides = [0 if size == 1 else stride for size, stride in zip(x.shape, x.strides)]
    view = np.ndarray(shape, x.dtype, x, 0, strides)
    view.setflags(write=False)
    return view


@primitive("structure", moves="first", view="strided")
@staged
def slice_(
    x: Array, *, start: Sequence[int], limit: Sequence[int], strides: Sequence[int] | None = None
) -> Computation:
    """The elements from start up to limit on each axis, at positive strides"""
    strides = (1,) * x.ndim if strides is None else strides
    _require_one_per_axis(x, start=start, limit=limit, strides=strides)
    for axis, (first, end, stride, size) in enumerate(zip(start, limit, strides, x.shape)):
        if not 0 <= first <= end <= size or stride < 1:
            raise OpError(f"cannot slice {first}:{end}:{stride} from axis {axis} of size {size}")
    return itemgetter((*map(slice, start, limit, strides), ...))


@primitive("structure")
def pad(
    x: Array,
    value: Array,
    *,
    low: Sequence[int],
    high: Sequence[int],
    interior: Sequence[int] | None = None,
) -> Array:
    """Puts a value before, after and between the elements; negative edges cut"""
    interior = (0,) * x.ndim if interior is None else interior
    _require_one_per_axis(x, low=low, high=high, interior=interior)
    require_same_dtype(x, value)
    if value.size != 1:
        raise OpError(f"the padding must be a single value, not {describe(value)}")
    shape, sources, targets = [], [], []
    for axis, (size, before, after, between) in enumerate(zip(x.shape, low, high, interior)):
        step = between + 1
        length = before + max((size - 1) * step + 1, 0) + after
        if length < 0 or between < 0:
            raise OpError(f"cannot pad axis {axis} of size {size} by {before} and {after}")
        first = max(-(before // step), 0)
        count = max(min(size, -((before - length) // step)) - first, 0)
        shape.append(length)
        sources.append(slice(first, first + count))
        targets.append(slice(before + first * step, before + (first + count) * step, step))
    ensure_fits(shape, x.dtype)
    result = np.full(shape, value.reshape(()), x.dtype)
    result[tuple(targets)] = x[tuple(sources)]
    return result


@primitive("structure")
@staged
def concatenate(*parts: Array, axis: int) -> Computation:
    """Joins tensors along an axis"""
    if not parts:
        raise OpError("there is nothing to concatenate")
    require_same_dtype(*parts)
    shape = list(parts[0].shape)
    axis = checked_axis(axis, len(shape))
    for part in parts[1:]:
        if part.ndim != len(shape):
            raise _conflict(shape, part, f": their ranks are {len(shape)} and {part.ndim}")
        for other, (size, its_size) in enumerate(zip(shape, part.shape)):
            if other != axis and size != its_size:
                reason = f" on axis {axis}: axis {other} is {size} and {its_size}"
                raise _conflict(shape, part, reason)
    shape[axis] = sum(part.shape[axis] for part in parts)
    ensure_fits(shape, parts[0].dtype)
    return lambda *parts: np.concatenate(parts, axis)


def _conflict(shape: Sequence[int], part: Array, reason: str) -> OpError:
    both = f"{format_shape(shape)} and {format_shape(part.shape)}"
    return OpError(f"cannot concatenate {both}{reason}")


@primitive("structure")
@staged
def reverse(x: Array, *, axes: Sequence[int]) -> Computation:
    """Reverses the order along some axes"""
    axes = checked_axes(axes, x.ndim)
    return itemgetter((*(slice(None, None, -1 if at in axes else 1) for at in range(x.ndim)), ...))


def _triangle(x: Array, diagonal: int) -> Array:
    if x.ndim < 2:
        raise OpError(f"a triangle needs at least two axes, not {describe(x)}")
    rows, columns = x.shape[-2:]
    return np.tri(rows, columns, max(-rows, min(diagonal, columns)), dtype=bool)


@primitive("structure")
def tril(x: Array, *, diagonal: int = 0) -> Array:
    """Zeroes the elements above a diagonal of the last two axes"""
    return np.where(_triangle(x, diagonal), x, dtypes.zeros((), x.dtype))


@primitive("structure")
def triu(x: Array, *, diagonal: int = 0) -> Array:
    """Zeroes the elements below a diagonal of the last two axes"""
    return np.where(_triangle(x, diagonal - 1), dtypes.zeros((), x.dtype), x)


@primitive("host", stored=True)
def constant(*, value: Array) -> Array:
    """A fixed tensor"""
    return value


@primitive("host")
def iota(*, length: int, dtype: dtypes.DType) -> Array:
    """0, 1, 2 ... up to a length"""
    ensure_fits((length,), dtypes.INT64)
    return np.arange(length).astype(dtype, copy=False)


@primitive("host", reads_only="shape")
def shape(x: Array) -> Array:
    """The length of every axis, as an int64 vector"""
    return np.array(x.shape, dtypes.INT64)
