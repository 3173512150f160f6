"""GridSample: reading images at computed coordinates."""

import math

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_choice
from ..primitives.elementwise import abs_, floor, minimum, remainder, round_nearest_even, select
from ..primitives.indexing import take
from ..primitives.reductions import reduce_sum
from ..primitives.structure import constant, iota
from ..tracing.tensor import Tensor
from ..values import format_shape
from .channels import require_rank
from .registry import op
from .resize import cubic_weights
from .slicing import pad, slice_axis

# How far the interpolation reaches. The names with "bi" are opset 16's.
_RADII = {"nearest": 0, "linear": 1, "cubic": 2, "bilinear": 1, "bicubic": 2}
_MARGINS = {"zeros": 1, "border": 0, "reflection": 0}


@op("GridSample", 16)
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Tensor:
    radius = checked_choice("mode", mode, _RADII)
    margin = checked_choice("padding_mode", padding_mode, _MARGINS)
    _check_grid(x, grid)
    (batch, channels, *sizes), points = x.shape, math.prod(grid.shape[1:-1])
    coordinates = grid.widened().reshape((batch, points, len(sizes), 1))
    # With a margin of zeros, every point outside has a pixel to read.
    margins = (0, *[margin] * len(sizes), 0)
    pixels = pad(x.transpose((0, *range(2, x.ndim), 1)), margins, margins)

    # Rows of pixels and their weights, as [batch, point, tap]. Each axis multiplies the taps.
    rows = iota(length=batch, dtype=dtypes.INT64).reshape((batch, 1, 1))
    weights = None
    for axis, size in enumerate(sizes):
        unit = slice_axis(coordinates, 2, len(sizes) - 1 - axis, len(sizes) - axis)
        at = (unit + 1) / 2 * (size - 1) if align_corners else ((unit + 1) * size - 1) / 2
        sources, shares = _taps(at, radius)
        if padding_mode == "reflection":
            sources = _reflected(sources, size, align_corners)
        length = size + 2 * margin
        rows = _flat_taps(_outer_taps(rows) * length + _index(sources + margin, length))
        weights = shares if weights is None else _outer_taps(_flat_taps(weights)) * shares

    y = take(pixels.reshape((math.prod(pixels.shape[:-1]), channels)), rows, axis=0)
    if weights is not None:
        y = reduce_sum(y.astype(weights.dtype) * _outer_taps(_flat_taps(weights)), axes=(2,))
    y = y.astype(x.dtype).reshape((*grid.shape[:-1], channels))
    return y.transpose((0, x.ndim - 1, *range(1, x.ndim - 1)))


def _check_grid(x: Tensor, grid: Tensor) -> None:
    require_rank("the input", x, 3)
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (x.shape[0], x.ndim - 2):
        raise OpError(
            f"the grid has shape {format_shape(grid.shape)}, but the input {format_shape(x.shape)} "
            f"needs one of rank {x.ndim} with a batch of {x.shape[0]} and {x.ndim - 2} coordinates"
        )


def _outer_taps(taps: Tensor) -> Tensor:
    return taps.reshape((*taps.shape, 1))


def _flat_taps(taps: Tensor) -> Tensor:
    return taps.reshape((*taps.shape[:2], math.prod(taps.shape[2:])))


def _taps(at: Tensor, radius: int) -> tuple[Tensor, Tensor | None]:
    """The whole coordinates around each point, and their weights."""
    if not radius:
        return round_nearest_even(at), None
    sources = floor(at) + constant(value=np.arange(1 - radius, radius + 1, dtype=at.dtype))
    distance = abs_(sources - at)
    if radius == 1:
        return sources, 1 - distance
    return sources, select(distance <= 1, *cubic_weights(distance, -0.75))


def _reflected(sources: Tensor, size: int, align_corners: int) -> Tensor:
    """Mirrors coordinates into the image, at the outermost pixels' centres or else their edges."""
    edge = 0 if align_corners else 0.5
    period = max(2 * (size - 1 + 2 * edge), 1)
    phase = remainder(abs_(sources + edge), period)
    return minimum(phase, period - phase) - edge


def _index(sources: Tensor, length: int) -> Tensor:
    """The nearest valid index, which for NaN is 0."""
    return select(sources > 0, minimum(sources, length - 1), 0).astype(dtypes.INT64)
