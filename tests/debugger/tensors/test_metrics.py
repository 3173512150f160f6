import math

import numpy as np
import pytest

from graphdbg.debugger.tensors.metrics import METRICS, output_error
from graphdbg.engine.errors import GraphdbgError

OURS, THEIRS = np.array([[0.2, 0.8], [0.9, 0.1]]), np.array([[0.6, 0.4], [0.9, 0.1]])
FIRST_ROW_KL = 0.6 * math.log(0.6 / 0.2) + 0.4 * math.log(0.4 / 0.8)


@pytest.mark.parametrize(
    ("metric", "whole", "first_row"),
    [
        ("l2", math.sqrt(0.32 / 1.34), math.sqrt(0.32 / 0.52)),
        ("cosine", 1 - 1.26 / math.sqrt(1.5 * 1.34), 1 - 0.44 / math.sqrt(0.68 * 0.52)),
        ("kl", FIRST_ROW_KL / 2, FIRST_ROW_KL),
        ("top1", 0.5, 1.0),
    ],
)
def test_each_metric_follows_its_formula(metric, whole, first_row):
    assert output_error(OURS, THEIRS, metric) == pytest.approx(whole)
    assert output_error(OURS, THEIRS, metric, np.array([1, 0])) == pytest.approx(first_row)
    assert output_error(OURS, THEIRS, metric, np.array([0, 1])) == 0


def test_logits_give_the_same_divergence_as_their_probabilities():
    error = output_error(np.log(OURS) + 3, np.log(THEIRS) - 700, "kl")
    assert error == pytest.approx(FIRST_ROW_KL / 2)


@pytest.mark.parametrize("metric", METRICS)
def test_a_nan_or_another_shape_is_infinitely_wrong(metric):
    assert output_error(OURS * np.nan, THEIRS, metric) == math.inf
    assert output_error(OURS[:1], THEIRS, metric) == math.inf


def test_a_metric_that_cannot_apply_says_why():
    with pytest.raises(GraphdbgError, match="only l2, cosine, kl, top1"):
        output_error(OURS, THEIRS, "psnr")
    with pytest.raises(GraphdbgError, match="two or more classes"):
        output_error(OURS[:, :1], THEIRS[:, :1], "kl")
