"""Elementwise steps on the compiled kernels: one for a primitive, or several for a fused group."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from .. import dtypes, kernel_set
from ..compiled import native
from ..host.memory import ensure_fits
from ..host.threads import thread_count
from ..values import Array
from .finite import note_result

# In the order of the enum in compiled/kernels.h.
_NAMES = """
    convert add subtract multiply divide maximum square cube negate sqrt exp tanh logistic erf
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


def step(operation: int, x: int, y: int, dtype: dtypes.DType) -> bytes:
    """`x` and `y` are registers: the chain's operands come first, then the results of its steps."""
    return bytes((operation, x, y, dtype.itemsize == 2))


def run_chain(steps: bytes, operands: list[Array], result: Array) -> int:
    """Writes the last step's result. Gives what any step made; HAS_NAN may hide HAS_INF."""
    return note_result(result, native.run_chain(steps, operands, result, thread_count()))


def run_step(operation: int, operands: Sequence[Array], dtype: dtypes.DType) -> Array | None:
    """The result of one step, or None if NumPy should compute it."""
    x, y = operands[0], operands[-1]
    if not (kernel_set.is_compiled and is_readable(x) and is_readable(y)):
        return None
    shape = common_shape(x.shape, y.shape)
    ensure_fits(shape, dtype)
    result = np.empty(shape, dtype)
    run_chain(step(operation, 0, len(operands) - 1, dtype), list(operands), result)
    return result


def run_unary(operation: int, x: Array, dtype: dtypes.DType) -> Array | None:
    """The same for one operand in any layout, which the result keeps."""
    if not kernel_set.is_compiled:
        return None
    result = target = np.empty_like(x, dtype)
    if not is_readable(x):
        order = sorted(range(x.ndim), key=lambda axis: -result.strides[axis])
        x, target = x.transpose(order).ravel(), result.transpose(order).ravel()
    seen = run_chain(step(operation, 0, 0, dtype), [x], target)
    # The processor's conversion sets a bit in a signalling NaN, and NumPy's does not.
    return None if seen & HAS_NAN and operation == OPERATIONS["convert"] else result


def power_operation(exponent: Array, rank: int) -> int | None:
    """The step that raises a tensor of this rank to the exponent, if there is one."""
    return _POWERS.get(exponent.item()) if exponent.size == 1 and exponent.ndim <= rank else None
