"""The node cases of the ONNX test suite, through the standard backend interface."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from graphdbg.engine import onnx_backend
from graphdbg.engine.ops.registry import find_op
from support.op_comparison import assert_same
from support.paths import REFERENCE

CASE_COUNT = 2228
TARGET = 2200

KNOWN_FAILURES = {
    "expects the very numbers that NumPy's global generator gave when the case was made": [
        f"test_bernoulli{variant}{form}"
        for variant in ("", "_double", "_seed")
        for form in ("", "_expanded")
    ],
    "the case's own graph takes log(1 + tiny), which rounds to the 0 that it forbids": [
        f"test_logsoftmax_small_log_probability_{dtype}_axis_{axis}_{form}"
        for dtype in ("float16", "float32", "float64")
        for axis in (0, 1, -1)
        for form in ("expanded", "expanded_ver18")
    ],
    "onnxruntime gives our values too, not the ones that the case expects": [
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    ],
    "expects Softmax to round to float16 at each step; in float32, 2 of 192 values differ": [
        "test_attention_4d_causal_fp16_expanded"
    ],
}


def as_value(stored):
    return onnx.numpy_helper.to_array(stored) if isinstance(stored, onnx.TensorProto) else stored


def failure(case):
    """Why the case fails, or None."""
    try:
        prepared = onnx_backend.prepare(case.model)
        for inputs, outputs in case.data_sets:
            for actual, stored in zip(prepared.run(inputs), outputs, strict=True):
                expected = as_value(stored)
                if isinstance(expected, np.ndarray) and expected.dtype.name == "bfloat16":
                    # The suite's runner has a tolerance of its own for this dtype.
                    Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)
                else:
                    assert_same(actual, expected, case.rtol, case.atol)
    except Exception as error:
        return " ".join(str(error).split())[:300]
    return None


def runs_on_our_definitions(case):
    nodes = onnx_backend.prepare(case.model).dispatcher.model.nodes
    return all(not node.domain and find_op(node.op, node.opset) for node in nodes)


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Making the cases overflows on purpose.
        return load_model_tests(kind="node")


@pytest.fixture(scope="module")
def failures(cases):
    return {case.name: reason for case in cases if (reason := failure(case)) is not None}


def test_exactly_the_listed_cases_fail(failures):
    listed = {name for names in KNOWN_FAILURES.values() for name in names}
    assert {name: reason for name, reason in failures.items() if name not in listed} == {}
    assert listed - set(failures) == set()


def test_enough_cases_pass(cases, failures):
    assert len(cases) == CASE_COUNT
    assert CASE_COUNT - len(failures) >= TARGET


def test_the_docs_give_the_true_counts(cases, failures):
    passing = [case for case in cases if case.name not in failures]
    ours = sum(map(runs_on_our_definitions, passing))
    page = (REFERENCE / "ops.md").read_text(encoding="utf-8")
    assert f"| Pass | {len(passing):,} |" in page
    assert f"| Pass on graphdbg's own definitions alone | {ours:,} |" in page
