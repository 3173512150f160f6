"""The kernels that have faster routes than NumPy's obvious call still give the plain answer."""

import cmath
import math

import numpy as np
import pytest

from graphdbg.engine import GraphdbgError
from graphdbg.engine.primitives import elementwise, reductions

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # A tape silences these.

FLOATS = [np.float16, np.float32, np.float64]
EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", FLOATS)
def test_erf_is_within_two_units_in_the_last_place(dtype):
    small = np.geomspace(np.finfo(dtype).smallest_normal, 1, 20_000)
    x = np.concatenate([np.linspace(-7, 7, 100_003), small, -small]).astype(dtype)
    expected = np.array([math.erf(each) for each in x.tolist()])
    actual = elementwise.erf.kernel(x)
    assert actual.dtype == dtype
    assert (np.abs(actual - expected) <= 2 * np.spacing(np.abs(expected).astype(dtype))).all()
    assert np.abs(actual).max() == 1


@pytest.mark.parametrize("dtype", FLOATS)
def test_erf_keeps_nan_and_the_sign_of_zero(dtype):
    actual = elementwise.erf.kernel(np.array(EDGES, dtype))
    np.testing.assert_array_equal(actual, [0, 0, 1, -1, np.nan])
    assert np.signbit(actual[:2]).tolist() == [False, True]


def test_erf_takes_any_layout():
    x = np.random.default_rng(0).standard_normal((300, 500), np.float32)
    erf = elementwise.erf.kernel
    np.testing.assert_array_equal(erf(x.T[::-2]), erf(x).T[::-2])
    assert erf(x[0, 0, ...]) == erf(x)[0, 0]
    assert erf(x[:0]).shape == (0, 500)


def test_erf_refuses_complex_numbers():
    with pytest.raises(GraphdbgError, match="real values"):
        elementwise.erf.kernel(np.array([1j]))


@pytest.mark.parametrize("dtype", FLOATS)
def test_logistic_is_accurate_in_both_tails(dtype):
    x = np.array([-1e4, -80, -9, -1, 0.5, 9, 80, 1e4, *EDGES], dtype)
    expected = np.exp(-np.logaddexp(0, -x.astype(np.float64))).astype(dtype)
    actual = elementwise.logistic.kernel(x)
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(dtype).eps)


def test_logistic_of_complex_numbers():
    x = np.array([1 + 2j, -3 - 1j, -1000 + 1j])
    expected = [1 / (1 + cmath.exp(-each)) for each in x[:2]] + [0]
    np.testing.assert_allclose(elementwise.logistic.kernel(x), expected, rtol=1e-14)


def assert_converts_as_numpy(x, dtype):
    actual, expected = elementwise.convert.kernel(x, dtype=np.dtype(dtype)), x.astype(dtype)
    assert (actual.shape, actual.strides) == (expected.shape, expected.strides)
    assert actual.tobytes() == expected.tobytes()


def test_every_float16_widens_exactly():
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    assert_converts_as_numpy(every, np.float32)
    assert_converts_as_numpy(every[np.isfinite(every)].reshape(4, 8, -1).swapaxes(0, 2), np.float32)


@pytest.mark.parametrize("extra", [0, 65519.996, 65520, 65536, 1e30, 1e-45, np.inf, np.nan])
def test_float32_narrows_to_the_nearest_even_float16(extra):
    exact = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (exact[:-1] + exact[1:]) / 2
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    x = np.concatenate([exact, ties, *near, np.float32([extra])])
    assert_converts_as_numpy(np.stack([x, -x]), np.float16)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "divide", "maximum", "minimum"])
def test_float16_arithmetic_rounds_and_overflows_as_numpy_does(name):
    x, y = np.random.default_rng(0).normal(0, 200, (2, 300, 400)).astype(np.float16)
    actual = getattr(elementwise, name).kernel(x, y[0])
    np.testing.assert_array_equal(actual, getattr(np, name)(x, y[0]), strict=True)


@pytest.mark.parametrize("bound", [-1, *EDGES])
def test_a_single_bound_acts_as_many_would(bound):
    x = np.array([-2, 0.5, 2, *EDGES] * 9, np.float32)
    bound, one = np.array(bound, np.float32), np.ones((), np.float32)
    same = np.testing.assert_array_equal
    same(elementwise.maximum.kernel(x, bound), np.maximum(x, bound))
    same(elementwise.clamp.kernel(bound, x, one), np.minimum(np.maximum(x, bound), one))
    same(elementwise.clamp.kernel(one, x, bound), np.minimum(np.maximum(x, one), bound))


@pytest.mark.parametrize("length", [1, 7, 32, 1024])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("name", ["sum", "max", "min"])
def test_reductions_over_many_short_rows(name, length, keepdims):
    x = np.random.default_rng(0).random((3, 40, length), np.float32)
    x[1, 2, 0], x[2, 3, -1] = np.nan, np.inf
    actual = getattr(reductions, f"reduce_{name}").kernel(x, axes=(-1,), keepdims=keepdims)
    expected = getattr(np, name)(x.astype(np.float64), -1, keepdims=keepdims)
    np.testing.assert_allclose(actual, expected.astype(np.float32), rtol=1e-6, strict=True)
