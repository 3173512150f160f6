"""Ops that read or write elements at positions that the data gives."""

from ....ir.traits import Index
from ....ops.coding import dequantised
from ....ops.constants import full
from ....ops.indexing import from_zero, non_zero
from ....ops.quantization import dequantize_linear
from ....ops.shape import along_axis, unsqueeze
from ....primitives.checks import checked_axis
from ....primitives.elementwise import select
from ....primitives.indexing import put_nd, take, take_nd
from ....primitives.structure import iota
from ....tracing.tensor import Tensor
from .registry import Coding, op


@op("GATHER", like="Gather", on_codes=True)
def gather(x: Tensor, indices: Tensor, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    axis, batch = checked_axis(axis, x.ndim), batch_dims + indices.ndim * (batch_dims < 0)
    if not batch:
        with from_zero(indices, x) as at:
            return take(x, at, axis=axis)
    x = x.transpose((*range(batch), axis, *range(batch, axis), *range(axis + 1, x.ndim)))
    y = gather_nd(x, unsqueeze(indices, axes=(-1,)), batch_dims=batch)
    between = range(indices.ndim, indices.ndim + axis - batch)
    picked = range(batch, indices.ndim)
    return y.transpose((*range(batch), *between, *picked, *range(between.stop, y.ndim)))


@op("GATHER_ND", like="GatherND", on_codes=True)
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    with from_zero(indices, x) as at:
        return take_nd(x, at, batch_dims=batch_dims)


@op("EMBEDDING_LOOKUP", indices=(Index(0, table=1),))
def embedding_lookup(ids: Tensor, table: Tensor, *, coding: Coding) -> Tensor:
    """Of a quantised table, only the rows that are taken are turned into numbers."""
    rows, how = gather(table, ids), coding.inputs[1]
    if how is None or coding.output:
        return rows
    if not how.scale.ndim:
        return dequantised(rows, how)
    scales = take(Tensor(how.scale), ids, axis=0)
    return dequantize_linear(rows, scales, axis=how.axis, block_size=how.block_size)


@op("SCATTER_ND", on_codes=True)
def scatter_nd(indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    with from_zero(indices, zeros := full(shape.ints(), 0, updates.dtype)) as at:
        return put_nd(zeros, at, updates, combine="add")


@op("ONE_HOT")
def one_hot(indices: Tensor, depth: Tensor, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    hot = unsqueeze(indices, axes=(axis,))
    classes = along_axis(iota(length=depth.item(), dtype=indices.dtype), axis, hot.ndim)
    return select(hot.equals(classes), on.reshape(()), off.reshape(()))


@op("WHERE")
def where(condition: Tensor) -> Tensor:
    return non_zero(condition).transpose((1, 0))
