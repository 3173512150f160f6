"""The statistics of a tensor, taken in cache-sized pieces and in float64."""

import math
from collections.abc import Iterator

import numpy as np

from ...engine import dtypes
from ...engine.records import record
from ...engine.values import Array, Value, is_numeric, outline_of, pieces_in

_PIECE = 1 << 15


@record
class Summary:
    """min, max, mean and std cover the finite elements (of complex ones, the magnitudes)."""

    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    nan: int
    inf: int
    zeros: int


def real_pieces(array: Array) -> Iterator[Array]:
    """Every element as float64, in memory order. A piece is valid until the next is taken."""
    if array.dtype in dtypes.COMPLEX:
        array = np.where(np.isnan(array), np.nan, np.abs(array))
    flags = ("external_loop", "buffered", "zerosize_ok")
    for x in pieces_in(array):
        yield from np.nditer(x, flags, op_dtypes=["float64"], casting="unsafe", buffersize=_PIECE)  # pyright: ignore[reportReturnType]


@np.errstate(all="ignore")
def summarise(value: Value) -> Summary | None:
    if not is_numeric(value):
        return None
    nan = inf = zeros = count = 0
    low, high, mean, spread = math.inf, -math.inf, 0.0, 0.0
    for piece in real_pieces(value):
        least, most = float(piece.min()), float(piece.max())
        if not (math.isfinite(least) and math.isfinite(most)):
            finite, nans = piece[np.isfinite(piece)], int(np.count_nonzero(np.isnan(piece)))
            nan, inf = nan + nans, inf + piece.size - finite.size - nans
            if not finite.size:
                continue
            piece, least, most = finite, float(finite.min()), float(finite.max())
        low, high = min(low, least), max(high, most)
        zeros += int(np.count_nonzero(piece == 0))
        its_mean, its_spread = _mean_and_spread(piece, max(-least, most))
        # Merges two groups' means and root sums of squares, with no square that could overflow.
        share = piece.size / (count + piece.size)
        spread = math.hypot(spread, its_spread, (its_mean - mean) * math.sqrt(count * share))
        mean, count = mean * (1 - share) + its_mean * share, count + piece.size
    if not count:
        return Summary(None, None, None, None, nan, inf, zeros)
    if outline_of(value).dtype not in dtypes.INEXACT:
        exact = value.astype(dtypes.native(value.dtype), copy=False)
        low, high = int(exact.min()), int(exact.max())
    return Summary(low, high, mean, spread / math.sqrt(count), nan, inf, zeros)


def _mean_and_spread(piece: Array, peak: float) -> tuple[float, float]:
    if peak > 1e100:
        mean, spread = _mean_and_spread(piece / peak, 1)
        return mean * peak, spread * peak
    mean = float(piece.sum()) / piece.size
    centred = piece - mean
    return mean, math.sqrt(np.einsum("i,i->", centred, centred))
