"""Pooling over windows and over whole images, and undoing a MaxPool."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..primitives.elementwise import abs_, pow_
from ..primitives.indexing import put_along_axis, take, take_along_axis
from ..primitives.reductions import argmax, reduce_max, reduce_sum
from ..primitives.structure import constant, iota
from ..primitives.windows import Sweep, reduce_window, sweeps
from ..tracing.tensor import Tensor
from ..values import Array, format_shape
from .channels import pad_pairs, require_rank, spatial_sweeps, window_too_large
from .constants import full
from .reductions import reduce_mean
from .registry import op


def _rounded(axes: Sequence[Sweep], ceil_mode: int) -> list[Sweep]:
    return [_with_overhang(number, axis, ceil_mode) for number, axis in enumerate(axes, start=2)]


def _with_overhang(number: int, axis: Sweep, ceil_mode: int) -> Sweep:
    """Adds the padding that a window needs to overhang the end of an axis.

    In ceil mode the last window may overhang, if it starts before the input ends. Otherwise
    onnxruntime rounds towards zero, so that a first window may overhang too.
    """
    if max(axis.low, axis.high) >= axis.span:
        raise OpError(
            f"axis {number} is padded by {axis.low} and {axis.high}, "
            f"which must be less than the kernel's {axis.span}"
        )
    excess = axis.span - axis.padded
    if excess >= 2 * axis.stride:
        raise window_too_large(number, axis)
    if (ceil_mode or excess > 0) and axis.positions * axis.stride < axis.low + axis.size:
        return axis._replace(high=axis.high + excess % axis.stride)
    return axis


def _pool(x: Tensor, reducer: str, axes: Sequence[Sweep]) -> Tensor:
    return reduce_window(
        x,
        reducer=reducer,
        window_dimensions=(1, 1, *[axis.taps for axis in axes]),
        window_strides=(1, 1, *[axis.stride for axis in axes]),
        padding=((0, 0), (0, 0), *[(axis.low, axis.high) for axis in axes]),
        window_dilations=(1, 1, *[axis.dilation for axis in axes]),
    )


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
    output_count: int = 1,
) -> Tensor | tuple[Tensor, Tensor]:
    axes = _rounded(spatial_sweeps(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    y = _pool(x, "maximum", axes)
    if output_count == 1:
        return y
    if not y.size:
        return y, y.astype(dtypes.INT64)
    return y, _winners(x, axes, storage_order).reshape(y.shape)


def _winners(x: Tensor, axes: Sequence[Sweep], column_major: int) -> Tensor:
    """Where the first largest element of each window is, in the flattened input."""
    planes, area = math.prod(x.shape[:2]), math.prod(x.shape[2:])
    table = _window_offsets(axes, column_major)
    if column_major:
        x = x.transpose((0, 1, *range(x.ndim - 1, 1, -1)))
    offsets = constant(value=table)
    taps = argmax(take(x.reshape((planes, area)), offsets, axis=1), axis=2)
    starts = iota(length=planes, dtype=dtypes.INT64).reshape((planes, 1)) * area
    return starts + take_along_axis(offsets.transpose((1, 0)), taps, axis=0)


def _window_offsets(axes: Sequence[Sweep], column_major: int) -> Array:
    """The flat offset of each element of each window, as a table [position, tap].

    A tap that falls on padding repeats the window's nearest element.
    """
    sizes = [axis.size for axis in axes]
    ensure_fits([axis.positions * axis.taps for axis in axes], dtypes.INT64)
    table = np.zeros((1, 1), dtypes.INT64)
    for number, axis in enumerate(axes):
        starts = np.arange(axis.positions)[:, None] * axis.stride - axis.low
        first = starts % axis.dilation
        last = axis.size - 1 - (axis.size - 1 - starts) % axis.dilation
        along = (starts + np.arange(axis.taps) * axis.dilation).clip(first, last)
        step = math.prod(sizes[:number] if column_major else sizes[number + 1 :])
        combined = table[:, None, :, None] + step * along[:, None, :]
        table = combined.reshape(len(table) * axis.positions, table.shape[1] * axis.taps)
    return table


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    declared = spatial_sweeps(x, kernel_shape, strides, dilations, pads, auto_pad)
    axes = _rounded(declared, ceil_mode)
    sums = _pool(x.widened(), "add", axes)
    if count_include_pad:
        axes = [
            axis._replace(size=plain.padded, low=0, high=axis.high - plain.high)
            for axis, plain in zip(axes, declared)
        ]
    if sums.size and any(axis.low or axis.high for axis in axes):
        counts = _pool(full((1, 1, *[axis.size for axis in axes]), 1, sums.dtype), "add", axes)
    else:
        counts = math.prod(kernel_shape)
    return (sums / counts).astype(x.dtype)


def _p_norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    if p <= 0:
        raise OpError(f"p is {p}, but it must be positive")
    return pow_(total(pow_(abs_(x.widened()), p)), 1 / p).astype(x.dtype)


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: float = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    axes = _rounded(spatial_sweeps(x, kernel_shape, strides, dilations, pads, auto_pad), ceil_mode)
    return _p_norm(x, p, lambda powers: _pool(powers, "add", axes))


def _space(x: Tensor) -> tuple[int, ...]:
    require_rank("the input", x, 3)
    return tuple(range(2, x.ndim))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return reduce_mean(x, _space(x), True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce_max(x, axes=_space(x), keepdims=True)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: float = 2) -> Tensor:
    return _p_norm(x, p, lambda powers: reduce_sum(powers, axes=_space(x), keepdims=True))


@op("MaxUnpool", since=9)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    require_rank("the input", x, 3)
    if indices.shape != x.shape:
        raise OpError(
            f"the indices have shape {format_shape(indices.shape)}, "
            f"but the values {format_shape(x.shape)}"
        )
    axes = sweeps(x.shape[2:], kernel_shape, strides, None, pad_pairs(pads, x.ndim - 2))
    sizes = [(axis.size - 1) * axis.stride + axis.taps - axis.low - axis.high for axis in axes]
    shape = (*x.shape[:2], *sizes) if output_shape is None else output_shape.ints()
    zeros = full((math.prod(shape),), 0, x.dtype)
    flat = (x.size,)
    return put_along_axis(zeros, indices.reshape(flat), x.reshape(flat), axis=0).reshape(shape)
