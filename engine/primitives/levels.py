"""Products of 8-bit integers less their zero points, which are never widened as a whole.

No op calls these. A recipe puts them in place of the int32 instructions, whose sums they give.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import dtypes
from ..compiled import native
from ..host.threads import thread_count
from ..tracing.tensor import Computation, Primitive, staged
from ..values import Array
from .chains import MAX_RANK
from .checks import stand_in
from .contraction import Shape, dot_general, product_layout
from .convolution import as_matrices, convolution, prepare_patches
from .windows import sweeps


def _on_int32(primitive: Primitive, x: Array, y: Array, params: dict[str, Any]) -> Computation:
    """Makes the primitive's own checks, and serves the forms that the compiled kernel does not."""
    compute = primitive.prepared([stand_in(z.shape, dtypes.INT32) for z in (x, y)], params)
    return lambda x, x_zeros, y, y_zeros: compute(x - x_zeros, y - y_zeros)


def _multiply(
    left: Array, left_zeros: Array, right: Array, right_zeros: Array, shape: Shape
) -> Array:
    native.multiply_levels(
        (left, left_zeros.ravel(), left.dtype.kind == "i"),
        (right, right_zeros.ravel(), right.dtype.kind == "i"),
        result := np.empty(shape, dtypes.INT32),
        thread_count(),
    )
    return result


def _varies_only_along(zeros: Array, x: Array, axis: int) -> bool:
    at = axis - x.ndim
    return zeros.size == 1 or (at >= -zeros.ndim and zeros.shape[at] == zeros.size)


@staged
def _dot(
    lhs: Array,
    lhs_zeros: Array,
    rhs: Array,
    rhs_zeros: Array,
    *,
    contracting: Sequence[Shape],
    batch: Sequence[Shape] = ((), ()),
) -> Computation:
    on_int32 = _on_int32(dot_general, lhs, rhs, {"contracting": contracting, "batch": batch})
    layout = product_layout(lhs.shape, rhs.shape, *map(tuple, contracting), *map(tuple, batch))
    as_left, as_right, shape = layout.as_left, layout.as_right, layout.result
    is_plain = (
        min(lhs.ndim, rhs.ndim) >= 2
        and tuple(contracting) == ((lhs.ndim - 1,), (rhs.ndim - 2,))
        and rhs.ndim == len(batch[1]) + 2
        and _varies_only_along(lhs_zeros, lhs, lhs.ndim - 2)
        and _varies_only_along(rhs_zeros, rhs, rhs.ndim - 1)
    )
    if not (is_plain and lhs.size and rhs.size and rhs.ndim <= MAX_RANK):
        return on_int32
    return lambda x, x_zeros, y, y_zeros: _multiply(
        as_left(x), x_zeros, as_right(y), y_zeros, shape
    )


@staged
def _convolution(x: Array, x_zero: Array, w: Array, w_zeros: Array, **params: Any) -> Computation:
    on_int32 = _on_int32(convolution, x, w, params)
    is_plain = x_zero.size == 1 and _varies_only_along(w_zeros, w, 0) and x.ndim <= 4
    if not (is_plain and x.size and w.size) or params.get("lhs_dilation"):
        return on_int32
    groups = params.get("feature_group_count", 1)
    axes = sweeps(
        x.shape[2:], w.shape[2:], *map(params.get, ("strides", "rhs_dilation", "padding"))
    )
    shape = (len(x), len(w), *[axis.positions for axis in axes])
    patches_of = prepare_patches(x.shape, groups, axes)

    def compute(x: Array, x_zero: Array, w: Array, w_zeros: Array) -> Array:
        if (fill := x_zero.astype(x.dtype)) != x_zero:
            return on_int32(x, x_zero, w, w_zeros)
        weights, patches = as_matrices(w.reshape(groups, -1, *w.shape[1:]), patches_of(x, fill))
        return _multiply(weights, w_zeros, patches, x_zero, shape)

    return compute if math.prod(shape) else on_int32


# Twins of primitives. In place of each operand they take its levels, and its zero points as int32.
ON_LEVELS = {
    dot_general.name: replace(dot_general, kernel=_dot),
    convolution.name: replace(convolution, kernel=_convolution),
}
