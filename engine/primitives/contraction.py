"""Matrix products, each as one call of the compiled kernel or of BLAS, if the layout allows."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .. import dtypes, kernel_set
from ..compiled import native
from ..errors import OpError
from ..host.memory import ensure_fits
from ..host.threads import thread_count
from ..tracing.tensor import ON_HALF_WEIGHTS, Computation, primitive, staged
from ..values import Array, format_shape
from .chains import MAX_RANK
from .checks import checked_axes, require_same_dtype
from .finite import note_result
from .halves import cast

Shape = tuple[int, ...]

# On a smaller or thinner matrix BLAS is quicker, and uses one thread.
FEWEST_PRODUCTS, FEWEST_COLUMNS, FEWEST_ROWS = 1 << 16, 8, 4
_SINGLE = np.empty(0, dtypes.FLOAT32)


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
@staged
def dot_general(
    lhs: Array,
    rhs: Array,
    *,
    contracting: tuple[Sequence[int], Sequence[int]],
    batch: tuple[Sequence[int], Sequence[int]] = ((), ()),
    conjugate: tuple[bool, bool] = (False, False),
) -> Computation:
    """Sums products over paired axes; the result has the batch axes, then lhs's, then rhs's"""
    require_same_dtype(lhs, rhs)
    return _prepare_dot(lhs, rhs, contracting, batch, conjugate)


@staged
def _dot_with_halves(lhs: Array, rhs: Array, **params: Any) -> Computation:
    """The bits that a widened `rhs` would give. The compiled kernel widens it as it reads."""
    require_same_dtype(lhs, _SINGLE)
    dot = _prepare_dot(lhs, rhs, **params)
    # The order of a sum may depend on the layout, and widening would close the gaps in one.
    return lambda lhs, rhs: dot(lhs, rhs if rhs.flags.forc else cast(rhs, dtypes.FLOAT32))


ON_HALF_WEIGHTS[dot_general.name] = replace(dot_general, kernel=_dot_with_halves)


def _prepare_dot(
    lhs: Array,
    rhs: Array,
    contracting: Sequence[Sequence[int]],
    batch: Sequence[Sequence[int]] = ((), ()),
    conjugate: tuple[bool, bool] = (False, False),
) -> Computation:
    layout = product_layout(lhs.shape, rhs.shape, *map(tuple, contracting), *map(tuple, batch))
    as_left, as_right, shape, terms, suits_compiled = layout
    ensure_fits(shape, dtype := lhs.dtype)
    if 0 in shape:  # NumPy would still visit each of the batch's empty matrices.
        return lambda lhs, rhs: np.empty(shape, dtype)
    if suits_compiled and kernel_set.is_compiled and dtype == dtypes.FLOAT32:
        return lambda lhs, rhs: compiled_product(as_left(lhs), as_right(rhs), shape)
    if dtype == rhs.dtype == dtypes.FLOAT32:
        return lambda lhs, rhs: np.matmul(as_left(lhs), as_right(rhs)).reshape(shape)

    def in_working_dtype(lhs: Array, rhs: Array) -> Array:
        working = blas_dtype(lhs, rhs, terms)
        left = (lhs.conj() if conjugate[0] else lhs).astype(working, copy=False)
        right = (rhs.conj() if conjugate[1] else rhs).astype(working, copy=False)
        return from_blas(np.matmul(as_left(left), as_right(right)), dtype).reshape(shape)

    return in_working_dtype


def compiled_product(left: Array, right: Array, shape: Shape) -> Array:
    """[*batch, rows, terms] times [*batch, terms, columns], none of them empty, as `shape`."""
    result = np.empty(shape, dtypes.FLOAT32)
    note_result(result, native.multiply(left, right, result, thread_count()))
    return result


class _Layout(NamedTuple):
    """How to make two stacks of matrices of the operands."""

    as_left: Computation
    as_right: Computation
    result: Shape
    terms: int
    suits_compiled: bool


@lru_cache(maxsize=1024)
def product_layout(
    lhs: Shape, rhs: Shape, lhs_summed: Shape, rhs_summed: Shape, lhs_batch: Shape, rhs_batch: Shape
) -> _Layout:
    lhs_batch, lhs_free, lhs_summed = _split_axes(len(lhs), lhs_batch, lhs_summed)
    rhs_batch, rhs_free, rhs_summed = _split_axes(len(rhs), rhs_batch, rhs_summed)
    batch = _paired_sizes("batch", lhs, lhs_batch, rhs, rhs_batch)
    terms = math.prod(_paired_sizes("inner", lhs, lhs_summed, rhs, rhs_summed))
    row_sizes, column_sizes = [lhs[axis] for axis in lhs_free], [rhs[axis] for axis in rhs_free]
    rows, columns = math.prod(row_sizes), math.prod(column_sizes)
    result = (*batch, *row_sizes, *column_sizes)
    is_thin = columns < FEWEST_COLUMNS or terms == 1 or (bool(batch) and rows < FEWEST_ROWS)
    is_large = rows * terms * columns >= FEWEST_PRODUCTS
    return _Layout(
        _arranging(lhs, (*lhs_batch, *lhs_free, *lhs_summed), (*batch, rows, terms)),
        _arranging(rhs, (*rhs_batch, *rhs_summed, *rhs_free), (*batch, terms, columns)),
        result,
        terms,
        is_large and not is_thin and max(len(result), len(batch) + 2) <= MAX_RANK,
    )


def _arranging(given: Shape, order: Shape, shape: Shape) -> Computation:
    if order != tuple(range(len(order))):
        return lambda x: x.transpose(order).reshape(shape)
    return np.asarray if shape == given else lambda x: x.reshape(shape)


def _split_axes(rank: int, batch: Shape, summed: Shape) -> tuple[Shape, Shape, Shape]:
    named = checked_axes((*batch, *summed), rank)
    free = tuple([axis for axis in range(rank) if axis not in named])
    return named[: len(batch)], free, named[len(batch) :]


def _paired_sizes(role: str, lhs: Shape, lhs_axes: Shape, rhs: Shape, rhs_axes: Shape) -> list[int]:
    left, right = [lhs[axis] for axis in lhs_axes], [rhs[axis] for axis in rhs_axes]
    if left != right:
        raise OpError(
            f"cannot multiply {format_shape(lhs)} by {format_shape(rhs)}: the {role} "
            f"dimensions differ, {' x '.join(map(str, left))} and {' x '.join(map(str, right))}"
        )
    return left
