"""Matrix products, each as one BLAS call where the layout allows."""

import math
from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import primitive
from ..values import Array, format_shape
from .checks import checked_axes, require_same_dtype


def blas_dtype(lhs: Array, rhs: Array, terms: int) -> dtypes.DType:
    """A type that BLAS has and in which sums of `terms` products lose nothing, if there is one."""
    if lhs.dtype in dtypes.INEXACT:
        return dtypes.accumulator(lhs.dtype)
    bound = terms * _magnitude(lhs) * _magnitude(rhs)
    if bound < 2**24:
        return dtypes.FLOAT32
    return dtypes.FLOAT64 if bound < 2**53 else lhs.dtype


def _magnitude(x: Array) -> int:
    return max(int(x.max(initial=0)), -int(x.min(initial=0)))


def from_blas(result: Array, dtype: dtypes.DType) -> Array:
    if dtype in dtypes.INTEGERS and result.dtype != dtype:
        result = result.astype(dtypes.INT64)  # So that an overflow wraps.
    return result.astype(dtype, copy=False)


@primitive("library")
def dot_general(
    lhs: Array,
    rhs: Array,
    *,
    contracting: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    conjugate: tuple[bool, bool] = (False, False),
) -> Array:
    """Sums products over paired axes; the result has the batch axes, then lhs's, then rhs's"""
    require_same_dtype(lhs, rhs)
    lhs_batch, lhs_free, lhs_summed = _split_axes(lhs, batch[0], contracting[0])
    rhs_batch, rhs_free, rhs_summed = _split_axes(rhs, batch[1], contracting[1])
    batch_shape = _paired_sizes("batch", lhs, lhs_batch, rhs, rhs_batch)
    terms = math.prod(_paired_sizes("inner", lhs, lhs_summed, rhs, rhs_summed))
    rows, columns = [lhs.shape[axis] for axis in lhs_free], [rhs.shape[axis] for axis in rhs_free]
    shape = (*batch_shape, *rows, *columns)
    ensure_fits(shape, lhs.dtype)
    if 0 in shape:  # NumPy would still visit each of the batch's empty matrices.
        return np.empty(shape, lhs.dtype)

    working = blas_dtype(lhs, rhs, terms)
    left = (lhs.conj() if conjugate[0] else lhs).astype(working, copy=False)
    right = (rhs.conj() if conjugate[1] else rhs).astype(working, copy=False)
    left = left.transpose(*lhs_batch, *lhs_free, *lhs_summed)
    right = right.transpose(*rhs_batch, *rhs_summed, *rhs_free)
    product = np.matmul(
        left.reshape(*batch_shape, math.prod(rows), terms),
        right.reshape(*batch_shape, terms, math.prod(columns)),
    )
    return from_blas(product, lhs.dtype).reshape(shape)


def _split_axes(
    x: Array, batch: Sequence[int], summed: Sequence[int]
) -> tuple[Sequence[int], Sequence[int], Sequence[int]]:
    named = checked_axes((*batch, *summed), x.ndim)
    free = [axis for axis in range(x.ndim) if axis not in named]
    return named[: len(batch)], free, named[len(batch) :]


def _paired_sizes(
    role: str, lhs: Array, lhs_axes: Sequence[int], rhs: Array, rhs_axes: Sequence[int]
) -> list[int]:
    left, right = [lhs.shape[axis] for axis in lhs_axes], [rhs.shape[axis] for axis in rhs_axes]
    if left != right:
        raise OpError(
            f"cannot multiply {format_shape(lhs.shape)} by {format_shape(rhs.shape)}: the {role} "
            f"dimensions differ, {' x '.join(map(str, left))} and {' x '.join(map(str, right))}"
        )
    return left
