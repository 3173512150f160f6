"""The compiled check for NaN and infinity. Kernels make it as they write, at next to no cost."""

import weakref
from collections.abc import Callable

from .. import dtypes
from ..compiled import INSTRUCTIONS, native
from ..host.threads import thread_count
from ..values import Array

_SMALL = 1 << 12
_SURVEYED = frozenset({dtypes.FLOAT32, dtypes.FLOAT16} if INSTRUCTIONS else ())


def _nothing() -> None:
    pass


# The latest result of a compiled kernel, if it is finite.
_latest: Callable[[], Array | None] = _nothing


def note_result(result: Array, seen: int) -> int:
    """`seen` is what the kernel gave: 0 if it met only finite numbers."""
    global _latest
    _latest = _nothing if seen else weakref.ref(result)
    return seen


def is_surely_finite(array: Array) -> bool:
    """False if the array is not finite, but also if there is no quick way to tell."""
    if array.dtype not in _SURVEYED:
        return array.dtype not in dtypes.INEXACT
    if array.size <= _SMALL:
        return array.flags.c_contiguous and not native.survey(array, 1)
    latest = _latest()
    is_view = latest is not None and array.base is latest and array.dtype == latest.dtype
    if array is latest or is_view:
        return True
    return array.flags.c_contiguous and not native.survey(array, thread_count())
