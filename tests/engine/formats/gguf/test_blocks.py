"""Quantised weights: the compiled kernels read them as the `gguf` package does, bit for bit."""

from unittest import mock

import gguf
import numpy as np
import pytest

from graphdbg.engine import compiled
from graphdbg.engine.formats.gguf import blocks
from graphdbg.engine.host import threads
from graphdbg.engine.primitives.contraction import dot_general
from support.kernels import needs_compiled, numpy_kernels

TYPES = [*blocks.COMPILED_TYPES, "Q3_K"]


def random_blocks(name, rows, terms):
    """Any bytes that make finite weights, with their numbers."""
    kind, random = gguf.GGMLQuantizationType[name], np.random.default_rng(0)
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = rows * terms // weights
    data = random.integers(0, 256, (4 * count, size), np.uint8)
    with np.errstate(all="ignore"):
        data = data[(np.abs(gguf.dequantize(data, kind)) < 1e9).all(1)][:count].reshape(rows, -1)
    return data.view(blocks.block_dtype(name)), gguf.dequantize(data, kind)


@pytest.mark.parametrize("name", TYPES)
def test_unpacking(name):
    packed, expected = random_blocks(name, 5, 512)
    np.testing.assert_array_equal(blocks.unpacked(packed), expected, strict=True)
    rows = blocks.take_unpacked.kernel(packed, np.array([4, 0, 4]), axis=0)
    np.testing.assert_array_equal(rows, expected[[4, 0, 4]], strict=True)


@needs_compiled
@pytest.mark.parametrize("rows", [1, 2, 9])
@pytest.mark.parametrize("name", TYPES)
def test_a_product_has_the_bits_of_one_with_the_unpacked_weights(name, rows):
    """Or `stepi`, which unpacks them, would show other numbers than `step` gives."""
    packed, weights = random_blocks(name, 133, 768)
    x, axes = np.random.default_rng(1).standard_normal((rows, 768), np.float32), ((1,), (1,))
    expected = dot_general.kernel(x, weights, contracting=axes)
    for lanes, count in ((8, 1), (16, 3)):
        compiled.native.choose(lanes)
        with (
            mock.patch.object(threads, "_chosen_count", count),
            mock.patch.object(blocks, "_WEIGHTS_AT_A_TIME", 768 * 50),
        ):
            ours = blocks.dot_unpacked.kernel(x, packed, contracting=axes)
        np.testing.assert_array_equal(ours, expected, strict=True)
    with numpy_kernels():
        on_numpy = blocks.dot_unpacked.kernel(x, packed, contracting=axes)
    assert np.linalg.norm(on_numpy - expected) < 1e-5 * np.linalg.norm(expected)
