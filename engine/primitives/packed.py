"""The product with a matrix of packed integers, which is never unpacked as a whole."""

import math
from functools import partial

import numpy as np

from .. import dtypes, kernel_set
from ..compiled import native
from ..errors import OpError
from ..host.memory import ensure_fits
from ..host.threads import thread_count
from ..tracing.tensor import Computation, primitive, staged
from ..values import Array, describe
from .checks import require_same_dtype
from .finite import note_result

# Weights unpacked at a time. A few rows want them in the cache, and many want long BLAS calls.
_WEIGHTS_FOR_FEW_ROWS, _WEIGHTS_FOR_MANY_ROWS = 1 << 18, 1 << 20
_FEW_ROWS = 4
_COMPILED_BYTES = 16  # The compiled kernel reads a block in pieces of this size.


@primitive("library")
@staged
def dot_packed(x: Array, packed: Array, scales: Array, zeros: Array, *, bits: int) -> Computation:
    """Multiplies x[..., k] by the weights (packed[n, k] - zeros) * scales, and sums over k

    `packed` is uint8[columns, blocks, bytes], low bits first. `scales` is [columns, blocks], and
    `zeros` is that too, or a scalar. The last block may reach past the end of x.
    """
    _check(x, packed, scales, zeros, bits)
    shape, dtype = (*x.shape[:-1], len(packed)), x.dtype
    ensure_fits(shape, dtype)
    if not packed.size or 0 in shape:
        return lambda *_: np.zeros(shape, dtype)
    suits_compiled = bits > 2 and dtype == dtypes.FLOAT32 and not packed.shape[2] % _COMPILED_BYTES
    if suits_compiled and kernel_set.is_compiled:
        return partial(_compiled_product, shape, bits)
    return lambda *operands: _product_in_pieces(*operands, bits=bits).reshape(shape)


def _product_in_pieces(x: Array, packed: Array, scales: Array, zeros: Array, *, bits: int) -> Array:
    (columns, blocks, width), per_byte = packed.shape, 8 // bits
    terms, count = blocks * width * per_byte, math.prod(x.shape[:-1])
    rows = np.zeros((count, terms), x.dtype)
    rows[:, : x.shape[-1]] = x.reshape(count, -1)
    # Interleaving the weights of a byte is slow, so x is sorted by the place in the byte instead.
    places = np.ascontiguousarray(rows.reshape(count, -1, per_byte).transpose(2, 0, 1))
    result = np.empty((count, columns), x.dtype)
    step = (_WEIGHTS_FOR_FEW_ROWS if count <= _FEW_ROWS else _WEIGHTS_FOR_MANY_ROWS) // terms or 1
    for start in range(0, columns, step):
        part = slice(start, start + step)
        steps = _steps(packed[part], zeros[part] if zeros.ndim else zeros, bits)
        result[:, part] = _product(places, steps, scales[part])
    return result


def _compiled_product(shape: tuple[int, ...], bits: int, x: Array, *weights: Array) -> Array:
    rows, result = x.reshape(-1, x.shape[-1]), np.empty(shape, dtypes.FLOAT32)
    in_order = map(np.ascontiguousarray, weights)
    note_result(result, native.multiply_packed(rows, *in_order, result, thread_count(), bits))
    return result


def _steps(packed: Array, zeros: Array, bits: int) -> Array:
    """How far each weight is from its zero, as [place in the byte, column, block, byte]."""
    levels: Array = np.empty((8 // bits, *packed.shape), np.uint8)
    for place in range(len(levels)):
        level = levels[place]
        # NumPy has vector loops for dividing bytes, but not for shifting them.
        shifted = np.floor_divide(packed, 1 << place * bits, out=level) if place else packed
        np.bitwise_and(shifted, (1 << bits) - 1, out=level)
    if not zeros.ndim and zeros == 1 << bits - 1:
        levels -= 1 << bits - 1
        return levels.view(np.int8).astype(zeros.dtype)
    steps = levels.astype(zeros.dtype)
    steps -= zeros[..., None]
    return steps


def _product(places: Array, steps: Array, scales: Array) -> Array:
    per_byte, columns, blocks, width = steps.shape
    if places.shape[1] == 1:  # Scaling each block's sum is less work than scaling each weight.
        sums = steps.transpose(0, 2, 1, 3) @ places.reshape(per_byte, blocks, width, 1)
        return np.einsum("bn,nb->n", sums.sum(0)[..., 0], scales)
    steps *= scales.repeat(width, 1).reshape(columns, blocks, width)
    return (places @ steps.reshape(per_byte, columns, -1).transpose(0, 2, 1)).sum(0)


def unpacked_column(packed: Array, scales: Array, zeros: Array, bits: int, column: int) -> Array:
    """The weights that one column of the product is made with, in order."""
    part = slice(column, column + 1)
    steps = _steps(packed[part], zeros[part] if zeros.ndim else zeros, bits)
    return np.moveaxis(steps * scales[part, :, None], 0, -1).ravel()


def _check(x: Array, packed: Array, scales: Array, zeros: Array, bits: int) -> None:
    require_same_dtype(x, scales, zeros)
    if bits not in (2, 4, 8):
        raise OpError(f"bits is {bits}, not 2, 4 or 8")
    if x.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64) or not x.ndim:
        raise OpError(f"x must be float32 or float64 and no scalar, but it is {describe(x)}")
    if packed.dtype != np.uint8 or packed.ndim != 3:
        raise OpError(f"the weights must be uint8 of rank 3, not {describe(packed)}")
    if scales.shape != packed.shape[:2] or zeros.shape not in ((), scales.shape):
        raise OpError(
            f"the weights {describe(packed)} need a scale and a zero for each block, "
            f"not {describe(scales)} and {describe(zeros)}"
        )
    _, blocks, width = packed.shape
    block = width * 8 // bits
    if not 0 <= blocks * block - x.shape[-1] < max(block, 1):
        raise OpError(f"cannot multiply {describe(x)} by {blocks} blocks of {block} weights")
