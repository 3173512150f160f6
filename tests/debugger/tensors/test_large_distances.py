"""Large float32 tensors are measured without widening, to the same figures."""

import numpy as np
import pytest

from graphdbg.debugger.tensors.distances import distance


@pytest.mark.parametrize("scale", [1, 1e-22, 1e22])
@pytest.mark.parametrize("noise", [1e-6, 1e-2, 3])
def test_the_figures_are_those_of_float64(scale, noise):
    random = np.random.default_rng(0)
    right = np.float32(scale * random.random(300_000))
    wrong = np.float32(right + scale * noise * random.standard_normal(right.shape))
    apart, ours, theirs = distance(wrong, right, 1e-7), wrong.astype(float), right.astype(float)
    gaps, norm = abs(ours - theirs), np.linalg.norm
    assert apart.relative_l2 == pytest.approx(norm(gaps) / norm(theirs), rel=1e-6)
    assert apart.cosine == pytest.approx(ours @ theirs / norm(ours) / norm(theirs), abs=1e-6)
    assert apart.max_abs / gaps.max() == pytest.approx(1)
    assert apart.excess / (gaps - 1e-7 * theirs).max() == pytest.approx(1)
    assert apart.changed == np.count_nonzero(gaps)


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_one_number_that_is_not_finite_still_shows(odd):
    right = np.ones(300_000, np.float32)
    wrong = right * 1.5
    wrong[7] = odd
    assert distance(wrong, right).max_abs == np.inf
