"""Runs a test on one set of kernels."""

from contextlib import contextmanager
from unittest import mock

import pytest

from graphdbg.engine import compiled, dtypes, kernel_set
from graphdbg.engine.fusion import blocks
from graphdbg.engine.primitives import chains

needs_compiled = pytest.mark.skipif(
    not compiled.INSTRUCTIONS, reason="the compiled kernels are not built, or cannot run here"
)
BOTH_SETS = ["numpy", pytest.param("compiled", marks=needs_compiled)]


@contextmanager
def numpy_kernels():
    before = kernel_set.kernels_in_use()
    kernel_set.use_kernels(before - {kernel_set.COMPILED})
    try:
        yield
    finally:
        kernel_set.use_kernels(before)


@contextmanager
def fusing_small_tensors(kernels, small, block):
    """Lowers the sizes from which the named kernels fuse, so that tiny models will do."""
    if kernels == "numpy":
        with numpy_kernels(), mock.patch.multiple(blocks, SMALL=small, BLOCK=block):
            yield
    else:
        sizes = {dtypes.FLOAT32: small, dtypes.FLOAT16: small}
        with mock.patch.dict(chains.FEWEST_ELEMENTS, sizes):
            yield
