"""`convolution` and `reduce_window` agree with their definitions, written out naively."""

import tracemalloc
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.engine.primitives import convolution as module
from graphdbg.engine.primitives.windows import reduce_window

convolve = module.convolution.kernel

EDGE = st.integers(-1, 4)
SMALL = st.integers(1, 3)


def axes(most_taps):
    """Each has a size, taps, a stride, a window dilation and padding."""
    taps = st.integers(1, most_taps)
    axis = st.tuples(st.integers(3, 3 * most_taps), taps, SMALL, SMALL, st.tuples(EDGE, EDGE))
    return st.lists(axis, min_size=1, max_size=2)


def windows(x, kernel, strides, dilations, padding, fill):
    """As [..., *position, *tap], over the last axes."""
    first = x.ndim - len(kernel)
    for axis, (taps, stride, dilation, (low, high)) in enumerate(
        zip(kernel, strides, dilations, padding), first
    ):
        size = x.shape[axis]
        starts = np.arange(-low, size + high - (taps - 1) * dilation, stride)
        at = starts[:, None] + np.arange(taps) * dilation
        filled = np.insert(x, size, fill, axis)
        x = np.moveaxis(
            filled.take(np.where((at < 0) | (at >= size), size, at), axis), axis + 1, -1
        )
    return x


@settings(max_examples=200)
@given(axes(3), SMALL, SMALL, st.none() | SMALL, st.sampled_from([1, 100, 1 << 20]))
def test_convolution_whole_and_in_blocks(geometry, groups, channels, spread, block):
    sizes, kernel, strides, dilations, padding = zip(*geometry)
    rng, rank = np.random.default_rng(0), len(sizes)
    x = rng.integers(-9, 9, (2, groups * channels, *sizes))
    w = rng.integers(-9, 9, (groups * 2, channels, *kernel))
    with patch.multiple(module, _CACHED_BLOCK=block, _LARGEST_BLOCK=block):
        actual = convolve(
            x,
            w,
            strides=strides,
            padding=padding,
            lhs_dilation=spread and (spread,) * rank,
            rhs_dilation=dilations,
            feature_group_count=groups,
        )
    dilated = np.zeros((2, groups, channels, *[(size - 1) * (spread or 1) + 1 for size in sizes]))
    dilated[..., *[slice(None, None, spread)] * rank] = x.reshape(2, groups, channels, *sizes)
    patches = windows(dilated, kernel, strides, dilations, padding, 0)
    at, tap = "xy"[:rank], "ij"[:rank]
    filters = w.reshape(groups, 2, channels, *kernel)
    expected = np.einsum(f"ngc{at}{tap},gmc{tap}->ngm{at}", patches, filters)
    expected = expected.reshape(2, groups * 2, *expected.shape[3:]).astype(x.dtype)
    np.testing.assert_array_equal(actual, expected, strict=True)


@settings(max_examples=200)
@given(axes(12), st.sampled_from([("add", 0), ("maximum", -np.inf), ("minimum", np.inf)]))
def test_reduce_window(geometry, reduction):
    (sizes, kernel, strides, dilations, padding), (reducer, identity) = zip(*geometry), reduction
    x = np.random.default_rng(0).integers(-9, 9, sizes).astype(np.float32)
    x.flat[2] = np.nan
    actual = reduce_window.kernel(
        x,
        reducer=reducer,
        window_dimensions=kernel,
        window_strides=strides,
        padding=padding,
        window_dilations=dilations,
    )
    patches = windows(x, kernel, strides, dilations, padding, identity)
    expected = getattr(np, reducer).reduce(patches, tuple(range(x.ndim, patches.ndim)))
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("large", [4097, 2**30 + 1])
def test_integers_stay_exact_beyond_floating_point(large):
    x = np.full((1, 1, 3), large)
    assert convolve(x, x).item() == 3 * large**2


@pytest.mark.parametrize("lhs_dilation", [None, (2,)])
def test_long_audio_needs_no_copy_for_each_tap(lhs_dilation):
    x, w = np.ones((1, 4, 400_000), np.float32), np.ones((4, 4, 32), np.float32)
    tracemalloc.start()
    try:
        convolve(x, w, padding=((8, 8),), lhs_dilation=lhs_dilation)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * x.nbytes
