"""StableHLO's gather and scatter. Each row of the indices gives the start of one window."""

from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..errors import LoadError, OpError
from ..host.memory import ensure_fits
from ..ir.traits import Index
from ..tracing.tensor import primitive
from ..values import Array, describe, format_shape
from .checks import checked_axes, checked_axis
from .dynamic import require_fitting_window
from .indexing import combined_at

_FAR = 2**62  # Outside every tensor, and still safe to add an offset to.


@primitive("structure", moves="first", indices=(Index(1),))
def gather(
    operand: Array,
    indices: Array,
    *,
    slice_sizes: Sequence[int | str],
    start_index_map: Sequence[int],
    offset_dims: Sequence[int] = (),
    collapsed_slice_dims: Sequence[int] = (),
    index_vector_dim: int = -1,
    operand_batching_dims: Sequence[int] = (),
    start_indices_batching_dims: Sequence[int] = (),
) -> Array:
    """Takes one slice for each row of indices; a start is moved so that its slice fits"""
    sizes = [_size(size, {"operand": operand, "indices": indices}) for size in slice_sizes]
    require_fitting_window(operand, sizes)
    kept = _window_axes(operand, (*collapsed_slice_dims, *operand_batching_dims), offset_dims)
    for axis, size in enumerate(sizes):
        if axis not in kept and size != min(1, operand.shape[axis]):
            raise OpError(f"axis {axis} is dropped, so its slice size must be 1, not {size}")
    batching = operand_batching_dims, start_indices_batching_dims
    starts = _starts(operand, indices, index_vector_dim, start_index_map, batching)
    starts = np.clip(
        starts, 0, np.array(operand.shape, dtypes.INT64) - np.array(sizes, dtypes.INT64)
    )
    gathered = operand[None][_coordinates(starts, {axis: sizes[axis] for axis in kept})]
    gathered = np.asarray(gathered, operand.dtype)
    places = checked_axes(offset_dims, gathered.ndim)
    return np.moveaxis(gathered, range(starts.ndim - 1, gathered.ndim), places)


@primitive("structure", indices=(Index(1),))
def scatter(
    operand: Array,
    indices: Array,
    updates: Array,
    *,
    scatter_dims_to_operand_dims: Sequence[int],
    update_window_dims: Sequence[int] = (),
    inserted_window_dims: Sequence[int] = (),
    index_vector_dim: int = -1,
    input_batching_dims: Sequence[int] = (),
    scatter_indices_batching_dims: Sequence[int] = (),
    combine: str = "replace",
) -> Array:
    """Writes or adds one window for each row of indices; what falls outside is dropped"""
    kept = _window_axes(operand, (*inserted_window_dims, *input_batching_dims), update_window_dims)
    batching = input_batching_dims, scatter_indices_batching_dims
    starts = _starts(operand, indices, index_vector_dim, scatter_dims_to_operand_dims, batching)
    places = checked_axes(update_window_dims, updates.ndim)
    window = {axis: updates.shape[place] for axis, place in zip(kept, places)}
    require_fitting_window(operand, [window.get(axis, 0) for axis in range(operand.ndim)])
    rows = np.moveaxis(updates, places, range(-len(places), 0))
    if rows.shape != (*starts.shape[:-1], *window.values()):
        raise OpError(
            f"the indices give {format_shape(starts.shape[:-1])} windows, "
            f"but the updates {format_shape(rows.shape[: rows.ndim - len(places)])}"
        )
    coordinates = np.broadcast_arrays(*_coordinates(starts, window))
    inside = np.all([(at >= 0) & (at < n) for at, n in zip(coordinates, operand[None].shape)], 0)
    where = tuple(at[inside] for at in coordinates)
    return combined_at(operand[None], where, rows[inside], combine)[0, ...]


def _size(size: int | str, operands: dict[str, Array]) -> int:
    """Works out a slice size, which is a number or an expression like `operand.shape[1] - 1`."""
    if not isinstance(size, str):
        return size
    from ..sizes import language

    def length(name: str) -> int:
        tensor, axis = language.split_axis_name(name)
        if tensor not in operands:
            raise OpError(f"{name} is neither operand.shape[AXIS] nor indices.shape[AXIS]")
        return operands[tensor].shape[checked_axis(axis, operands[tensor].ndim)]

    try:
        number = language.size_of(language.parse(size), length)
    except LoadError as error:
        raise OpError(str(error)) from None
    if not isinstance(number, int):
        raise OpError(f"the slice size {size} does not give a number")
    return number


def _window_axes(operand: Array, dropped: Sequence[int], places: Sequence[int]) -> list[int]:
    """The operand's axes that a window extends along. `places` has one entry for each."""
    dropped = checked_axes(dropped, operand.ndim)
    kept = [axis for axis in range(operand.ndim) if axis not in dropped]
    if len(kept) != len(places):
        raise OpError(
            f"a window of {describe(operand)} keeps {len(kept)} axes, "
            f"but {list(places)} places {len(places)}"
        )
    return kept


def _starts(
    operand: Array,
    indices: Array,
    vector_axis: int,
    index_map: Sequence[int],
    batching: tuple[Sequence[int], Sequence[int]],
) -> Array:
    """For each window, along the last axis, its start on every axis of the operand."""
    if indices.dtype.kind not in "iu":
        raise OpError(f"indices must be integers, not {describe(indices)}")
    if vector_axis == indices.ndim:
        indices = indices[..., None]
    vector_axis = checked_axis(vector_axis, indices.ndim)
    rows = np.moveaxis(indices, vector_axis, -1)
    if rows.shape[-1] != len(index_map):
        raise OpError(f"each index has {rows.shape[-1]} parts, for the axes {list(index_map)}")
    if len(batching[0]) != len(batching[1]):
        raise OpError(f"the batching axes {list(batching[0])} and {list(batching[1])} do not pair")
    axes = checked_axes((*index_map, *batching[0]), operand.ndim)
    ensure_fits((*rows.shape[:-1], operand.ndim), dtypes.INT64)
    starts = np.zeros((*rows.shape[:-1], operand.ndim), dtypes.INT64)
    starts[..., axes[: len(index_map)]] = np.where(
        rows > _FAR, np.int64(_FAR), rows.astype(dtypes.INT64)
    )
    positions = np.indices(rows.shape[:-1], sparse=True)
    paired = checked_axes((vector_axis, *batching[1]), indices.ndim)[1:]
    for axis, other in zip(axes[len(index_map) :], paired):
        if operand.shape[axis] != indices.shape[other]:
            raise OpError(
                f"a batching axis is {operand.shape[axis]} in the operand "
                f"but {indices.shape[other]} in the indices"
            )
        starts[..., axis] = positions[other - (other > vector_axis)]
    return starts


def _coordinates(starts: Array, window: dict[int, int]) -> tuple[Array, ...]:
    """The coordinates of every element of every window.

    They index `operand[None]`, whose extra axis lets an operand of rank 0 work too.
    """
    shape = (*starts.shape[:-1], *window.values())
    ensure_fits(shape, dtypes.INT64)
    offsets = dict(zip(window, np.indices(tuple(window.values()), sparse=True)))
    spread = (None,) * len(window)
    along = [starts[..., axis, *spread] + offsets.get(axis, 0) for axis in range(starts.shape[-1])]
    return np.broadcast_to(0, shape), *along
