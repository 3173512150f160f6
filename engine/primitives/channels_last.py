"""Convolutions of images that are stored with the channels last, as LiteRT's are.

The result is stored so too, and then the next layer finds its operands in order.
"""

import math
from collections.abc import Sequence

import numpy as np

from .. import dtypes, kernel_set
from ..compiled import native
from ..host.threads import thread_count
from ..tracing.tensor import Computation
from ..values import Array
from .contraction import compiled_product
from .finite import note_result
from .structure import pad
from .windows import Sweep

_MOST_PATCHES = 1 << 22  # Elements in the temporary.
_TO_LAST, _TO_SECOND = (0, 2, 3, 1), (0, 3, 1, 2)


def suits(filters: Array) -> bool:
    """Whether they are stored with channels after the taps. Even a single tap's stride tells."""
    return filters.strides[-1] > filters.itemsize and filters.itemsize in filters.strides[:2]


def prepare(x: Array, w: Array, groups: int, axes: Sequence[Sweep]) -> Computation | None:
    """For operands in `convolution`'s order of axes. None if it is no form that is served here."""
    if not (kernel_set.is_compiled and x.ndim == 4 and x.dtype == dtypes.FLOAT32):
        return None
    shape = (len(x), *[axis.positions for axis in axes], len(w))
    are_patches_few = w[0].size == w.shape[1] or math.prod(shape[:3]) * w[0].size <= _MOST_PATCHES
    if groups == x.shape[1] == len(w):
        convolve = _depthwise(shape, axes)
    elif groups == 1 and are_patches_few:
        convolve = _dense(shape, axes, x.shape[1])
    else:
        return None

    def compute(x: Array, w: Array) -> Array:
        return convolve(np.ascontiguousarray(x.transpose(_TO_LAST)), w).transpose(_TO_SECOND)

    return compute


def _depthwise(shape: tuple[int, ...], axes: Sequence[Sweep]) -> Computation:
    sweeps = [(*axis[:-1], axis.positions) for axis in axes]

    def convolve(images: Array, w: Array) -> Array:
        filters, result = np.ascontiguousarray(w.transpose(1, 2, 3, 0)), np.empty(shape, w.dtype)
        seen = native.convolve_depthwise(images, filters, result, *sweeps, thread_count())
        note_result(result, seen)
        return result

    return convolve


def _dense(shape: tuple[int, ...], axes: Sequence[Sweep], channels: int) -> Computation:
    """A product with a matrix that has a row for each position of the window."""
    down, across = axes
    edges = {"low": (0, down.low, across.low, 0), "high": (0, down.high, across.high, 0)}
    is_padded, zero = any(map(any, edges.values())), np.zeros((), dtypes.FLOAT32)
    row = across.padded * channels
    steps = [down.padded * row, down.stride * row, across.stride * channels]
    steps += [down.dilation * row, across.dilation * channels, 1]
    windows = (*shape[:3], down.taps, across.taps, channels)
    strides, terms = [step * zero.itemsize for step in steps], math.prod(windows[3:])

    def convolve(images: Array, w: Array) -> Array:
        padded = pad.kernel(images, zero, **edges) if is_padded else images
        patches = np.ndarray(windows, w.dtype, padded, 0, strides).reshape(-1, terms)
        return compiled_product(patches, w.transpose(_TO_LAST).reshape(-1, terms).T, shape)

    return convolve
