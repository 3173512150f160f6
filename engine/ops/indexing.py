"""Ops that read or write elements at positions that the data gives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .. import dtypes
from ..errors import IndexOutOfRange, OpError
from ..ir.traits import Index
from ..primitives.checks import checked_axis, checked_choice, require_same_dtype
from ..primitives.elementwise import select
from ..primitives.indexing import nonzero, put_along_axis, put_nd, take, take_along_axis, take_nd
from ..primitives.structure import iota
from ..tracing.tensor import Tensor, literal
from ..values import describe, format_shape
from .constants import full
from .elementwise import mod
from .registry import op
from .shape import along_axis, broadcast_to
from .slicing import slice_axis

_COMBINATIONS = {
    "none": "replace",
    "add": "add",
    "mul": "multiply",
    "max": "maximum",
    "min": "minimum",
    "mean": "add",
}


@contextmanager
def from_zero(index: Tensor, table: Tensor) -> Iterator[Tensor]:
    """Gives the index in a form in which negative ones fail, as in PyTorch, LiteRT and ggml.

    The primitives would count them from the end.
    """
    if index.dtype not in dtypes.INTEGERS:
        raise OpError(f"indices must be integers, not {describe(index.value)}")
    wide = index.astype(dtypes.INT64)
    try:
        yield select(wide < 0, wide - max(table.shape, default=0), wide)
    except IndexOutOfRange as error:
        written = int(index.read()[error.position])
        raise IndexOutOfRange(written, error.position, error.axis, error.size) from None


@op("Gather", moves="first", indices=(Index(1),))
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take(x, indices, axis=checked_axis(axis, x.ndim))


@op("GatherElements", indices=(Index(1),))
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return take_along_axis(x, indices, axis=checked_axis(axis, x.ndim))


@op("GatherND", indices=(Index(1, axis=None),))
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return take_nd(x, indices, batch_dims=batch_dims)


@op("Scatter", indices=(Index(1),))
@op("ScatterElements", indices=(Index(1),))
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = checked_axis(axis, x.ndim)

    def put(target: Tensor, values: Tensor, combine: str) -> Tensor:
        return put_along_axis(target, indices, values, axis=axis, combine=combine)

    return _scatter(put, x, updates, reduction)


@op("ScatterND", indices=(Index(1, axis=None),))
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    def put(target: Tensor, values: Tensor, combine: str) -> Tensor:
        return put_nd(target, indices, values, combine=combine)

    return _scatter(put, x, updates, reduction)


def _scatter(
    put: Callable[[Tensor, Tensor, str], Tensor], x: Tensor, updates: Tensor, reduction: str
) -> Tensor:
    combine = checked_choice("reduction", reduction, _COMBINATIONS)
    require_same_dtype(x, updates)
    if combine not in ("add", "multiply"):
        return put(x, updates, combine)
    if reduction != "mean":
        return put(x.widened(), updates.widened(), combine).astype(x.dtype)
    is_integer = x.dtype in dtypes.INTEGERS
    wide = dtypes.INT64 if is_integer and x.dtype.itemsize < 8 else dtypes.accumulator(x.dtype)
    total = put(x.astype(wide), updates.astype(wide), combine)
    count = put(full(x.shape, 1, wide), full(updates.shape, 1, wide), combine)
    if is_integer:  # This mean rounds down, where division would truncate.
        total = total - mod(total, count)
    return (total / count).astype(x.dtype)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = checked_axis(axis, cache.ndim)
    others = [(*x.shape[:axis], x.ndim, *x.shape[axis + 1 :]) for x in (cache, update)]
    if axis == 0 or others[0] != others[1] or update.shape[axis] > cache.shape[axis]:
        raise OpError(
            f"cannot write {format_shape(update.shape)} into {format_shape(cache.shape)} "
            f"along axis {axis}"
        )
    positions = along_axis(iota(length=update.shape[axis], dtype=dtypes.INT64), axis, cache.ndim)
    if write_indices is not None:
        positions = positions + along_axis(write_indices, 0, cache.ndim)
    if checked_choice("mode", mode, {"linear": False, "circular": True}):
        positions = mod(positions, literal(cache.shape[axis], dtypes.INT64))
    elif write_indices is not None and (first := min(write_indices.ints(), default=0)) < 0:
        raise OpError(f"the write index {first} is negative")
    return put_along_axis(cache, broadcast_to(positions, update.shape), update, axis=axis)


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    return nonzero(x.differs("") if x.dtype == dtypes.STRING else x.astype(dtypes.BOOL))


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = x.reshape((x.size,)), 0
    axis = checked_axis(axis, x.ndim)
    kept = nonzero(slice_axis(condition.reshape((condition.size,)), 0, 0, x.shape[axis]))
    return take(x, kept.reshape((kept.size,)), axis=axis)


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if x.ndim < 2 or {batch_axis, time_axis} != {0, 1}:
        raise OpError(
            f"batch_axis {batch_axis} and time_axis {time_axis} "
            f"must be the first two axes of {format_shape(x.shape)}"
        )
    batch, duration = x.shape[batch_axis], x.shape[time_axis]
    if lengths.shape != (batch,):
        raise OpError(
            f"a batch of {batch} needs as many lengths, not {format_shape(lengths.shape)}"
        )
    for length in lengths.ints():
        if not 0 <= length <= duration:
            raise OpError(f"the length {length} is not between 0 and {duration}")
    if not x.size:
        return x
    times = along_axis(iota(length=duration, dtype=lengths.dtype), time_axis, x.ndim)
    ends = along_axis(lengths, batch_axis, x.ndim)
    sources = select(times < ends, ends - 1 - times, times)
    return take_along_axis(x, broadcast_to(sources, x.shape), axis=time_axis)
