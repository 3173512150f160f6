"""Pooling, resizing and moving blocks of pixels, on [batch, height, width, channel]."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .... import dtypes
from ....errors import OpError
from ....host.memory import ensure_fits
from ....ops import normalization, pooling, shape
from ....ops.channels import require_rank
from ....ops.resize import resize
from ....ops.slicing import pad
from ....primitives.elementwise import sign, sqrt
from ....primitives.indexing import take
from ....primitives.structure import constant
from ....tracing.tensor import Tensor
from ....values import Array
from .layout import zero_of
from .products import auto_pad, channels_first, channels_last
from .registry import Coding, op


def _averaging(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Averages of codes are full of ties, which LiteRT rounds away from zero."""

    def average(x: Tensor, **attrs: Any) -> Tensor:
        if x.dtype in dtypes.FLOATS:
            return function(x, **attrs)
        y = function(x.astype(dtypes.FLOAT32), **attrs)
        return (y + sign(y) * 0.5).astype(x.dtype)

    return average


def _pool(name: str, function: Callable[..., Any]) -> None:
    @op(name, on_codes=True)
    def pool(
        x: Tensor,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
    ) -> Tensor:
        window = {"kernel_shape": (filter_height, filter_width), "strides": (stride_h, stride_w)}
        return channels_last(function(channels_first(x), auto_pad=auto_pad(padding), **window))


_pool("MAX_POOL_2D", pooling.max_pool)
_pool("AVERAGE_POOL_2D", _averaging(pooling.average_pool))
_pool("L2_POOL_2D", lambda x, **window: sqrt(pooling.average_pool(x * x, **window)))


@op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Tensor, *, radius: int, bias: float, alpha: float, beta: float
) -> Tensor:
    size = 2 * radius + 1
    attrs = {"alpha": alpha * size, "beta": beta, "bias": bias}
    return channels_last(
        normalization.local_response_normalization(channels_first(x), size=size, **attrs)
    )


@op("RESIZE_BILINEAR", on_codes=True)
def resize_bilinear(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    mode = (
        "half_pixel" if half_pixel_centers else "align_corners" if align_corners else "asymmetric"
    )
    if x.dtype.kind == "i":
        return _averaging(_resized_in_fixed_point)(x, lengths=size.ints(), mode=mode)
    return _averaging(resize)(
        x, sizes=size, axes=(1, 2), mode="linear", coordinate_transformation_mode=mode
    )


def _resized_in_fixed_point(x: Tensor, lengths: Sequence[int], mode: str) -> Tensor:
    """In int8 and int16, LiteRT rounds the distance between two pixels to 1024ths."""
    for axis, length in zip((1, 2), lengths, strict=True):
        ensure_fits((length,), dtypes.INT64)
        size, less = x.shape[axis], int(mode == "align_corners" and length > 1)
        step = (1024 * (size - less) + (length - less) // 2) // (length - less)
        first = step // 2 - 512 if mode == "half_pixel" else 0
        at = ((first + step * np.arange(length)) / 1024).clip(0, size - 1)
        before, after = (_picked(x, rounded(at), axis) for rounded in (np.floor, np.ceil))
        shares = shape.along_axis(constant(value=(at % 1).astype(x.dtype)), axis, x.ndim)
        x = before + (after - before) * shares
    return x


def _picked(x: Tensor, positions: Array, axis: int) -> Tensor:
    return take(x, constant(value=positions.astype(dtypes.INT64)), axis=axis)


@op("RESIZE_NEAREST_NEIGHBOR", on_codes=True)
def resize_nearest_neighbor(
    x: Tensor, size: Tensor, *, align_corners: bool = False, half_pixel_centers: bool = False
) -> Tensor:
    """ONNX's Resize divides by the inverse scale, and so breaks some ties the other way."""
    require_rank("the input", x, 4)
    for axis, length in zip((1, 2), size.ints(), strict=True):
        ensure_fits((length,), dtypes.INT64)
        less = int(align_corners and length > 1)
        step = np.float32(x.shape[axis] - less) / np.float32(length - less)
        at = (np.arange(length, dtype=np.float32) + half_pixel_centers / 2) * step
        nearest = np.floor(at + 0.5 if align_corners else at).clip(0, x.shape[axis] - 1)
        x = _picked(x, nearest, axis)
    return x


@op("DEPTH_TO_SPACE", on_codes=True, moves="first", passes_all_on=True)
def depth_to_space(x: Tensor, *, block_size: int) -> Tensor:
    return channels_last(shape.depth_to_space(channels_first(x), blocksize=block_size))


@op("SPACE_TO_DEPTH", on_codes=True, moves="first", passes_all_on=True)
def space_to_depth(x: Tensor, *, block_size: int) -> Tensor:
    return channels_last(shape.space_to_depth(channels_first(x), blocksize=block_size))


@op("SPACE_TO_BATCH_ND")
def space_to_batch(x: Tensor, block_shape: Tensor, paddings: Tensor, *, coding: Coding) -> Tensor:
    blocks, widths = block_shape.ints(), paddings.ints()
    x = pad(x, (0, *widths[::2], 0), (0, *widths[1::2], 0), value=zero_of(coding))
    batch, *sizes, channels = x.shape
    if any(size % block for size, block in zip(sizes, blocks, strict=True)):
        raise OpError(f"the padded sizes {sizes} do not divide into blocks of {blocks}")
    counts = [size // block for size, block in zip(sizes, blocks)]
    x = x.reshape((batch, *(n for pair in zip(counts, blocks) for n in pair), channels))
    x = x.transpose((*range(2, x.ndim - 1, 2), 0, *range(1, x.ndim - 1, 2), x.ndim - 1))
    return x.reshape((batch * math.prod(blocks), *counts, channels))


@op("BATCH_TO_SPACE_ND", on_codes=True, moves="first")
def batch_to_space(x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    blocks, cuts = block_shape.ints(), [-width for width in crops.ints()]
    rank, (_, *counts, channels) = len(blocks), x.shape
    x = shape.reshape(x, shape=(*blocks, -1, *counts, channels))
    spatial = (axis for at in range(rank) for axis in (rank + 1 + at, at))
    x = x.transpose((rank, *spatial, x.ndim - 1))
    x = x.reshape((x.shape[0], *(count * n for count, n in zip(counts, blocks)), channels))
    return pad(x, (0, *cuts[::2], 0), (0, *cuts[1::2], 0))
