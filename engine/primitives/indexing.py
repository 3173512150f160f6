"""Primitives that look elements up by index. A negative index counts from the end."""

from functools import partial

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import Computation, primitive, staged
from ..values import Array, Value, describe, format_shape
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
    coordinates = _grid(indices.shape)
    coordinates[axis] = checked_indices(indices, x.shape[axis], axis)
    return tuple(coordinates)


def _grid(shape: tuple[int, ...]) -> list[Array]:
    """The positions along each axis. An empty shape has none, however long its other axes."""
    if 0 in shape:
        return [np.zeros(shape, np.intp)] * len(shape)
    return list(np.indices(shape, sparse=True))


@primitive("structure")
def take_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    """Picks one slice for each row of indices, which gives its coordinates after the batch axes"""
    where = _row_coordinates(x, indices, batch_dims)
    ensure_fits((*indices.shape[:-1], *x.shape[len(where) - 1 :]), x.dtype)
    return x[None][(*where, ...)]


@primitive("structure")
@staged
def put_nd(x: Array, indices: Array, updates: Array, *, combine: str = "replace") -> Computation:
    """Writes one slice for each row of indices, combining as put_along_axis does"""
    in_general = partial(_put_nd, combine=combine)

    def whole_rows(x: Array, indices: Array, updates: Array) -> Array:
        result = x.copy()
        try:
            result[indices[:, 0]] = updates
        except IndexError:
            return in_general(x, indices, updates)  # It says which index is out of range.
        return result

    are_rows = x.size and x.ndim and indices.shape[1:] == (1,) and indices.dtype.kind == "i"
    fit = (updates.shape, updates.dtype) == (indices.shape[:1] + x.shape[1:], x.dtype)
    return whole_rows if are_rows and fit and combine == "replace" else in_general


def _put_nd(x: Array, indices: Array, updates: Array, *, combine: str) -> Array:
    where = _row_coordinates(x, indices, 0)
    wanted = (*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    if updates.shape != wanted:
        raise OpError(
            f"the updates are {format_shape(updates.shape)}, but the indices "
            f"{format_shape(indices.shape)} select {format_shape(wanted)} of the data"
        )
    return combined_at(x[None], (*where, ...), updates, combine)[0, ...]


def _row_coordinates(x: Array, indices: Array, batch_dims: int) -> tuple[Array, ...]:
    """Coordinates into `x[None]`: the extra axis lets an empty row stand for all of x."""
    if not 0 <= batch_dims < indices.ndim:
        raise OpError(f"the indices have rank {indices.ndim}, and batch_dims is {batch_dims}")
    rows, end = indices.shape[:-1], batch_dims + indices.shape[-1]
    if end > x.ndim:
        raise OpError(f"the indices address {end} axes, but the data has only {x.ndim}")
    if x.shape[:batch_dims] != rows[:batch_dims]:
        raise OpError(
            f"the batch axes are {format_shape(x.shape[:batch_dims])} in the data "
            f"but {format_shape(rows[:batch_dims])} in the indices"
        )
    columns = np.moveaxis(checked_indices(indices, x.shape[batch_dims:end], batch_dims), -1, 0)
    return np.zeros(rows, np.intp), *_grid(rows)[:batch_dims], *columns


@primitive("structure", sized_by_values=True)
def nonzero(x: Array) -> Array:
    """The coordinates of the true elements, one column each, in row-major order"""
    ensure_fits((x.ndim, int(np.count_nonzero(x))), dtypes.INT64)
    return np.argwhere(x).T


def combined_at(x: Array, where: tuple[Value, ...], updates: Array, combine: str) -> Array:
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
