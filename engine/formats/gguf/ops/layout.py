"""ggml's ops that move elements, or pick some."""

import math
from collections.abc import Sequence
from itertools import pairwise

from .... import dtypes
from ....errors import OpError
from ....ir.traits import Index
from ....ops.constants import full
from ....ops.indexing import from_zero
from ....primitives import structure
from ....primitives.indexing import put_along_axis, put_nd, take, take_nd
from ....primitives.reductions import argmax, argsort
from ....primitives.structure import broadcast_in_dim, concatenate, iota, slice_
from ....tracing.tensor import Tensor, literal
from ....values import describe, is_packed
from ..blocks import take_unpacked
from ..llama import DTYPES
from .registry import op, with_rank

Sizes = Sequence[int]


def cut(x: Tensor, start: int, end: int, axis: int = -1) -> Tensor:
    first, limit = [0] * x.ndim, list(x.shape)
    first[axis], limit[axis] = start, end
    return x if end - start == x.shape[axis] else slice_(x, start=first, limit=limit)


# After its own inputs, an op with a `shape` may have one that only tells the number of tokens.


@op("RESHAPE", moves="first", passes_all_on=True, view="if_in_order")
@op("CONT", moves="first", passes_all_on=True)
def reshape(x: Tensor, *_: Tensor, shape: Sizes) -> Tensor:
    return x.reshape(shape)


@op("CPY DUP", recodes="cast", casts=True)
def copy(x: Tensor, *_: Tensor, shape: Sizes, type: str) -> Tensor:
    return x.astype(DTYPES[type]).reshape(shape)


@op("VIEW", "_ _", moves="first", view="strided")
def view(x: Tensor, *_: Tensor, shape: Sizes, strides: Sizes = (), offset: int = 0) -> Tensor:
    """The strides and the offset count the elements of x, in row order."""
    if not strides:
        return x.reshape(shape)
    if 0 in shape:
        return full(shape, 0, x.dtype)
    axes = sorted((at for at, size in enumerate(shape) if size > 1), key=lambda at: -strides[at])
    # Nearly always it is a block of x, once x has an axis for each stride.
    steps = [x.size, *(strides[at] for at in axes), 1]
    if all(inner and not outer % inner for outer, inner in pairwise(steps)):
        grid = [outer // inner for outer, inner in pairwise(steps)]
        start = [offset % outer // inner for outer, inner in pairwise(steps)]
        limit = [first + size for first, size in zip(start, [*(shape[at] for at in axes), 1])]
        if all(map(int.__le__, limit, grid)):
            kept = len(grid) - (grid[-1] == 1 and len(grid) > 1)
            block = x.reshape(grid[:kept])
            if (start, limit) != ([0] * len(grid), grid):
                block = slice_(block, start=start[:kept], limit=limit[:kept])
            order = sorted(range(len(axes)), key=axes.__getitem__)
            return block.transpose([*order, *range(len(axes), kept)]).reshape(shape)
    return take(x.reshape([x.size]), _places(shape, strides, offset), axis=0)


def _places(shape: Sizes, strides: Sizes, offset: int) -> Tensor:
    places = literal(offset, dtypes.INT64)
    for size, stride in zip(shape, strides):
        places = places.reshape([*places.shape, 1]) + iota(length=size, dtype=dtypes.INT64) * stride
    return places


@op("Write", moves="all")
def write(whole: Tensor, part: Tensor, *, strides: Sizes, offset: int = 0) -> Tensor:
    """What a tensor holds after an op has written to a view of it."""
    places = _places(part.shape, strides, offset).reshape([part.size, 1])
    flat = put_nd(whole.reshape([whole.size]), places, part.reshape([part.size]))
    return flat.reshape(whole.shape)


@op("PERMUTE", "axes:i " * 4, moves="first", view="strided")
def permute(x: Tensor, *, axes: Sizes) -> Tensor:
    """Axis i goes to place axes[i]."""
    rank = max(x.ndim, *(max(at, to) + 1 for at, to in enumerate(axes) if at != to), 1)
    order = [rank - 1 - axes.index(to) for to in reversed(range(rank))]
    return with_rank(x, rank).transpose(order)


@op("TRANSPOSE", "_ _ _ _", moves="first", view="strided")
def transpose(x: Tensor) -> Tensor:
    return permute(x, axes=(1, 0, 2, 3))


@op("CONCAT", "dim:i", moves="all")
def concat(x: Tensor, y: Tensor, *, dim: int) -> Tensor:
    rank = max(x.ndim, y.ndim, dim + 1)
    return concatenate(with_rank(x, rank), with_rank(y, rank), axis=rank - 1 - dim)


@op("REPEAT", moves="first", passes_all_on=True)
def repeat(x: Tensor, *_: Tensor, shape: Sizes) -> Tensor:
    x = with_rank(x, len(shape))
    if any(size % own for size, own in zip(shape, x.shape)):
        raise OpError(f"cannot repeat {describe(x.value)} to fill {list(shape)}")
    pairs = [length for size, own in zip(shape, x.shape) for length in (size // own, own)]
    return broadcast_in_dim(x, shape=pairs, dimensions=[*range(1, len(pairs), 2)]).reshape(shape)


@op("PAD", "edges:i " * 8)
def pad(x: Tensor, *, edges: Sizes) -> Tensor:
    """`edges` has the zeros before and after each axis."""
    low, high = edges[-2::-2], edges[::-2]
    return structure.pad(with_rank(x, 4), literal(0, x.dtype), low=low, high=high)


@op("FILL", "value:f", reads_only="shape")
def fill(x: Tensor, *, value: float) -> Tensor:
    return full(x.shape, value, x.dtype)


@op("ARANGE", "start:f _ step:f", reads_only="shape")
def arange(*_: Tensor, shape: Sizes, start: float, step: float) -> Tensor:
    return iota(length=math.prod(shape), dtype=dtypes.FLOAT32) * step + start


@op("GET_ROWS", moves="first", indices=(Index(1, axis=-2),))
def get_rows(table: Tensor, rows: Tensor) -> Tensor:
    """With more axes in front, each matrix of the table has its own rows."""
    table = with_rank(table, rows.ndim + 1)
    with from_zero(rows if rows.ndim == 1 else rows.reshape([*rows.shape, 1]), table) as at:
        if is_packed(table):
            return take_unpacked(table, at, axis=0)
        if rows.ndim == 1:
            return take(table, at, axis=0).widened()
        return take_nd(table, at, batch_dims=rows.ndim - 1).widened()


@op("SET_ROWS")
def set_rows(new: Tensor, rows: Tensor, table: Tensor) -> Tensor:
    table = with_rank(table, max(table.ndim, 2))
    new, rows = with_rank(new.astype(table.dtype), table.ndim), rows.reshape([*rows.shape, 1])
    if table.ndim == 2:
        return put_nd(table, rows, new)
    rows = repeat(rows, shape=new.shape)
    return put_along_axis(table, rows, new, axis=table.ndim - 2)


@op("ARGSORT", "descending:i")
def argsort_rows(x: Tensor, *, descending: int) -> Tensor:
    return argsort(x, axis=x.ndim - 1, descending=bool(descending)).astype(dtypes.INT32)


@op("ARGMAX")
def argmax_rows(x: Tensor) -> Tensor:
    return argmax(with_rank(x, 2), axis=1).astype(dtypes.INT32)
