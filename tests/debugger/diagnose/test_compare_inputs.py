"""`compare` where each side has its own inputs, and over a data set."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from graphdbg.debugger import Session
from graphdbg.debugger.diagnose.compare.input_patterns import input_difference
from support.command_line import graphdbg

RANDOM = np.random.default_rng(0)
PICTURE = RANDOM.random((1, 3, 12, 12), np.float32).cumsum(2) / 12
MEAN, SPREAD = (np.float32(x).reshape(3, 1, 1) for x in ([0.48, 0.45, 0.4], [0.23, 0.22, 0.25]))
WEIGHT = RANDOM.standard_normal((432, 5), np.float32)


def classifier(path, weight=WEIGHT):
    model = parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[n, 3, 12, 12] x) => (float[n, 5] y) {
            flat = Flatten(x) [dense] h = MatMul(flat, w) y = Identity(h) }""")
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    onnx.save(model, path)
    return path


def on_onnxruntime(model, x):
    return onnxruntime.InferenceSession(model).run(None, {"x": x})[0]


@pytest.mark.parametrize(
    "ours, patterns, words",
    [
        (PICTURE * 255, {"scale"}, "times 255"),
        ((PICTURE - MEAN) / SPREAD, {"scale"}, "by channel"),
        (PICTURE[:, ::-1], {"channels"}, "BGR"),
        (PICTURE[:, ::-1] * 2 - 1, {"channels", "scale"}, "times 2 plus -1"),
        (PICTURE.transpose(0, 2, 3, 1), {"layout"}, "another order"),
        (PICTURE.transpose(0, 2, 3, 1).reshape(PICTURE.shape), {"layout"}, "reshaped"),
        (PICTURE[..., ::-1], {"flip"}, "axis 3"),
        (np.roll(PICTURE, 2, 3), {"shift"}, "2 along axis 3"),
        (np.pad(PICTURE, [(0, 0), (0, 0), (2, 0), (1, 0)])[..., :-2, :-1], {"shift"}, "1 along"),
        (RANDOM.random(PICTURE.shape, np.float32), set(), "no known pattern"),
    ],
)
def test_the_pattern_of_a_picture_is_named_with_its_numbers(ours, patterns, words):
    found = input_difference("x", ours, PICTURE)
    assert set(found.patterns) == patterns and words in found.message


def test_the_columns_of_a_table_count_as_channels():
    table = np.random.default_rng(2).random((8, 6), np.float32)
    assert (
        "[1, 0, 2, 3, 4, 5]" in input_difference("x", table[:, [1, 0, 2, 3, 4, 5]], table).message
    )
    assert input_difference("x", (table - table.mean(0)) / table.std(0), table).patterns == (
        "scale",
    )


def test_padding_on_the_other_side_is_a_shift_and_another_dtype_is_nothing():
    left, right = np.array([[0, 0, 5, 6], [7, 8, 9, 4]]), np.array([[5, 6, 0, 0], [7, 8, 9, 4]])
    found = input_difference("ids", left, right)
    assert found.patterns == ("shift",) and "left here and on the right there" in found.message
    assert input_difference("x", PICTURE, PICTURE.astype(float)) is None


@pytest.mark.parametrize("other", ["model", "engine", "file"])
def test_inputs_that_differ_come_first_and_no_node_is_blamed(tmp_path, other):
    model, wrong = classifier(tmp_path / "m.onnx"), PICTURE[:, ::-1].copy()
    np.savez(tmp_path / "wrong.npz", x=wrong)
    np.savez(tmp_path / "right.npz", x=PICTURE)
    np.savez(tmp_path / "app.npz", x=PICTURE, y=(right := on_onnxruntime(model, PICTURE)))
    own = ["--other-input", tmp_path / "right.npz"]
    side = {"model": [model, *own], "engine": ["onnxruntime", *own], "file": [tmp_path / "app.npz"]}
    done = graphdbg("compare", model, *side[other], "-i", tmp_path / "wrong.npz", "--json")
    (reply,) = done.replies
    assert (done.code, reply["faults"], reply["findings"][0]["kind"]) == (1, [], "input")
    assert [(found["name"], found["patterns"]) for found in reply["inputs"]] == [
        ("x", ["channels"])
    ]
    error = np.linalg.norm(on_onnxruntime(model, wrong) - right) / np.linalg.norm(right)
    assert reply["input_error"] == pytest.approx(error, rel=1e-3)
    assert graphdbg("compare", model, *side[other], "-i", tmp_path / "right.npz").code == 0


def test_a_fault_of_the_model_is_found_beside_one_of_the_inputs(tmp_path):
    session = Session(classifier(tmp_path / "a.onnx", WEIGHT * 2), inputs={"x": PICTURE * 255})
    compared = session.compare(classifier(tmp_path / "b.onnx"), other_inputs={"x": PICTURE})
    assert [found.patterns for found in compared.inputs] == [("scale",)]
    assert [fault.node for fault in compared.faults] == ["dense"]


@pytest.fixture
def data_set(tmp_path):
    """Only a picture's first pixel meets the wrong weights, and it is 0 in all but two."""
    samples = np.random.default_rng(1).standard_normal((7, *PICTURE.shape), np.float32)
    samples[:, 0, 0, 0, 0] = [0, 0, 0, 9, 0, 90, 0]
    (tmp_path / "data").mkdir()
    for number, sample in enumerate(samples):
        np.savez(tmp_path / f"data/{number}.npz", x=sample)
    spoilt = WEIGHT.copy()
    spoilt[0] = -3 * spoilt[0]
    models = classifier(tmp_path / "a.onnx", spoilt), classifier(tmp_path / "b.onnx")
    return *models, tmp_path / "data", samples[:, 0]


def test_a_data_set_gets_one_verdict_and_the_faults_of_its_worst_sample(data_set):
    ours, theirs, folder, samples = data_set
    done = graphdbg("compare", ours, theirs, "-i", folder, "--json")
    got, right = on_onnxruntime(ours, samples), on_onnxruntime(theirs, samples)
    errors = np.linalg.norm(got - right, axis=1) / np.linalg.norm(right, axis=1)
    summary = done.replies[0]["samples"]
    assert (done.code, summary["count"]) == (1, 7)
    assert summary["worst_input"].endswith(f"{errors.argmax()}.npz")
    assert summary["worst"] == pytest.approx(errors.max(), rel=1e-3) and summary["median"] < 1e-6
    assert summary["agreement"] == pytest.approx((got.argmax(1) == right.argmax(1)).mean())
    assert [fault["node"] for fault in done.replies[0]["faults"]] == ["dense"]
    assert graphdbg("compare", theirs, theirs, "-i", folder).code == 0


def test_the_error_allowed_decides_the_verdict(data_set):
    ours, theirs, folder, _ = data_set
    assert graphdbg("compare", ours, theirs, "-i", folder, "--error", "100").code == 0
    done = graphdbg("compare", ours, theirs, "-i", folder, "--error", "0.01")
    assert done.code == 1 and "2 past the 0.01" in done.out


def test_an_output_past_the_error_allowed_fails_though_no_tensor_is_past_tolerance(tmp_path):
    models = classifier(tmp_path / "a.onnx", WEIGHT * 1.000_002), classifier(tmp_path / "b.onnx")
    assert graphdbg("compare", *models).code == 0
    done = graphdbg("compare", *models, "--error", "1e-8")
    assert done.code == 1 and "1e-08 is allowed" in done.out


def test_two_data_sets_must_be_as_long(data_set):
    ours, theirs, folder, _ = data_set
    done = graphdbg("compare", ours, theirs, "-i", folder, "--other-input", folder / "[01].npz")
    assert done.code == 2 and "only 2 samples" in done.err
