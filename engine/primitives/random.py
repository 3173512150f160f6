"""Random numbers. The same key always gives the same ones."""

from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..memory import ensure_fits
from ..tensor import primitive
from ..values import Array


@primitive("host")
def random_uniform(*, shape: Sequence[int], dtype: dtypes.DType, key: int) -> Array:
    """float32 or float64 numbers, spread evenly from 0 up to 1"""
    ensure_fits(shape, dtype)
    return np.random.default_rng(key).random(shape, dtype)


@primitive("host")
def random_normal(*, shape: Sequence[int], dtype: dtypes.DType, key: int) -> Array:
    """float32 or float64 numbers from the standard normal distribution"""
    ensure_fits(shape, dtype)
    return np.random.default_rng(key).standard_normal(shape, dtype)
