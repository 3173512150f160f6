"""Sliding windows: their geometry along one axis, and folding what they cover."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import primitive
from ..values import Array
from .checks import checked_choice

Padding: TypeAlias = Sequence[Sequence[int]]  # (low, high) for each axis; negative edges cut.

_REDUCERS = {"add": np.add, "maximum": np.maximum, "minimum": np.minimum}


class Sweep(NamedTuple):
    """A window of `taps` elements, `dilation` apart, that slides along a padded axis."""

    size: int
    taps: int
    stride: int
    dilation: int
    low: int
    high: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def padded(self) -> int:
        return self.low + self.size + self.high

    @property
    def positions(self) -> int:
        return max((self.padded - self.span) // self.stride + 1, 0)

    def overlap(self, tap: int) -> tuple[slice, slice]:
        """The positions at which a tap is not on padding, and the elements that it meets there."""
        return _inside(tap * self.dilation - self.low, self.stride, self.positions, self.size)

    def covered(self, position: int) -> slice:
        """The elements under the window at one position."""
        return _inside(position * self.stride - self.low, self.dilation, self.taps, self.size)[1]


def _inside(start: int, step: int, count: int, size: int) -> tuple[slice, slice]:
    """Of `count` numbers from `start`, `step` apart: which lie in [0, size), and their values."""
    first = max(-(start // step), 0)
    end = max(min(-((start - size) // step), count), first)
    return slice(first, end), slice(start + first * step, start + end * step, step)


def per_axis(name: str, numbers: Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Checks a list of window sizes, strides or dilations, which default to 1."""
    if not numbers:
        return (1,) * rank
    if len(numbers) != rank:
        raise OpError(f"{name} {list(numbers)} has {len(numbers)} entries for {rank} axes")
    if min(numbers) < 1:
        raise OpError(f"{name} {list(numbers)} must be positive")
    return tuple(numbers)


def sweeps(
    sizes: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int] | None,
    dilations: Sequence[int] | None,
    padding: Padding | None = None,
) -> list[Sweep]:
    rank = len(sizes)
    padding = padding or [(0, 0)] * rank
    if len(padding) != rank or any(np.shape(pair) != (2,) for pair in padding):
        raise OpError(f"the padding {padding} needs a pair (low, high) for each of {rank} axes")
    columns = (
        sizes,
        per_axis("the kernel", window, rank),
        per_axis("strides", strides, rank),
        per_axis("dilations", dilations, rank),
    )
    return [Sweep(*numbers, *pair) for numbers, pair in zip(zip(*columns), padding)]


@primitive("library")
def reduce_window(
    x: Array,
    *,
    reducer: str,
    window_dimensions: Sequence[int],
    window_strides: Sequence[int] | None = None,
    padding: Padding | None = None,
    window_dilations: Sequence[int] | None = None,
) -> Array:
    """Folds every window by add, maximum or minimum; padding takes no part, and NaN wins"""
    fold = checked_choice("the reducer", reducer, _REDUCERS)
    lowest, highest = dtypes.extremes(x.dtype)
    identity = {"add": 0, "maximum": lowest, "minimum": highest}[reducer]
    # A box folds one axis at a time: 3 + 3 passes instead of 3 x 3.
    axes = sweeps(x.shape, window_dimensions, window_strides, window_dilations, padding)
    for axis, sweep in enumerate(axes):
        if (sweep.taps, sweep.stride, sweep.low, sweep.high) != (1, 1, 0, 0):
            x = _fold_axis(x, axis, sweep, fold, identity)
    return x


def _order_after(x: Array) -> Any:
    """An image that is stored with the channels last stays so."""
    return "K" if x.ndim == 4 and x.strides[1] == x.itemsize < x.strides[3] else "C"


def _fold_axis(x: Array, axis: int, sweep: Sweep, fold: np.ufunc, identity: float) -> Array:
    shape = (*x.shape[:axis], sweep.positions, *x.shape[axis + 1 :])
    ensure_fits(shape, x.dtype)
    result = np.full_like(x, identity, shape=shape, order=_order_after(x))
    if not result.size:
        return result
    source, target = x.swapaxes(0, axis), result.swapaxes(0, axis)
    if sweep.taps <= max(sweep.positions, 8):
        for tap in range(sweep.taps):
            positions, elements = sweep.overlap(tap)
            fold(target[positions], source[elements], out=target[positions])
    else:
        for position in range(sweep.positions):
            target[position] = fold.reduce(source[sweep.covered(position)], initial=identity)
    return result
