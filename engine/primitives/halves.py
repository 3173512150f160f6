"""Conversions between float16 and float32, with NumPy's bits at a fraction of its time.

NumPy converts one element at a time, whereas its integer and float32 arithmetic is vectorised.
"""

import numpy as np

from .. import dtypes
from ..tracing.tensor import Computation
from ..values import Array
from . import chains
from .blocks import in_blocks

_FEWEST_ELEMENTS = 1 << 14  # Below this, the calls cost more than they save.
_FEWEST_COMPILED = 1 << 10
_DROPPED_BITS = 13  # float32 has this many more bits of mantissa.
_EXPONENT_BITS = 0x7F800000
_OVERFLOW, _SMALLEST_NORMAL = np.float32(2.0**16), np.float32(2.0**-14)


def cast(x: Array, dtype: dtypes.DType) -> Array:
    """The same as `x.astype(dtype)`."""
    return prepare_cast(x, dtype)(x)


def prepare_cast(x: Array, dtype: dtypes.DType) -> Computation:
    if x.size < _FEWEST_COMPILED or not (kernel := _KERNELS.get((x.dtype, dtype))):
        return lambda x: x.astype(dtype)

    def on_numpy(x: Array) -> Array:
        return in_blocks(kernel, x, dtype) if x.size >= _FEWEST_ELEMENTS else x.astype(dtype)

    return chains.prepare_unary(chains.OPERATIONS["convert"], dtype, on_numpy)


def _widen(x: Array, result: Array) -> None:
    bits = result.view(np.int32)
    bits[:] = x.view(np.int16)
    bits <<= _DROPPED_BITS
    bits &= ~0x70000000  # Leaves one copy of the sign.
    result *= 2.0 ** (127 - 15)  # The difference between the exponents' biases.
    if result.max() >= _OVERFLOW or result.min() <= -_OVERFLOW:  # It holds an Inf or a NaN.
        result[:] = x


def _narrow(x: Array, result: Array) -> None:
    size = np.abs(x)
    if not size.max() < _OVERFLOW:
        result[:] = x
        return
    # Floats as large as `step` are one float16 step apart, so adding it rounds to even.
    step = (size.view(np.int32) & _EXPONENT_BITS).view(np.float32)
    step.clip(_SMALLEST_NORMAL, _OVERFLOW, out=step)
    exponent = step.view(np.int32) - _SMALLEST_NORMAL.view(np.int32)
    step *= 1 << _DROPPED_BITS
    size += step
    # The low bits now count those steps, and carry into the exponent as they should.
    bits = size.view(np.int32)
    exponent >>= _DROPPED_BITS
    bits += exponent
    sign = np.right_shift(x.view(np.int32), 16, out=exponent)
    sign &= 0x8000
    bits |= sign
    result.view(np.int16)[:] = bits


_KERNELS = {(dtypes.FLOAT16, dtypes.FLOAT32): _widen, (dtypes.FLOAT32, dtypes.FLOAT16): _narrow}
