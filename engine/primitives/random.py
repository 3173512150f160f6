"""Random numbers, from `RandomState` because its streams are the same in every NumPy release."""

from collections.abc import Sequence

import numpy as np

from .. import dtypes
from ..host.memory import ensure_fits
from ..tracing.tensor import primitive
from ..values import Array

KEY_COUNT = 2**32


@primitive("host")
def random_uniform(*, shape: Sequence[int], key: int) -> Array:
    """float64 numbers, spread evenly from 0 up to 1"""
    ensure_fits(shape, dtypes.FLOAT64)
    return np.random.RandomState(key).random_sample(shape)


@primitive("host")
def random_normal(*, shape: Sequence[int], key: int) -> Array:
    """float64 numbers from the standard normal distribution"""
    ensure_fits(shape, dtypes.FLOAT64)
    return np.random.RandomState(key).standard_normal(shape)
