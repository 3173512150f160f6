"""Loads the parts that are written in C beside this file, if they were built and can run."""

from importlib import import_module
from typing import Any

_MOST_LANES = 16


def _built(name: str) -> Any:
    try:
        return import_module(f"{__name__}.{name}")
    except ImportError:
        return None


native = _built("_kernels")
map_guard = _built("_guard")

# The vector instructions that they use, such as "AVX2". None means that NumPy does all the work.
INSTRUCTIONS: str | None = native and native.choose(_MOST_LANES)
