"""Refuses a result that cannot fit, before the system kills the process for it."""

import math
from collections.abc import Sequence

from .. import dtypes
from ..errors import OpError
from ..values import format_shape, format_size
from .limits import usable_memory

# A result needs room beside its operands.
LARGEST_RESULT = usable_memory() // 2


def ensure_fits(shape: Sequence[int], dtype: dtypes.DType) -> None:
    size = math.prod(shape) * dtype.itemsize
    if size > LARGEST_RESULT:
        raise OpError(
            f"the result {dtypes.name_of(dtype)}{format_shape(shape)} needs {format_size(size)} "
            f"({size} bytes) of memory; the limit here is {format_size(LARGEST_RESULT)}"
        )
