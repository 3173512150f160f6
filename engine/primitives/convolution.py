"""Convolution as matrix products, taken in blocks so that temporaries stay small."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from operator import mul

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import dtypes, kernel_set
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import Computation, Tensor, primitive, staged
from ..values import Array, format_shape
from . import channels_last
from .checks import require_same_dtype
from .contraction import (
    FEWEST_PRODUCTS,
    FEWEST_ROWS,
    Shape,
    blas_dtype,
    compiled_product,
    from_blas,
)
from .structure import pad
from .windows import Padding, Sweep, per_axis, sweeps

# Elements in one temporary. Small groups are batched only as far as the cache holds them; one
# large product is cut only where it must be, since BLAS packs the weights anew for every piece.
_CACHED_BLOCK = 1 << 18
_LARGEST_BLOCK = 1 << 21


@primitive("library")
@staged
def convolution(
    x: Array,
    w: Array,
    *,
    strides: Sequence[int] | None = None,
    padding: Padding | None = None,
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    feature_group_count: int = 1,
) -> Computation:
    """Slides filters [out, in / groups, *kernel] over [batch, in, *space], without flipping them"""
    require_same_dtype(x, w)
    require_kernel_rank(x, w)
    _check_channels(x, w, feature_group_count)
    spread = per_axis("lhs_dilation", lhs_dilation, x.ndim - 2)
    sizes = [max((size - 1) * step + 1, 0) for size, step in zip(x.shape[2:], spread)]
    axes = sweeps(sizes, w.shape[2:], strides, rhs_dilation, padding)
    shape = (x.shape[0], w.shape[0], *[axis.positions for axis in axes])
    ensure_fits(shape, dtype := x.dtype)
    if 0 in shape or x.size == 0:
        return lambda x, w: np.zeros(shape, dtype)
    in_groups = (feature_group_count, len(w) // feature_group_count, *w.shape[1:])
    may_compile = not lhs_dilation and _suits_compiled(in_groups, axes)
    patches_of = prepare_patches(x.shape, feature_group_count, axes)
    in_order = None if lhs_dilation else channels_last.prepare(x, w, feature_group_count, axes)

    def compute(x: Array, w: Array) -> Array:
        if in_order and channels_last.suits(w):
            return in_order(x, w)
        working = blas_dtype(x, w, math.prod(in_groups[2:]))
        images = x.astype(working, copy=False)
        filters = w.astype(working, copy=False).reshape(in_groups)
        if lhs_dilation:
            result = _scatter_products(images, filters, axes, spread)
        elif may_compile and working == dtypes.FLOAT32:
            result = compiled_product(*as_matrices(filters, patches_of(images)), shape)
        else:
            result = _multiply_patches(patches_of(images), filters, axes)
        return from_blas(result, dtype).reshape(shape)

    return compute


def require_kernel_rank(x: Array | Tensor, w: Array | Tensor) -> None:
    if x.ndim < 3 or x.ndim != w.ndim:
        raise OpError(
            f"the input {format_shape(x.shape)} has rank {x.ndim} and the weight "
            f"{format_shape(w.shape)} has rank {w.ndim}; they need the same rank, at least 3"
        )


def _check_channels(x: Array, w: Array, groups: int) -> None:
    if groups < 1 or w.shape[0] % groups:
        raise OpError(f"the weight's {w.shape[0]} filters do not divide into {groups} groups")
    if x.shape[1] != w.shape[1] * groups:
        split = f" ({groups} groups of {w.shape[1]})" if groups > 1 else ""
        raise OpError(
            f"the input has {x.shape[1]} channels, but the weight {format_shape(w.shape)} "
            f"expects {w.shape[1] * groups}{split}"
        )


def _blocks(batch: int, groups: int, rows: int, row_cost: int) -> Iterator[tuple[slice, ...]]:
    """Cuts the work by image, group and first spatial axis."""
    steps = (
        _CACHED_BLOCK // (row_cost * rows * groups),
        _CACHED_BLOCK // (row_cost * rows),
        _LARGEST_BLOCK // row_cost,
    )
    return product(*map(_pieces, (batch, groups, rows), steps))


def _pieces(length: int, longest: int) -> list[slice]:
    count = -(-length // max(longest, 1))
    return [slice(length * at // count, length * (at + 1) // count) for at in range(count)]


def _multiply_patches(patches: Array, filters: Array, axes: Sequence[Sweep]) -> Array:
    """Multiplies the filters with a matrix that has a column for each position of the window."""
    batch, (groups, outputs) = len(patches), filters.shape[:2]
    weights = filters.reshape(groups, outputs, -1)
    terms = weights.shape[2]
    if patches.flags.c_contiguous:  # A 1x1 kernel: the input is that matrix already.
        return weights @ patches.reshape(batch, groups, terms, -1)

    rows, width = axes[0].positions, math.prod(axis.positions for axis in axes[1:])
    result = np.empty((batch, groups, outputs, rows * width), patches.dtype)
    every_term = [slice(None)] * (1 + len(axes))
    for images, group, band in _blocks(batch, groups, rows, terms * width):
        columns = np.ascontiguousarray(patches[images, group, *every_term, band])
        target = result[images, group, :, band.start * width : band.stop * width]
        np.matmul(weights[group], columns.reshape(*columns.shape[:2], terms, -1), out=target)
    return result


def _suits_compiled(filters: Shape, axes: Sequence[Sweep]) -> bool:
    products = math.prod(filters[1:]) * math.prod(axis.positions for axis in axes)
    is_large = filters[1] >= FEWEST_ROWS and products >= FEWEST_PRODUCTS
    return kernel_set.is_compiled and len(axes) <= 2 and is_large


def as_matrices(filters: Array, patches: Array) -> tuple[Array, Array]:
    """The operands of a compiled product, which gathers the patches as it goes."""
    weights = filters.reshape(1, *filters.shape[:2], -1)
    if len(patches) > 1:
        weights = np.broadcast_to(weights, (len(patches), *weights.shape[1:]))
    if patches.flags.c_contiguous:
        patches = patches.reshape(*weights.shape[:2], weights.shape[3], -1)
    elif filters.ndim == 4:  # As an image of one row.
        patches = patches[:, :, :, None, :, None, :]
    return weights, patches


def prepare_patches(images: Shape, groups: int, axes: Sequence[Sweep]) -> Computation:
    """What gives a view [batch, group, channel, *tap, *position] of the padded input."""
    low, high = (0, 0, *[axis.low for axis in axes]), (0, 0, *[axis.high for axis in axes])
    outer = (images[0], groups, images[1] // groups)
    shape = (*outer, *[axis.taps for axis in axes], *[axis.positions for axis in axes])
    steps = [axis.dilation for axis in axes] + [axis.stride for axis in axes]

    def patches(x: Array, fill: Array | None = None) -> Array:
        if any(low + high):
            x = pad.kernel(x, np.zeros((), x.dtype) if fill is None else fill, low=low, high=high)
        x = x.reshape(*outer, *x.shape[2:])
        strides = (*x.strides[:3], *map(mul, x.strides[3:] * 2, steps))
        if x.flags.c_contiguous:  # Many times quicker.
            return np.ndarray(shape, x.dtype, x, 0, strides)
        return as_strided(x, shape, strides)

    return patches


def _scatter_products(
    x: Array, filters: Array, axes: Sequence[Sweep], spread: Sequence[int]
) -> Array:
    """Adds each input element's products into the result, so no inserted zero is multiplied.

    Seen from the result, the input's elements are the positions of a mirrored window.
    """
    batch, (groups, outputs, channels, *kernel) = len(x), filters.shape
    mirrored = np.flip(filters, tuple(range(3, filters.ndim))).swapaxes(1, 2)
    weights = mirrored.reshape(groups, channels, -1).swapaxes(1, 2)
    first, *others = map(_seen_from_result, axes, spread)
    shape = (batch, groups, outputs, first.size, *[axis.size for axis in others])
    ensure_fits(shape, x.dtype)
    result = np.zeros(shape, x.dtype)
    x = x.reshape(batch, groups, channels, *x.shape[2:])
    row_cost = weights.shape[1] * math.prod(x.shape[4:])
    for images, group, band in _blocks(batch, groups, x.shape[3], row_cost):
        part = x[images, group, :, band]
        products = weights[group] @ part.reshape(*part.shape[:3], -1)
        products = products.reshape(*part.shape[:2], outputs, *kernel, *part.shape[3:])
        banded = first._replace(
            low=first.low - band.start * first.stride,
            high=first.high - (first.positions - band.stop) * first.stride,
        )
        for tap in np.ndindex(*kernel):
            sources, targets = zip(*map(Sweep.overlap, (banded, *others), tap))
            result[images, group, :, *targets] += products[:, :, :, *tap, *sources]
    return result[..., *[slice(None, None, axis.stride) for axis in axes]]


def _seen_from_result(axis: Sweep, spread: int) -> Sweep:
    reach = axis.span - 1
    return Sweep(
        axis.padded - reach, axis.taps, spread, axis.dilation, reach - axis.low, reach - axis.high
    )
