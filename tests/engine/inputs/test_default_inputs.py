"""An input that has a default takes any value that its declared type allows."""

import numpy as np
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.errors import InputError
from support.models import parse, run_onnxruntime, save


def model_with_default(declared):
    return parse(
        f"g (float[N] x, {declared} w) => (y) <float[3] w = {{1, 2, 3}}> {{ y = Add(x, w) }}"
    )


@pytest.mark.parametrize(
    ("declared", "shape"),
    [("float[N]", (5,)), ("float[M]", (1,)), ("float[?]", (5,)), ("float[]", (2, 5))],
)
def test_it_may_be_given_another_size(declared, shape, tmp_path):
    model = model_with_default(declared)
    inputs = {"x": np.arange(5, dtype=np.float32), "w": np.full(shape, 7, np.float32)}
    session = Session(save(model, tmp_path), inputs)
    np.testing.assert_array_equal(session.evaluate("$out"), run_onnxruntime(model, inputs)["y"])
    assert session.shapes().shapes["w"] == shape


def test_a_fixed_size_still_holds(tmp_path):
    with pytest.raises(InputError, match="axis 0 is 5, not 3"):
        Session(save(model_with_default("float[3]"), tmp_path), {"w": np.zeros(5, np.float32)})


@pytest.mark.parametrize(("given", "size"), [({}, 3), ({"w": np.zeros(5, np.float32)}, 5)])
def test_a_generated_input_suits_the_default_or_its_replacement(given, size, tmp_path):
    session = Session(save(model_with_default("float[N]"), tmp_path), given)
    assert session.evaluate("x").shape == (size,)
