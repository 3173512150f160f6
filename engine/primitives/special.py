"""Functions that NumPy lacks, fast enough for the activations of a large model.

They take floats of 32 bits or more.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..values import Array, describe
from .blocks import in_blocks


class _Grid(NamedTuple):
    """The layout of a table: points `1 / density` apart, with so many Taylor terms at each."""

    limit: int  # From here on erf rounds to 1.
    density: int
    terms: int


# The first term left out is below half a unit in the last place.
_ERF_GRIDS = {dtypes.FLOAT32: _Grid(4, 4096, 2), dtypes.FLOAT64: _Grid(6, 512, 6)}


def logistic(x: Array) -> Array:
    if x.dtype in dtypes.COMPLEX:  # A complex overflow would give NaN.
        is_low = np.real(x) < 0
        small = np.exp(np.where(is_low, x, -x))
        return np.where(is_low, small, 1) / (1 + small)
    # If exp overflows, the result is 0, and the true one is below the smallest normal number.
    result = np.asarray(-x)
    np.exp(result, out=result)
    result += 1
    return np.divide(1, result, out=result)


def erf(x: Array) -> Array:
    """Sums the series around the nearest point of a table, to about a unit in the last place."""
    if x.dtype in dtypes.COMPLEX:
        raise OpError(f"erf needs real values, not {describe(x)}")
    return in_blocks(_erf_into, x, x.dtype)


def _erf_into(x: Array, result: Array) -> None:
    limit, density, _ = _ERF_GRIDS[x.dtype]
    # Floats this large are one grid step apart: a sum rounds to the grid, and its bits count steps.
    shift, bits = 1.5 * 2.0 ** np.finfo(x.dtype).nmant / density, f"i{x.itemsize}"
    offset = x.clip(-limit, limit)
    nearest = offset + shift
    first = np.array(shift - limit, x.dtype)
    index = (nearest.view(bits) - first.view(bits)).astype(np.intp, copy=False)
    nearest -= shift
    offset -= nearest  # A NaN stays one here, whatever its index.
    highest, *lower = _erf_series(x.dtype)
    highest.take(index, out=result, mode="clip")
    for coefficients in lower:
        result *= offset
        result += coefficients.take(index, out=nearest, mode="clip")


@cache
def _erf_series(dtype: dtypes.DType) -> list[Array]:
    """The Taylor coefficients of erf at every point of the table, highest power first."""
    limit, density, terms = _ERF_GRIDS[dtype]
    points = np.arange(-limit * density, limit * density + 1) / density
    values = np.fromiter(map(math.erf, points.tolist()), float)
    values[points == 0] = -0.0  # Adding this zero keeps the sign of either zero.
    series = [values, 2 / math.sqrt(math.pi) * np.exp(-points * points)]
    for n in range(2, terms):  # From erf'' = -2 x erf'.
        series.append(-2 * (points * series[-1] + (n - 2) / (n - 1) * series[-2]) / n)
    return [coefficients.astype(dtype) for coefficients in reversed(series)]
