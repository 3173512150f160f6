"""Keeps the C allocator and Python's collector from doing work that a run has no use for."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_LARGEST_POOLED_BUFFER = 31 << 20  # glibc adapts up to 32 MB.


def reuse_freed_buffers() -> None:
    """Fresh pages cost more than most ops, and glibc at first hands freed ones straight back.

    It stops doing so for sizes up to the largest buffer that it has seen freed. This one is never
    touched, so it costs nothing, and other allocators take no notice.
    """
    np.empty(_LARGEST_POOLED_BUFFER, np.uint8)


@contextmanager
def collector_paused() -> Iterator[None]:
    """For building many objects that all stay alive, which the collector would walk in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
