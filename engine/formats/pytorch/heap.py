"""Gives back the holes that PyTorch's aligned buffers leave in glibc's heap.

A freed buffer is too small for the next one of its size, which needs room to be aligned in. So a
long loop that also keeps small objects would take fresh memory in every pass.
"""

import ctypes
import mmap
import sys
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

_OPS_PER_LOOK = 64
_MOST_GROWTH = 48 << 20  # Bytes. A run whose memory is steady never pays for trimming.
_ops = count(1)
_settled = 0


def after_op() -> None:
    global _settled
    if next(_ops) % _OPS_PER_LOOK or not (trim := _trimmer()):
        return
    if _resident() > _settled + _MOST_GROWTH:
        trim(0)
        _settled = _resident()


@cache
def _trimmer() -> Any:
    return sys.platform == "linux" and getattr(ctypes.CDLL(None), "malloc_trim", None)


def _resident() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
