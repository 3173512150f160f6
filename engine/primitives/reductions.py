"""Primitives that fold or order the elements along axes. None widens the dtype."""

import math
from collections.abc import Sequence

import numpy as np

from .. import dtypes, kernel_set
from ..compiled import native
from ..errors import OpError
from ..host.threads import thread_count
from ..tracing.tensor import Computation, primitive, staged
from ..values import Array
from .chains import OPERATIONS
from .checks import checked_axes, checked_axis

# einsum is three times faster than a pairwise sum, and about as accurate up to this length.
_LONGEST_PLAIN_SUM = 1024
_LONGEST_TRANSPOSED_ROW = 32
_FEWEST_ROWS = 64
_COMPILED_ROWS = range(16, 4097)  # A longer sum is more accurate if it is taken pairwise.


def _are_short_rows(x: Array, axes: tuple[int, ...], longest: int) -> bool:
    """Whether x is reduced along many short rows, on which NumPy's reductions are slow."""
    return axes == (x.ndim - 1,) and x.shape[-1] <= min(longest, x.size // _FEWEST_ROWS)


def _prepare_rows(
    step: str, x: Array, axes: tuple[int, ...], keepdims: bool, on_numpy: Computation
) -> Computation:
    """Folds on the compiled kernels if the axes are the last ones, and x comes in row order."""
    kept, operation = x.ndim - len(axes), OPERATIONS[step]
    are_rows = min(axes, default=0) == kept and math.prod(x.shape[kept:]) in _COMPILED_ROWS
    if not (are_rows and x.size and x.dtype == dtypes.FLOAT32 and kernel_set.is_compiled):
        return on_numpy
    shape = x.shape[:kept] + (1,) * len(axes) * keepdims

    def compute(x: Array) -> Array:
        if not x.flags.c_contiguous:
            return on_numpy(x)
        native.fold_rows(operation, x, result := np.empty(shape, x.dtype), thread_count())
        return result

    return compute


@primitive("reduction")
@staged
def reduce_sum(x: Array, *, axes: Sequence[int], keepdims: bool = False) -> Computation:
    """The sum over axes"""
    axes = checked_axes(axes, x.ndim)
    return _prepare_rows("add", x, axes, keepdims, lambda x: _sum(x, axes, keepdims))


def _sum(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    if x.dtype == dtypes.FLOAT32 and _are_short_rows(x, axes, _LONGEST_PLAIN_SUM):
        sums = np.einsum("...i->...", x)
        return sums[..., None] if keepdims else sums
    return np.add.reduce(x, axes, x.dtype, keepdims=keepdims)


@primitive("reduction")
def reduce_prod(x: Array, *, axes: Sequence[int], keepdims: bool = False) -> Array:
    """The product over axes"""
    return np.multiply.reduce(x, checked_axes(axes, x.ndim), x.dtype, keepdims=keepdims)


@primitive("reduction")
@staged
def reduce_max(x: Array, *, axes: Sequence[int], keepdims: bool = False) -> Computation:
    """The largest element over axes; NaN wins, and none gives the lowest value"""
    axes, lowest = checked_axes(axes, x.ndim), dtypes.extremes(x.dtype)[0]
    return _prepare_rows(
        "maximum", x, axes, keepdims, lambda x: _extreme(np.maximum, x, axes, keepdims, lowest)
    )


@primitive("reduction")
def reduce_min(x: Array, *, axes: Sequence[int], keepdims: bool = False) -> Array:
    """The smallest element over axes; NaN wins, and none gives the highest value"""
    return _extreme(
        np.minimum, x, checked_axes(axes, x.ndim), keepdims, dtypes.extremes(x.dtype)[1]
    )


def _extreme(
    fold: np.ufunc, x: Array, axes: tuple[int, ...], keepdims: bool, start: float
) -> Array:
    if _are_short_rows(x, axes, _LONGEST_TRANSPOSED_ROW):
        result = fold.reduce(np.ascontiguousarray(np.moveaxis(x, -1, 0)), initial=start)
        return result[..., None] if keepdims else result
    return fold.reduce(x, axes, keepdims=keepdims, initial=start)


def _nonempty_axis(x: Array, axis: int) -> int:
    axis = checked_axis(axis, x.ndim)
    if x.shape[axis] == 0:
        raise OpError(f"axis {axis} is empty, so no element can be chosen")
    return axis


@primitive("reduction")
def argmax(x: Array, *, axis: int, keepdims: bool = False) -> Array:
    """The position of the first largest element along an axis"""
    return np.argmax(x, _nonempty_axis(x, axis), keepdims=keepdims).astype(dtypes.INT64)


@primitive("reduction")
def argmin(x: Array, *, axis: int, keepdims: bool = False) -> Array:
    """The position of the first smallest element along an axis"""
    return np.argmin(x, _nonempty_axis(x, axis), keepdims=keepdims).astype(dtypes.INT64)


@primitive("reduction")
def cumsum(x: Array, *, axis: int) -> Array:
    """The running sum along an axis"""
    return np.cumsum(x, checked_axis(axis, x.ndim), x.dtype)


@primitive("reduction")
def cumprod(x: Array, *, axis: int) -> Array:
    """The running product along an axis"""
    return np.cumprod(x, checked_axis(axis, x.ndim), x.dtype)


@primitive("reduction")
def argsort(x: Array, *, axis: int, descending: bool = False) -> Array:
    """The positions that sort an axis; equal elements keep their order, and NaN is the largest"""
    axis = checked_axis(axis, x.ndim)
    x = x.astype(dtypes.native(x.dtype), copy=False)
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


@primitive("reduction", sized_by_values=True)
def unique(x: Array, *, axis: int) -> tuple[Array, Array]:
    """Where each distinct slice of an axis first occurs, in sorted order; and each slice's rank"""
    slices = np.moveaxis(x.astype(dtypes.native(x.dtype)), checked_axis(axis, x.ndim), 0)
    if not len(slices):
        return np.empty(0, dtypes.INT64), np.empty(0, dtypes.INT64)
    # NumPy cannot order slices of strings, but it can order slices of their ranks.
    ranks = np.unique(slices, return_inverse=True)[1].reshape(slices.shape)
    _, first, inverse = np.unique(ranks, return_index=True, return_inverse=True, axis=0)
    return first, inverse.reshape(-1)
