"""Loads the kernels that are written in C beside this file, if they were built and can run."""

from importlib import import_module
from typing import Any

_MOST_LANES = 16

try:
    native: Any = import_module(f"{__name__}._kernels")
except ImportError:
    native = None

# The vector instructions that they use, such as "AVX2". None means that NumPy does all the work.
INSTRUCTIONS: str | None = native and native.choose(_MOST_LANES)
