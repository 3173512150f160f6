"""Primitives that look elements up by index. A negative index counts from the end."""

import numpy as np

from ..errors import OpError
from ..memory import ensure_fits
from ..tensor import primitive
from ..values import Array, Value, describe
from .checks import checked_axis, checked_indices


@primitive("structure")
def take(x: Array, indices: Array, *, axis: int) -> Array:
    """Picks whole slices along an axis; the indices' shape takes that axis' place"""
    axis = checked_axis(axis, x.ndim)
    indices = checked_indices(indices, x.shape[axis], axis)
    ensure_fits((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype)
    return np.asarray(np.take(x, indices, axis), x.dtype)


@primitive("structure")
def take_along_axis(x: Array, indices: Array, *, axis: int) -> Array:
    """Picks one element for each index: the index replaces its own coordinate on an axis"""
    return x[_coordinates(x, indices, axis)]


@primitive("structure")
def put_along_axis(
    x: Array, indices: Array, updates: Array, *, axis: int, combine: str = "replace"
) -> Array:
    """Writes one element for each index, combining by replace, add, multiply, maximum or minimum"""
    if indices.shape != updates.shape:
        raise OpError(f"the indices are {describe(indices)} but the updates {describe(updates)}")
    return combined_at(x, _coordinates(x, indices, axis), updates, combine)


def _coordinates(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    axis = checked_axis(axis, x.ndim)
    if indices.ndim != x.ndim:
        raise OpError(f"the data has rank {x.ndim} but the indices have rank {indices.ndim}")
    for other, (size, wanted) in enumerate(zip(x.shape, indices.shape)):
        if other != axis and wanted > size:
            raise OpError(f"axis {other} is {wanted} in the indices but only {size} in the data")
    coordinates = list(np.indices(indices.shape, sparse=True))
    coordinates[axis] = checked_indices(indices, x.shape[axis], axis)
    return tuple(coordinates)


def combined_at(x: Array, where: tuple[Array, ...], updates: Array, combine: str) -> Array:
    """A copy of x with the updates written or folded in."""
    if x.dtype != updates.dtype:
        raise OpError(f"the data is {describe(x)} but the updates are {describe(updates)}")
    result: Value = x.copy()
    if combine == "replace":
        result[where] = updates
    elif combine in ("add", "multiply", "maximum", "minimum"):
        getattr(np, combine).at(result, where, updates)
    else:
        raise OpError(f"{combine} is not replace, add, multiply, maximum or minimum")
    return result
