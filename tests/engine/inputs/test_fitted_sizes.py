"""Generated sizes suit the model. onnxruntime is the judge of that."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper

from graphdbg.debugger import Session
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.inputs import bind_inputs
from support.command_line import batch, graphdbg
from support.models import parse, run_onnxruntime, save

TREE = """ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0, 0, 0],
    nodes_nodeids=[0, 1, 2], nodes_featureids=[29, 0, 0], nodes_values=[0.1, 0.0, 0.0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0],
    nodes_falsenodeids=[2, 0, 0], target_treeids=[0, 0], target_nodeids=[1, 2],
    target_ids=[0, 0], target_weights=[1.0, 5.0]>"""
SCALER = "ai.onnx.ml.Scaler<offset={0}, scale={0}>"
LINEAR = "ai.onnx.ml.LinearRegressor<targets=2, coefficients=[1.0, 2.0, 3.0, 4.0]>"
AUDIO = "float[?, 1, ?] x, float[1, ?, 2] state"
RNN_WEIGHTS = {"window": (2, 1, 256), "w": (1, 2, 2)}
# As a voice detector has it: a branch on the rate, a long window, and a state with no names.
DETECTOR = """wanted = Constant<value_int=16000>() is_wide = Equal(sr, wanted)
    y = If(is_wide) <else_branch = e () => (float[] a) { a = Identity(x) },
        then_branch = t () => (float[] b) {
            frames = Conv<strides=[128]>(x, window) steps = Transpose<perm=[2, 0, 1]>(frames)
            b = RNN<hidden_size=2>(steps, w, w, "", "", state) }>"""
# A branch that no symbol can decide hides the RNN until the window fits.
HIDDEN_RNN = """frames = Conv(x, window) steps = Transpose<perm=[2, 0, 1]>(frames)
    count = Size(steps) two = Constant<value_int=2>() is_one_step = Equal(count, two)
    y = If(is_one_step) <else_branch = e () => (float[] a) { a = Identity(x) },
        then_branch = t () => (float[] b) { b = RNN<hidden_size=2>(steps, w, w, "", "", state) }>"""
# Only the run can tell that this needs 40 elements.
UNKNOWABLE = """top = ReduceMax<keepdims=0>(x) none = Sub(top, top) n = Constant<value_float=39.0>()
    where = Add(none, n) at = Cast<to=7>(where) [pick] y = Gather(x, at)"""


def model(inputs, body, weights=None):
    proto = parse(f"g ({inputs}) => (float[] y) {{ {body} }}", 18, ai_onnx_ml=3)
    for name, shape in (weights or {}).items():
        proto.graph.initializer.append(numpy_helper.from_array(np.ones(shape, np.float32), name))
    return proto


@pytest.mark.parametrize(
    ("inputs", "body", "weights", "shapes"),
    [
        ("float[?, ?] x", f"y = {TREE}(x)", {}, [(1, 30)]),
        ("float[n, f] x", f"h = {SCALER.format([1.0])}(x) y = {TREE}(h)", {}, [(1, 30)]),
        ("float[n, f] x", f"y = {SCALER.format([1.0] * 3)}(x)", {}, [(1, 3)]),
        ("float[n, f] x", f"y = {LINEAR}(x)", {}, [(1, 2)]),
        (f"{AUDIO}, int64 sr", DETECTOR, RNN_WEIGHTS, [(1, 1, 256), (1, 1, 2), ()]),
        (AUDIO, HIDDEN_RNN, RNN_WEIGHTS, [(1, 1, 256), (1, 1, 2)]),
        ("float[n, f] x", "h = Add(x, b) y = Relu(h)", {"b": (5,)}, [(1, 5)]),
        ('float[n, "2*f"] x', "y = Add(x, b)", {"b": (6,)}, [(1, 6)]),
        ("float[n, 1, h, v] x", "f = Flatten(x) y = Gemm(f, w)", {"w": (784, 2)}, [(1, 1, 28, 28)]),
        ("float[n] x", "s = Constant<value_ints=[-1, 5]>() y = Reshape(x, s)", {}, [(15,)]),
    ],
    ids=range(10),
)
def test_sizes_meet_what_the_nodes_need(inputs, body, weights, shapes):
    proto = model(inputs, body, weights)
    bound = bind_inputs(model_from_proto(proto), [])
    assert [value.shape for value in bound.values.values()] == shapes
    assert "would fail" in bound.notes[0]
    expected = run_onnxruntime(proto, bound.values)["y"]
    session = Session(proto)
    assert session.continue_().reason == "finished"
    np.testing.assert_allclose(session.evaluate("y"), expected, rtol=1e-4, atol=1e-4)


def test_a_state_follows_the_batch_of_a_given_input():
    proto = model(f"{AUDIO}, int64 sr", DETECTOR, RNN_WEIGHTS)
    bound = bind_inputs(model_from_proto(proto), [{"x": np.zeros((3, 1, 512))}])
    assert bound.values["state"].shape == (1, 3, 2)


@pytest.mark.parametrize(
    ("body", "dims", "size"),
    [
        ("y = Add(x, one)", {}, 16),  # It works as it is.
        ("y = Add(x, five)", {"f": 7}, 7),  # The user's choice stands.
        ("h = Concat<axis=0>(x, five) y = MatMul(h, x)", {}, 16),  # No size will do.
    ],
)
def test_sizes_that_stay(body, dims, size):
    proto = model("float[f] x", body, {"one": (1,), "five": (5,)})
    bound = bind_inputs(model_from_proto(proto), [], dims)
    assert (bound.values["x"].shape, bound.notes) == ((size,), ())


def test_an_rnn_on_an_input_of_unknown_rank_keeps_its_hidden_size():
    proto = model("float[] x", "y = RNN<hidden_size=2>(x, w, w)", RNN_WEIGHTS)
    assert Session(proto).shapes().shapes["y"][-1] == 2


def test_a_guess_that_works_costs_no_algebra(tmp_path):
    path = save(model("float[n, f] x", "y = Relu(x)"), tmp_path)
    code = f"import sys, graphdbg.debugger as d; d.Session({str(path)!r}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"sympy" not in modules.split()


@pytest.mark.parametrize("command", ["continue", "scan"])
@pytest.mark.parametrize("dim", ["n", "?"])
def test_a_failure_on_a_generated_size_names_a_cure(tmp_path, dim, command):
    path = save(model(f"float[{dim}] x, float[other] unused", UNKNOWABLE), tmp_path)
    shown = " ".join(batch(path, command, as_json=False).out.split())
    assert "generated sizes" in shown
    assert "other =" not in shown
    option = shlex.split(shown.partition("--dim ")[2])[0].replace("=N", "=40")
    assert batch(path, command, options=["--dim", option]).code == 0


def test_inside_a_body_only_the_sizes_that_reach_the_node_are_named():
    proto = model("float[1, 1, n] x, float[1, b, 2] state, int64 sr", DETECTOR, RNN_WEIGHTS)
    assert "(n = 16)" in Session(proto, fit_sizes=False).continue_().advice
    assert Session(proto, dims={"n": 20}).continue_().advice is None
    assert "(b = 16)" in Session(proto, dims={"n": 256}, fit_sizes=False).continue_().advice


def test_no_generated_size_is_blamed_for_what_the_user_chose(tmp_path):
    path = save(model("float[n] x", UNKNOWABLE), tmp_path)
    for commands, options in [([], ["--dim", "n=3"]), (["set x = ones([3])"], [])]:
        done = batch(path, *commands, "continue", options=options, as_json=False)
        assert (done.code, "--dim" in done.out) == (1, False)


def test_recordings_keep_the_sizes_that_they_were_made_with(tmp_path):
    path = save(model("float[f] x", "y = Add(x, five)", {"five": (5,)}), tmp_path)
    recording = tmp_path / "session.jsonl"
    batch(path, "print x", "continue", options=["--record", recording])
    assert graphdbg("replay", recording).code == 0
    # A header without the option comes from when the first guess always stood.
    batch(path, "print x", "continue", options=["--record", recording, "--dim", "f=16"])
    header, *entries = recording.read_text().splitlines(keepends=True)
    older = json.loads(header)
    older["options"]["dims"] = {}
    del older["options"]["fit_sizes"]
    recording.write_text("".join([json.dumps(older), "\n", *entries]))
    assert graphdbg("replay", recording).code == 0
