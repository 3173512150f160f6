"""Elementwise steps on the compiled kernels: one for a primitive, or several for a fused group."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .. import dtypes, kernel_set
from ..compiled import native
from ..host.memory import ensure_fits
from ..host.threads import thread_count
from ..tracing.tensor import Computation
from ..values import Array
from .finite import note_result

# In the order of the enum in compiled/kernels.h.
_NAMES = """
    convert add subtract multiply divide maximum square cube negate sqrt exp tanh logistic erf
    round_nearest_even clamp from_uint8 from_int8 from_int32
    dequantize_uint8 dequantize_int8 quantize_uint8 quantize_int8 select
"""
OPERATIONS = {name: code for code, name in enumerate(_NAMES.split())}
_POWERS = {2: OPERATIONS["square"], 3: OPERATIONS["cube"]}
MAX_REGISTERS = 48  # Operands and steps together.
MAX_RANK = 8
HAS_INF, HAS_NAN = 1, 2

# On fewer elements NumPy is quicker.
FEWEST_ELEMENTS = {dtypes.FLOAT32: 1 << 14, dtypes.FLOAT16: 1 << 8}

common_shape = lru_cache(maxsize=1024)(np.broadcast_shapes)


def is_readable(x: Array) -> bool:
    """NumPy lays a result out as its operands are, and the compiled kernels write in row order."""
    return x.flags.c_contiguous and x.ndim <= MAX_RANK and x.size > 0


def in_memory_order(x: Array) -> Array:
    """A view whose axes go from the longest stride to the shortest. Those of size 1 are dropped."""
    x = x.squeeze()
    return x.transpose(sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True))


def step(operation: int, registers: Sequence[int], dtype: dtypes.DType) -> bytes:
    """It reads up to three registers: the chain's operands come first, then its steps' results."""
    x, y, z, *_ = *registers, 0, 0
    return bytes((operation, x, y, z << 1 | (dtype.itemsize == 2)))


def run_chain(steps: bytes, operands: tuple[Array, ...], result: Array) -> int:
    """Writes the last step's result. Gives what any step made; HAS_NAN may hide HAS_INF."""
    return note_result(result, native.run_chain(steps, operands, result, thread_count()))


def prepare_step(operation: int, operands: Sequence[Array], on_numpy: Computation) -> Computation:
    """What computes one step on operands of these types: compiled, if that suits them."""
    sizes, dtype = [x.size for x in operands], operands[-1].dtype
    is_large = max(sizes) >= FEWEST_ELEMENTS.get(dtype, math.inf)
    if not (is_large and kernel_set.is_compiled and all(sizes)):
        return on_numpy
    shape = common_shape(*[x.shape for x in operands])
    steps = step(operation, range(len(operands)), dtype)
    ensure_fits(shape, dtype)

    def compute(*operands: Array) -> Array:
        for x in operands:
            if not x.flags.c_contiguous:
                return on_numpy(*operands)
        run_chain(steps, operands, result := np.empty(shape, dtype))
        return result

    return compute if len(shape) <= MAX_RANK else on_numpy


def prepare_unary(operation: int, dtype: dtypes.DType, on_numpy: Computation) -> Computation:
    """The same for one large operand in any layout, which the result keeps."""
    steps, is_conversion = step(operation, (0,), dtype), operation == OPERATIONS["convert"]

    def compute(x: Array) -> Array:
        source, result = x, np.empty_like(x, dtype)
        target = result
        if not is_readable(x):
            order = sorted(range(x.ndim), key=lambda axis: -result.strides[axis])
            source, target = x.transpose(order).ravel(), result.transpose(order).ravel()
        seen = run_chain(steps, (source,), target)
        # The processor's conversion sets a bit in a signalling NaN, and NumPy's does not.
        return on_numpy(x) if seen & HAS_NAN and is_conversion else result

    return compute if kernel_set.is_compiled else on_numpy


def power_operation(exponent: Array, rank: int) -> int | None:
    """The step that raises a tensor of this rank to the exponent, if there is one."""
    return _POWERS.get(exponent.item()) if exponent.size == 1 and exponent.ndim <= rank else None
