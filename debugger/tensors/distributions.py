"""How a tensor's values are spread, with NaN, Inf and huge mask values counted apart."""

import math

import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.host.memory import ensure_fits
from ...engine.values import Array, describe, is_numeric, numbers_at, outline_of, unpacked
from ..results.common import Shown
from ..results.pictures import Bin, Histogram, Spread

MOST_BINS = 1000

_SAMPLE_SIZE = 2048
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
# A mask is -1e4, -1e9 or the type's lowest value, with scores added and perhaps a second mask.
_LEAST_HUGE = 900
_MASK_SPREAD = 0.9
_MOST_MASKS = 4
_GAP = 30


def as_real(array: Array) -> Array:
    """Converts an array to float32 or float64. A complex number becomes its magnitude."""
    if array.dtype in dtypes.COMPLEX:
        return np.where(np.isnan(array), np.nan, np.abs(array))
    is_narrow = array.dtype == dtypes.FLOAT32 or array.dtype.itemsize < 4
    return array.astype(dtypes.FLOAT32 if is_narrow else dtypes.FLOAT64, copy=False)


def drawable(shown: Shown) -> Array:
    if not is_numeric(shown.value) or not shown.value.size:
        raise GraphdbgError(f"{shown.name} has no numbers to draw: it is {describe(shown.value)}")
    ensure_fits(shown.value.shape, dtypes.FLOAT64)
    return as_real(shown.value)


def sample(array: Array) -> Array:
    """At most a fixed number of elements, picked at irregular steps so as to favour no column."""
    if (size := outline_of(array).size) <= _SAMPLE_SIZE:
        return unpacked(array).ravel()
    shares = np.arange(_SAMPLE_SIZE) * _GOLDEN_RATIO % 1
    return numbers_at(array, (shares * size).astype(np.intp))


def _without_huge(finite: Array) -> Array:
    """Drops the few largest magnitudes, such as mask values, if a wide gap lies below them."""
    kept = rest = finite
    for _ in range(_MOST_MASKS):
        peak = _peak(rest)
        if peak < _LEAST_HUGE:
            break
        rest = rest[np.abs(rest) < peak * _MASK_SPREAD]
        if rest.size and _peak(rest) < peak / _GAP:
            kept = rest
    return kept


def _peak(values: Array) -> float:
    return max(-float(values.min(initial=0)), float(values.max(initial=0)))


def separate(values: Array) -> tuple[Array, Spread]:
    """Gives the values that are finite and not huge, as a vector, and a summary of them all."""
    is_finite = np.isfinite(values)
    finite = values.ravel() if is_finite.all() else values[is_finite]
    nan = int(np.count_nonzero(np.isnan(values)))
    ordinary = _without_huge(finite)
    huge = finite.size - ordinary.size
    hugest = max(float(finite.min()), float(finite.max()), key=abs) if huge else None
    low, high = (float(ordinary.min()), float(ordinary.max())) if ordinary.size else (None, None)
    inf = values.size - finite.size - nan
    return ordinary, Spread(low, high, ordinary.size, nan, inf, huge, hugest)


def _edges(low: float, high: float, count: int) -> Array:
    # Halved, as the whole range of float64 is more than float64 holds.
    inner = np.linspace(low / 2, high / 2, count + 1)[1:-1] * 2
    return np.unique([low, *inner.clip(low, high), high])


def histogram(shown: Shown, bins: int) -> Histogram:
    if not 1 <= bins <= MOST_BINS:
        raise GraphdbgError(f"a histogram has 1 to {MOST_BINS} bins, not {bins}")
    ordinary, spread = separate(drawable(shown))
    low, high, array = spread.min, spread.max, shown.value
    if low is None or high is None:
        found = ()
    elif low == high or (array.dtype not in dtypes.INEXACT and high - low < bins):
        counts = np.bincount((ordinary - low).astype(np.intp)).tolist()
        found = (Bin(low + at, low + at, count) for at, count in enumerate(counts))
    else:
        counts, edges = np.histogram(ordinary, _edges(low, high, bins))
        found = map(Bin, edges.tolist(), edges[1:].tolist(), counts.tolist())
    return Histogram(shown.name, array.dtype.name, array.shape, spread, tuple(found))


def sketch(shown: Shown, bins: int) -> list[int]:
    """A rough histogram from a sample, cheap enough for every stop. Empty if it is one value."""
    summary = shown.summary
    if summary is None or summary.min is None or summary.max is None:
        return []
    # With the true ends, the bins span the range that is printed beside them.
    values = np.append(as_real(sample(shown.held)), [float(summary.min), float(summary.max)])
    ordinary, spread = separate(values)
    if spread.min is None or spread.max is None or spread.min == spread.max:
        return []
    return np.histogram(ordinary, _edges(spread.min, spread.max, bins))[0].tolist()
