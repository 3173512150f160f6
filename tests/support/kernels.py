"""Runs a test on one set of kernels."""

from unittest import mock

import pytest

from graphdbg.engine import compiled, dtypes, kernel_set
from graphdbg.engine.primitives import chains

needs_compiled = pytest.mark.skipif(
    not compiled.INSTRUCTIONS, reason="the compiled kernels are not built, or cannot run here"
)
BOTH_SETS = ["numpy", pytest.param("compiled", marks=needs_compiled)]


def numpy_kernels():
    return mock.patch.object(kernel_set, "is_compiled", False)


def fusing_small_tensors(kernels, small):
    """Lowers the size from which the compiled kernels join steps, so that tiny models will do."""
    if kernels == "numpy":
        return numpy_kernels()
    return mock.patch.dict(chains.FEWEST_ELEMENTS, {dtypes.FLOAT32: small, dtypes.FLOAT16: small})
