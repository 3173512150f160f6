import numpy as np
import pytest

from graphdbg.debugger.tensors.goals import default_goal
from graphdbg.debugger.tensors.metrics import output_error


@pytest.mark.parametrize(
    ("name", "value", "metric"),
    [
        ("logits", np.ones((1, 2)), "classes"),
        ("start_Logits", np.ones((1, 7, 9)), "classes"),
        ("output", np.ones((1, 1000)), "classes"),
        ("output", [[0.25, 0.75]], "classes"),
        ("embedding", np.ones((1, 384)), "l2"),
        ("logits", np.ones((1, 1)), "l2"),
        ("logits", np.ones((1, 21, 8, 8)), "l2"),
    ],
)
def test_the_goal_suits_the_output(name, value, metric):
    assert default_goal(name, np.float32(value)) == (metric, 0.1 if metric == "classes" else 0.01)
    assert default_goal(name, np.float32(value), "cosine") == ("cosine", 0.01)


def test_classes_counts_probabilities_and_the_top_class():
    def error(ours, theirs):
        return output_error(np.float32([ours]), np.float32([theirs]), "classes")

    assert error([0.02, -0.02], [0.01, -0.01]) == pytest.approx(0.005, abs=1e-4)
    assert error(np.log([0.6, 0.4]), np.log([0.9, 0.1])) == pytest.approx(0.3)
    assert error([0.6, 0.4], [0.9, 0.1]) == pytest.approx(0.3)
    rest = [0.01] * 96  # No probability moves by much, but a clear lead is lost.
    assert error([0.01, 0.03, *rest], [0.03, 0.01, *rest]) == pytest.approx(0.5)
    assert error([np.nan, 0], [1, 0]) == error([np.inf, 0], [2, 0]) == np.inf
