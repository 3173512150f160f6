"""The compiled kernels, with NumPy's as the oracle."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphdbg.debugger import Session
from graphdbg.debugger.tensors.nonfinite import is_finite
from graphdbg.engine import compiled
from graphdbg.engine.host import threads
from graphdbg.engine.primitives import chains, contraction, convolution, halves
from graphdbg.engine.tracing.tensor import PRIMITIVES
from support.graphs import model_file
from support.kernels import needs_compiled, numpy_kernels

pytestmark = needs_compiled

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-45, 6e-8, 65504, 65520, 3e38, -104, 88.7]
FLOATS = st.sampled_from([np.float32, np.float16])
SEEDS = st.integers(0, 1 << 16)


@pytest.fixture(autouse=True, scope="module")
def _compiled_at_any_size():
    contraction.product_layout.cache_clear()
    with (
        mock.patch.dict(chains.FEWEST_ELEMENTS, dict.fromkeys(chains.FEWEST_ELEMENTS, 1)),
        mock.patch.object(halves, "_FEWEST_COMPILED", 1),
        mock.patch.object(contraction, "FEWEST_PRODUCTS", 1),
        mock.patch.object(convolution, "FEWEST_PRODUCTS", 1),
    ):
        yield
    contraction.product_layout.cache_clear()


@np.errstate(all="ignore")
def numbers(seed, shape, dtype=np.float32, special=0.0):
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape) * 3
    odd = random.choice(SPECIAL, shape)
    return np.where(random.random(shape) < special, odd, values).astype(dtype)


def laid_out(x, layout):
    if layout == "columns":
        return np.ascontiguousarray(x.swapaxes(-1, -2)).swapaxes(-1, -2)
    if layout == "reversed":
        return np.flip(np.flip(x).copy())
    return x.repeat(2, -1)[..., ::2] if layout == "gaps" else x


LAYOUTS = st.sampled_from(["rows", "columns", "reversed", "gaps"])


@np.errstate(all="ignore")
def both(name, *operands, **params):
    """Our result and NumPy's. Ours has the same bits for any vector width and thread count."""
    kernel, results = PRIMITIVES[name].kernel, []
    for lanes, count in ((8, 1), (16, 3)):
        compiled.native.choose(lanes)
        with mock.patch.object(threads, "_chosen_count", count):
            results.append(np.asarray(kernel(*operands, **params)))
        assert is_finite(results[-1]) == np.isfinite(results[-1]).all()
    np.testing.assert_array_equal(*results, strict=True)
    with numpy_kernels():
        return results[0], np.asarray(kernel(*operands, **params))


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours, theirs, strict=True)
    is_number = ~np.isnan(theirs)
    assert (np.signbit(ours) == np.signbit(theirs))[is_number].all()
    assert ours.size < 2 or np.squeeze(ours).strides == np.squeeze(theirs).strides


@st.composite
def broadcast_shapes(draw):
    shape = draw(st.lists(st.sampled_from([0, 1, 2, 3, 7, 33]), max_size=3))
    shape.append(draw(st.sampled_from([1, 5, 16, 49, 600])))
    shape = shape[-2:] if math.prod(shape) > 200_000 else shape

    def operand():
        kept = shape[draw(st.integers(0, len(shape))) :]
        return [size if draw(st.integers(0, 3)) else 1 for size in kept]

    return operand(), operand()


@settings(max_examples=150)
@given(
    st.sampled_from(["add", "subtract", "multiply", "divide"]), broadcast_shapes(), FLOATS, SEEDS
)
def test_arithmetic_has_numpys_bits(name, shapes, dtype, seed):
    x, y = (numbers(seed + at, shape, dtype, 0.1 * (seed % 2)) for at, shape in enumerate(shapes))
    assert_same(*both(name, x, y))


@given(broadcast_shapes(), FLOATS, SEEDS)
def test_maximum_lets_nan_win(shapes, dtype, seed):
    x, y = (numbers(seed + at, shape, dtype, 0.3) for at, shape in enumerate(shapes))
    np.testing.assert_array_equal(*both("maximum", x, y), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("layout", ["rows", "columns", "reversed", "gaps"])
def test_other_exact_steps(dtype, layout):
    x = laid_out(numbers(0, (131, 517), dtype, 0.1), layout)
    assert_same(*both("sqrt", x))
    for exponent in (2, 3):
        assert_same(*both("pow", x, np.array(exponent, dtype)))
    for target in (np.float32, np.float16):
        assert_same(*both("convert", x, dtype=np.dtype(target)))


def test_every_float16_and_every_tie_between_two():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide, expected = both("convert", every, dtype=np.dtype(np.float32))
    assert_same(wide, expected)
    ties = (wide[:0x7BFF] + wide[1:0x7C00]) / 2
    near = np.stack([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_same(*both("convert", near, dtype=np.dtype(np.float16)))


@pytest.mark.parametrize(("name", "units"), [("exp", 1), ("tanh", 2), ("erf", 2), ("logistic", 3)])
def test_functions_are_within_a_few_units_in_the_last_place(name, units):
    lowest = -87 if name == "logistic" else -110  # It gives 0 for a subnormal, as NumPy's does.
    ranges = [np.linspace(lowest, 88.7, 40001), np.linspace(-5, 5, 40001), np.logspace(-44, 0, 999)]
    x = np.concatenate(ranges).astype(np.float32)
    exact = PRIMITIVES[name].kernel(x.astype(np.float64))
    error = np.abs(both(name, x)[0] - exact)
    assert (error <= units * np.spacing(np.abs(exact).astype(np.float32))).all()
    edges = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 3e38, -3e38, 200], np.float32)
    assert_same(*both(name, edges))


@given(st.integers(0, 70), st.integers(0, 69), FLOATS, st.sampled_from([np.nan, np.inf, -np.inf]))
def test_one_bad_number_is_found_anywhere(size, at, dtype, bad):
    x = np.full(70, np.finfo(dtype).max)
    x[at] = bad
    assert is_finite(x[:size]) == (at >= size)
    assert is_finite(x[:size:2]) == (at >= size or at % 2 == 1)


@pytest.mark.parametrize("at", [0, 65535, 65536, -1])
def test_one_bad_number_is_found_by_any_thread(at, monkeypatch):
    monkeypatch.setattr(threads, "_chosen_count", 3)
    x = np.ones(300_001, np.float32)
    assert is_finite(x)
    x[at] = np.inf
    assert not is_finite(x)


@settings(max_examples=120)
@given(
    st.sampled_from([(0, 16), (16,), (3, 17), (2, 3, 49), (700, 131), (5, 4096), (2, 4097)]),
    st.sampled_from([(-1,), (0,), (-2, -1)]),
    st.sampled_from([0, 0.01, 0.5]),
    LAYOUTS,
    SEEDS,
)
def test_sums_and_maxima_of_rows(shape, axes, special, layout, seed):
    x = numbers(seed, shape, special=special) - np.float32(20 * (seed % 3 == 0))
    x = laid_out(np.atleast_2d(np.where(x == np.float32(3e38), 1, x)), layout)
    params = {"axes": axes, "keepdims": bool(seed % 2)}
    np.testing.assert_array_equal(*both("reduce_max", x, **params), strict=True)
    assert_sums_agree(*both("reduce_sum", x, **params), x.size)


def assert_sums_agree(ours, theirs, terms):
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=2e-5 * terms**0.5 * 9, strict=True)


@settings(max_examples=150)
@given(
    st.sampled_from([(), (), (3,), (2, 2)]),
    st.sampled_from([0, 1, 1, 4, 9, 70]),
    st.sampled_from([0, 2, 13, 64, 259, 530]),
    st.sampled_from([8, 17, 49, 100, 400]),
    st.tuples(LAYOUTS, LAYOUTS),
    SEEDS,
)
def test_matrix_products(batch, rows, terms, columns, layouts, seed):
    x, y = numbers(seed, (*batch, rows, terms)), numbers(seed + 1, (*batch, terms, columns))
    if seed % 3 == 0 and x.size:
        x.flat[seed % x.size], y.flat[seed % y.size] = np.inf, np.nan
    axes, rank = tuple(range(len(batch))), len(batch)
    params = {"contracting": ((rank + 1,), (rank,)), "batch": (axes, axes)}
    assert_sums_agree(*both("dot_general", *map(laid_out, (x, y), layouts), **params), terms)


def test_one_row_against_more_columns_than_a_band():
    x, y = numbers(0, (1, 75)), numbers(1, (75, 4203))
    assert_sums_agree(*both("dot_general", x, y, contracting=((1,), (0,))), 75)


@settings(max_examples=80)
@given(st.data(), st.integers(1, 2), st.integers(1, 2), LAYOUTS, SEEDS)
def test_convolutions(data, rank, groups, layout, seed):
    def per_axis(*choices):
        return [data.draw(st.sampled_from(choices)) for _ in range(rank)]

    channels, filters = data.draw(st.sampled_from([(1, 4), (3, 9), (35, 5)]))
    x = laid_out(numbers(seed, (1 + seed % 2, channels * groups, *per_axis(5, 8, 29))), layout)
    w = numbers(seed + 1, (filters * groups, channels, *per_axis(1, 2, 3)))
    params = {"strides": per_axis(1, 2), "rhs_dilation": per_axis(1, 2)}
    params |= {"padding": per_axis((0, 0), (1, 2)), "feature_group_count": groups}
    assert_sums_agree(*both("convolution", x, w, **params), w[0].size)


@settings(max_examples=120)
@given(st.data(), st.sampled_from([2, 8, 19, 37, 70]), st.booleans(), SEEDS)
def test_convolutions_with_the_channels_last(data, channels, is_depthwise, seed):
    def per_axis(*choices):
        return [data.draw(st.sampled_from(choices)) for _ in range(2)]

    x = numbers(seed, (1 + seed % 2, *per_axis(11, 12, 40), channels), special=seed % 3 * 1e-4)
    w = numbers(seed + 1, (1 if is_depthwise else 1 + seed % 30, *per_axis(1, 2, 5), channels))
    x, w = x.transpose(0, 3, 1, 2), w.transpose((3, 0, 1, 2) if is_depthwise else (0, 3, 1, 2))
    params = {"strides": per_axis(1, 2, 3), "rhs_dilation": per_axis(1, 2)}
    params["padding"] = per_axis((0, 0), (1, 2), (9, 0), (-1, 1))
    params["feature_group_count"] = channels if is_depthwise else 1
    ours, theirs = both("convolution", x, w, **params)
    assert ours.transpose(0, 2, 3, 1).flags.c_contiguous
    is_ordinary = abs(theirs) < 1e4
    assert_sums_agree(ours[is_ordinary], theirs[is_ordinary], w[0].size)
    assert not (abs(ours[~is_ordinary]) < 9e3).any()


@given(broadcast_shapes(), SEEDS)
def test_select_has_numpys_bits(shapes, seed):
    x, y = (numbers(seed + at, shape, special=0.1) for at, shape in enumerate(shapes))
    condition = np.asarray(numbers(seed, np.broadcast_shapes(*shapes)) > 0)
    assert_same(*both("select", condition, x, y))


@pytest.mark.parametrize("length", [4, 16, 24, 512, 1024])
def test_a_bias_is_repeated_along_all_rows(length):
    assert_same(*both("add", numbers(0, (1031, length)), numbers(1, (length,))))


@settings(max_examples=100)
@given(
    st.sampled_from([0, 1, 3, 5, 20]),
    st.sampled_from([1, 7, 70, 401]),
    st.sampled_from([(1, 16), (11, 16), (5, 32), (2, 256)]),
    st.sampled_from([0, 5]),
    st.sampled_from([4, 8]),
    SEEDS,
)
def test_products_with_packed_weights(rows, columns, blocks, missing, bits, seed):
    random, terms = np.random.default_rng(seed), 8 // bits * math.prod(blocks) - missing
    packed = random.integers(0, 256, (columns, *blocks), np.uint8)
    scales = numbers(seed, packed.shape[:2]) / 2**bits
    zeros = random.integers(0, 2**bits, scales.shape if seed % 2 else ()).astype(np.float32)
    x = numbers(seed + 1, (rows, terms))
    assert_sums_agree(*both("dot_packed", x, packed, scales, zeros, bits=bits), terms)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize("node", ["MatMul(x, w)", "Gemm<transB = 1>(x, w)"])
def test_float16_weights_give_the_same_bits_unconverted_converted_and_fused(rows, node):
    model = model_file(
        f"""g (float16[{rows}, 300] x, float16[300, 300] w) => (float16[{rows}, 300] y) {{
            p = {node} t = Tanh(p) y = Mul(t, p)
        }}"""
    )
    inputs = {"x": numbers(0, (rows, 300), np.float16), "w": numbers(1, (300, 300), np.float16)}
    plain, fused = Session(model, inputs), Session(model, inputs, fuse=True)
    plain.stepi(3)
    recorded = plain.evaluate("%2").astype(np.float16)
    for session in (plain, fused):
        session.continue_()
        assert session.evaluate("p").tobytes() == recorded.tobytes()
    assert plain.evaluate("y").tobytes() == fused.evaluate("y").tobytes()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_threads_serve_several_callers_and_a_forked_child(monkeypatch):
    monkeypatch.setattr(threads, "_chosen_count", 3)
    x = numbers(0, (200, 200))

    def product(_=None):
        return PRIMITIVES["dot_general"].kernel(x, x, contracting=((1,), (0,))).tobytes()

    expected = product()
    with ThreadPoolExecutor(3) as callers:
        assert set(callers.map(product, range(60))) == {expected}
    if not (child := os.fork()):
        os._exit(product() != expected)
    assert os.waitpid(child, 0)[1] == 0
