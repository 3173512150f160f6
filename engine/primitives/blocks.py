"""Runs a kernel of many passes on one block after another, so that they stay in the cache."""

from collections.abc import Callable

import numpy as np

from .. import dtypes
from ..values import Array

_BLOCK_ELEMENTS = 1 << 16


def in_blocks(kernel: Callable[[Array, Array], None], x: Array, dtype: dtypes.DType) -> Array:
    """Calls `kernel` on each block of x, with a vector of elements and a vector for the results."""
    result = np.empty_like(x, dtype)
    # Both in the result's memory order, so that a transposed operand is not copied.
    order = sorted(range(x.ndim), key=lambda axis: -result.strides[axis])
    source, target = x.transpose(order).ravel(), result.transpose(order).ravel()
    for start in range(0, x.size, _BLOCK_ELEMENTS):
        block = slice(start, start + _BLOCK_ELEMENTS)
        kernel(source[block], target[block])
    return result
