"""Finds a part of an output that is destroyed, though the error of the whole is small.

A detector's boxes reach hundreds and its scores stay below 1, so the whole tensor's error is that
of the boxes alone. Channels that are merely the small end of one scale are not judged apart: a
logit near zero, or an unlikely class, is far off in any healthy int8 model.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...engine import dtypes
from ...engine.values import Array, Value
from .masks import checked_mask, spread

_FEWEST_ELEMENTS = 4  # In a channel. Fewer may all be small by chance.
_OTHER_SCALE = 8  # Channels are on a scale of their own if all larger ones are this much larger.
_LEAST_GAP = 0.02  # A score must move by this much somewhere.
# The least relative error of what is lost, and how many times that of the whole it must be.
_PART_ERROR, _PART_TIMES = 0.25, 4
_CHANNEL_ERROR, _CHANNEL_TIMES = 0.7, 10
_COARSE_ERROR, _FEW_LEVELS = 0.05, 24  # Less will do for a part that has only a few values left.
_MASK = -9e3  # Lower values rule a class out, and are no measure of its scale.
_MOST_NAMED = 6


class LostChannels(NamedTuple):
    axis: int
    channels: tuple[int, ...]
    error: float  # Their own relative L2 error.
    message: str


def lost_channels(
    name: str, value: Value, reference: Value, mask: Value = None
) -> LostChannels | None:
    """Judges an output along each axis. A NaN, or another shape, is left to the whole's error."""
    if not (_is_real(value) and _is_real(reference)) or value.shape != reference.shape:
        return None
    ours, theirs = (np.array(side, f"f{max(side.itemsize, 4)}") for side in (value, reference))
    counts = np.isfinite(ours) & np.isfinite(theirs) & (theirs > _MASK)
    if mask is not None and (where := spread(checked_mask(mask), theirs.shape)) is not None:
        counts &= where
    ours[~counts] = theirs[~counts] = 0
    if np.array_equal(ours, theirs):
        return None
    with np.errstate(all="ignore"):
        sizes, gaps = np.abs(theirs), np.abs(ours - theirs)
        found = [
            (error, axis, channels)
            for axis, length in enumerate(theirs.shape)
            if length > 1 and theirs.size >= _FEWEST_ELEMENTS * length
            for error, channels in _lost_along(axis, ours, sizes, gaps)
        ]
    if not found:
        return None
    error, axis, channels = max(found, key=lambda lost: lost[0])
    held, meant = (_span(side.take(channels, axis)) for side in (ours, theirs))
    message = (
        f"{name}[{':, ' * axis}{_as_index(channels)}] is lost: these channels are {error:.0%} off, "
        f"and hold {held} where they should hold {meant}"
    )
    return LostChannels(axis, tuple(channels.tolist()), error, message)


def _lost_along(
    axis: int, values: Array, sizes: Array, gaps: Array
) -> Iterator[tuple[float, Array]]:
    """Each set of channels that is lost, after its error."""
    axes = list(range(sizes.ndim))
    others = tuple(other for other in axes if other != axis)
    peaks, widest = sizes.max(others), gaps.max(others)
    signal, noise = (np.einsum(x, axes, x, axes, [axis], dtype=float) for x in (sizes, gaps))

    def error_of(chosen: Array) -> float:
        return float(np.sqrt(noise[chosen].sum() / signal[chosen].sum()))

    whole = error_of(peaks >= 0)
    scales = np.maximum(peaks, 1)  # Up to 1 is one scale, that of probabilities.
    ordered = np.unique(scales)
    tops = ordered[:-1][ordered[1:] >= _OTHER_SCALE * ordered[:-1]]
    for top in tops:
        part = scales <= top
        is_far = error_of(part) >= max(_COARSE_ERROR, _PART_TIMES * whole)
        if is_far and error_of(part) < _PART_ERROR:
            is_far = (
                np.unique(values.compress(part, axis)).size
                <= _FEW_LEVELS
                < part.mean() * sizes.size / 2
            )
        if is_far and min(peaks[part].max(), widest[part].max()) >= _LEAST_GAP:
            yield error_of(part), np.flatnonzero(part)
    # A channel as large as most has no excuse either.
    largest = scales > tops.max(initial=0)
    is_large = largest & (peaks >= max(np.median(peaks[largest]) / 2, peaks.max() / 10))
    lost = is_large & (np.sqrt(noise / signal) >= max(_CHANNEL_ERROR, _CHANNEL_TIMES * whole))
    if lost.any():
        yield error_of(lost), np.flatnonzero(lost)


def _is_real(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in dtypes.FLOATS and value.size > 0


def _as_index(channels: Array) -> str:
    first, last = channels[0], channels[-1]
    if last - first + 1 == len(channels):
        return f"{first}:{last + 1}" if last > first else str(first)
    named = [*map(str, channels[:_MOST_NAMED]), *["..."] * (len(channels) > _MOST_NAMED)]
    return f"[{', '.join(named)}]"


def _span(part: Array) -> str:
    low, high = part.min(), part.max()
    return f"{low:.3g} to {high:.3g}" if low < high else f"only {low:.3g}"
