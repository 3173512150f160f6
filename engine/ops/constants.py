"""Ops that make a tensor out of attributes, sizes or a few numbers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..primitives import structure
from ..primitives.checks import checked_axis, checked_choice, checked_dtype, require_same_dtype
from ..primitives.elementwise import select
from ..primitives.reductions import reduce_prod
from ..primitives.structure import iota
from ..tracing.tensor import Tensor, literal
from ..values import Array, describe
from .registry import op
from .shape import along_axis, broadcast_to, unsqueeze
from .slicing import slice_axis

_CONSTANT_DTYPES = {
    "value": None,
    "sparse_value": None,
    "value_float": dtypes.FLOAT32,
    "value_floats": dtypes.FLOAT32,
    "value_int": dtypes.INT64,
    "value_ints": dtypes.INT64,
    "value_string": dtypes.STRING,
    "value_strings": dtypes.STRING,
}


def full(shape: Sequence[int], number: complex, dtype: dtypes.DType) -> Tensor:
    return structure.broadcast_in_dim(literal(number, dtype), shape=tuple(shape), dimensions=())


@op("Constant", constant=True, stored=True)
def constant(**attrs: Any) -> Tensor:
    if len(attrs) != 1:
        raise OpError(f"a constant has exactly one value attribute, not {len(attrs)}")
    [(name, value)] = attrs.items()
    dtype = checked_choice("the attribute", name, _CONSTANT_DTYPES)
    return structure.constant(value=np.asarray(value, dtype))


@op("ConstantOfShape", stored=True, fills_shape=True)
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    if value is None:
        return full(shape.ints(), 0, dtypes.FLOAT32)
    if value.size != 1:
        raise OpError(f"the value must be a single number, not {describe(value)}")
    return broadcast_to(structure.constant(value=value.reshape(())), shape.ints())


@op("Shape", reads_only="shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = structure.shape(x)
    if start == 0 and end is None:
        return sizes
    return slice_axis(sizes, 0, start, x.ndim if end is None else end)


@op("Size", reads_only="shape")
def size_of(x: Tensor) -> Tensor:
    return reduce_prod(structure.shape(x), axes=(0,))


@op("Range", fills_shape=True)
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    require_same_dtype(start, limit, delta)
    first, end, step = start.item(), limit.item(), delta.item()
    if step == 0 or not math.isfinite((end - first) / step):
        raise OpError(f"cannot count from {first} to {end} with a delta of {step}")
    dtype = start.dtype
    length = (
        -((first - end) // step) if dtype in dtypes.INTEGERS else math.ceil((end - first) / step)
    )
    working = checked_dtype(stash_type) if dtype in dtypes.NARROW_FLOATS else dtype
    offsets = iota(length=max(length, 0), dtype=working) * delta.reshape(()).astype(working)
    return (start.reshape(()).astype(working) + offsets).astype(dtype)


@op("EyeLike", fills_shape=True)
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    if x.ndim != 2:
        raise OpError(f"the input must be a matrix, but it has rank {x.ndim}")
    wanted = x.dtype if dtype is None else checked_dtype(dtype)
    if not x.size:
        return x.astype(wanted)
    rows, columns = (iota(length=size, dtype=dtypes.INT64) for size in x.shape)
    diagonal = along_axis(rows + k, 0, 2).equals(columns)
    return diagonal.astype(wanted)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(depth.item()), checked_axis(axis, indices.ndim + 1)
    if count < 1:
        raise OpError(f"the depth must be positive, not {count}")
    if values.shape != (2,):
        raise OpError(f"the values must be the pair [off, on], not of shape {list(values.shape)}")
    hot = unsqueeze(indices.astype(dtypes.INT64), axes=(axis,))
    classes = along_axis(iota(length=count, dtype=dtypes.INT64), axis, hot.ndim)
    is_hot = select(hot < 0, hot + count, hot).equals(classes)
    return select(is_hot, slice_axis(values, 0, 1, 2), slice_axis(values, 0, 0, 1))
