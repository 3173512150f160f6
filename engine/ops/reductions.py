"""Ops that fold, accumulate or order the elements along axes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .. import dtypes
from ..errors import OpError
from ..primitives import reductions as fold
from ..primitives import structure
from ..primitives.checks import checked_axis
from ..primitives.elementwise import abs_, clamp, exp, log, sqrt
from ..primitives.indexing import put_along_axis, take, take_along_axis
from ..tracing.tensor import Primitive, Tensor, literal
from .constants import full
from .registry import op
from .slicing import pad, slice_axis

Axes: TypeAlias = tuple[int, ...]
Reduction: TypeAlias = Callable[[Tensor, Axes, bool], Tensor]


def _reduction(name: str, axes_input_since: int = 18, **traits: Any) -> Callable[..., Reduction]:
    """Registers both forms of a Reduce op: with `axes` as an attribute, and later as an input."""

    def register(function: Reduction) -> Reduction:
        @op(name, 1, axes_input_since - 1, **traits)
        def by_attribute(x: Tensor, *, axes: Sequence[int] = (), keepdims: int = 1) -> Tensor:
            chosen = {checked_axis(axis, x.ndim) for axis in axes} or range(x.ndim)
            return function(x, tuple(sorted(chosen)), bool(keepdims))

        @op(name, axes_input_since)
        def by_input(
            x: Tensor,
            axes: Tensor | None = None,
            *,
            keepdims: int = 1,
            noop_with_empty_axes: int = 0,
        ) -> Tensor:
            chosen = [] if axes is None else axes.ints()
            if noop_with_empty_axes and not chosen:
                return function(x, (), bool(keepdims))
            return by_attribute(x, axes=chosen, keepdims=keepdims)

        return function

    return register


def _floating(x: Tensor) -> Tensor:
    return x.astype(dtypes.FLOAT64) if x.dtype in dtypes.INTEGERS else x.widened()


@_reduction("ReduceSum", 13, sums=True)
def reduce_sum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return fold.reduce_sum(x.widened(), axes=axes, keepdims=keepdims).astype(x.dtype)


@_reduction("ReduceProd")
def reduce_prod(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return fold.reduce_prod(x.widened(), axes=axes, keepdims=keepdims).astype(x.dtype)


@_reduction("ReduceMax")
def reduce_max(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return fold.reduce_max(x, axes=axes, keepdims=keepdims)


@_reduction("ReduceMin")
def reduce_min(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return fold.reduce_min(x, axes=axes, keepdims=keepdims)


@_reduction("ReduceMean")
def reduce_mean(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    wide = x.astype(dtypes.INT64) if x.dtype == dtypes.INT32 else x.widened()
    count = math.prod([x.shape[axis] for axis in axes])
    return (reduce_sum(wide, axes, keepdims) / count).astype(x.dtype)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    wide = x.widened()
    return reduce_sum(wide * wide, axes, keepdims).astype(x.dtype)


@_reduction("ReduceL1")
def reduce_l1(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return reduce_sum(abs_(x), axes, keepdims)


@_reduction("ReduceL2")
def reduce_l2(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return sqrt(reduce_sum_square(_floating(x), axes, keepdims)).astype(x.dtype)


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    return log(reduce_sum(_floating(x), axes, keepdims)).astype(x.dtype)


@_reduction("ReduceLogSumExp", takes_mask=True)
def reduce_log_sum_exp(x: Tensor, axes: Axes, keepdims: bool) -> Tensor:
    wide = _floating(x)
    lowest, highest = dtypes.finite_range(wide.dtype)
    peak = clamp(lowest, reduce_max(wide, axes, True), highest)  # inf - inf would be NaN.
    total = reduce_sum(exp(wide - peak), axes, keepdims)
    return (log(total) + peak.reshape(total.shape)).astype(x.dtype)


def _register_position(name: str, primitive: Primitive) -> None:
    @op(name)
    def position(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = checked_axis(axis, x.ndim)
        searched = structure.reverse(x, axes=(axis,)) if select_last_index else x
        found = primitive(searched, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found


def _register_running(name: str, primitive: Primitive, identity: int) -> None:
    @op(name)
    def running(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        along = checked_axis(axis.item(), x.ndim)
        terms = structure.reverse(x, axes=(along,)) if reverse else x
        if exclusive:
            shift = [int(other == along) for other in range(x.ndim)]
            terms = pad(terms, shift, [-width for width in shift], value=literal(identity, x.dtype))
        totals = primitive(terms.widened(), axis=along).astype(x.dtype)
        return structure.reverse(totals, axes=(along,)) if reverse else totals


_register_position("ArgMax", fold.argmax)
_register_position("ArgMin", fold.argmin)
_register_running("CumSum", fold.cumsum, 0)
_register_running("CumProd", fold.cumprod, 1)


@op("TopK", 10)
def _top_k_10(
    x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    return top_k(x, k=k.item(), axis=axis, largest=largest)


@op("TopK", 1, 9)
def top_k(x: Tensor, *, k: int, axis: int = -1, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis = checked_axis(axis, x.ndim)
    if not 0 <= k <= x.shape[axis]:
        raise OpError(f"k is {k}, but axis {axis} has {x.shape[axis]} elements")
    indices = slice_axis(fold.argsort(x, axis=axis, descending=bool(largest)), axis, 0, k)
    return take_along_axis(x, indices, axis=axis), indices


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = x.reshape((x.size,)), 0
    first, inverse = fold.unique.results([x], {"axis": checked_axis(axis, x.ndim)})
    if not sorted:
        order = fold.argsort(first, axis=0)
        first = take(first, order, axis=0)
        inverse = take(fold.argsort(order, axis=0), inverse, axis=0)
    zeros, ones = full(first.shape, 0, dtypes.INT64), full(inverse.shape, 1, dtypes.INT64)
    counts = put_along_axis(zeros, inverse, ones, axis=0, combine="add")
    return take(x, first, axis=axis), first, inverse, counts
