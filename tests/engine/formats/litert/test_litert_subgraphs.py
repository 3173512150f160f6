"""Loops, branches, composites and variables; ops that are left to LiteRT; MediaPipe's own ops."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from graphdbg.debugger import Session
from graphdbg.engine.errors import LoadError
from support.command_line import batch
from support.litert_files import Out, Subgraph, run_on_litert, write_tflite

X = np.float32([1, -2, 3])


def finished(path, inputs):
    session = Session(path, inputs)
    stop = session.continue_()
    assert stop.reason == "finished", stop.message
    return session


def assert_as_on_litert(path, inputs, kernels="reference"):
    ours = finished(path, inputs).outputs()
    for name, expected in run_on_litert(path, inputs, kernels).items():
        np.testing.assert_allclose(ours[name], expected, 1e-5, 1e-5, strict=True)


def unary(name, op):
    net = Subgraph(name)
    return net.returning(net.op(op, [net.input("x", (3,))], Out("y", (3,))))


@pytest.fixture
def steered(tmp_path):
    """While i < n: x = exp(x) if i is 1, else a composite that negates it."""
    main, condition, body = Subgraph(), Subgraph("cond"), Subgraph("body")
    kinds = [("i", (), "int32"), ("n", (), "int32"), ("x", (3,), "float32")]
    results = [Out(f"{name}_out", *kind) for name, *kind in kinds]
    carried = [np.int32(0), *(main.input(*kind) for kind in kinds[1:])]
    main.returning(
        main.op("WHILE", carried, results, cond_subgraph_index=1, body_subgraph_index=2)[2]
    )
    i, n, x = (condition.input(*kind) for kind in kinds)
    condition.returning(condition.op("LESS", [i, n], Out("goes_on", (), "bool")))
    i, n, x = (body.input(*kind) for kind in kinds)
    is_second = body.op("EQUAL", [i, np.int32(1)], Out("is_second", (), "bool"))
    chosen = body.op("IF", [is_second, x], results[2], then_subgraph_index=3, else_subgraph_index=4)
    body.returning(body.op("ADD", [i, np.int32(1)], results[0]), n, chosen)
    other = Subgraph("other")
    composite = {"name": "test.flip", "composite_attributes": list(flexbuffers.Dumps({"eps": 0.5}))}
    operands = [other.input("x", (3,))], Out("y", (3,))
    other.returning(
        other.op("STABLEHLO_COMPOSITE", *operands, decomposition_subgraph_index=5, **composite)
    )
    subgraphs = main, condition, body, unary("second", "EXP"), other, unary("flip", "NEG")
    return write_tflite(tmp_path / "steered.tflite", *subgraphs)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_control_flow_gives_literts_result(steered, count):
    assert_as_on_litert(steered, {"n": np.array(count, np.int32), "x": X})


def test_it_steps_into_bodies_and_back(steered):
    session = Session(steered, {"n": 3, "x": X})
    session.break_("NEG")
    session.continue_()
    stop = session.continue_()
    assert [(frame.op, frame.iteration) for frame in stop.frames] == [
        ("WHILE", 2),
        ("IF", None),
        ("STABLEHLO_COMPOSITE", None),
    ]
    assert session.why("x[1]").chain[-1].op == "EXP"
    assert session.reverse_continue().frames[0].iteration == 0
    attributes = session.info_node("STABLEHLO_COMPOSITE").attributes
    assert (attributes["name"], attributes["eps"]) == ("test.flip", 0.5)


def test_a_lowered_program_keeps_the_loop(steered, tmp_path):
    Session(steered, {"n": 2, "x": X}).lower(tmp_path / "steered.gir")
    inputs = {"n": np.array(3, np.int32), "x": X}
    [ours] = finished(tmp_path / "steered.gir", inputs).outputs().values()
    np.testing.assert_allclose(ours, run_on_litert(steered, inputs)["x_out"], 1e-6)


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    net = Subgraph()
    operands = [np.array(True), net.input("x", (3,))]
    net.returning(net.op("IF", operands, Out("y", (3,)), then_subgraph_index=0))
    with pytest.raises(LoadError, match="calls itself"):
        Session(write_tflite(tmp_path / "m.tflite", net))


def _accumulator(tmp_path, *, is_initialised):
    """state += x; y = -state."""
    main, start = Subgraph(), Subgraph("start")
    handle = Out("handle", (), "resource")
    start.op("ASSIGN_VARIABLE", [start.op("VAR_HANDLE", [], handle, shared_name="sum"), X * 10], [])
    if is_initialised:
        main.op("CALL_ONCE", [], [], init_subgraph_index=1)
    state = main.op("VAR_HANDLE", [], handle, shared_name="sum")
    before = main.op("READ_VARIABLE", [state], Out("before", (3,)))
    total = main.op("ADD", [before, main.input("x", (3,))], Out("total", (3,)))
    main.op("ASSIGN_VARIABLE", [state, total], [])
    after = main.op("READ_VARIABLE", [state], Out("after", (3,)))
    main.returning(main.op("NEG", [after], Out("y", (3,))))
    return write_tflite(tmp_path / "state.tflite", main, start)


def test_a_variable_starts_as_on_literts_first_run(tmp_path):
    path = _accumulator(tmp_path, is_initialised=True)
    assert_as_on_litert(path, {"x": X})
    assert Session(path).validate().loads
    assert (
        batch(path, "step 4", "list", "why $in1[0]", "profile", "scan", "reverse-step 3").code == 0
    )


def test_a_variable_of_unknown_value_is_not_made_up(tmp_path):
    stop = Session(_accumulator(tmp_path, is_initialised=False)).continue_()
    assert "does not know the value of the variable sum" in stop.message


# Ops that graphdbg does not define.


@pytest.fixture
def with_rnn(tmp_path):
    net, random = Subgraph(), np.random.default_rng(0)
    w, recurrent, bias = (random.standard_normal(n, np.float32) for n in [(2, 3), (2, 2), 2])
    state = net.declare(Out("state", (1, 2)))
    net.table.tensors[state].isVariable = True
    operands = [net.input("x", (1, 3)), net.weight(w, "w"), recurrent, net.weight(bias, "b"), state]
    hidden = net.op("RNN", operands, Out("hidden", (1, 2)), fused_activation_function="TANH")
    return write_tflite(
        tmp_path / "rnn.tflite", net.returning(net.op("NEG", [hidden], Out("y", (1, 2))))
    )


def test_another_op_is_one_instruction_on_litert(with_rnn):
    assert_as_on_litert(with_rnn, {"x": X[None]})
    session = Session(with_rnn, {"x": X[None]})
    assert [row.primitive for row in session.disasm().instructions] == ["opaque"]
    assert {use.op: use.runs_on for use in session.info_ops()} == {
        "RNN": "litert",
        "NEG": "instructions",
    }
    assert "litert runs this node whole" in session.why("$out[0, 0]").chain[-1].text


def test_it_sees_edits_and_keeps_no_state(with_rnn):
    session = Session(with_rnn, {"x": X[None]})
    first = session.evaluate("$out")
    session.set("w = 0")
    np.testing.assert_allclose(session.evaluate("$out")[0], np.tanh(session.evaluate("b")), 1e-5)
    session.undo()
    np.testing.assert_array_equal(session.evaluate("$out"), first)


@pytest.mark.parametrize(
    ("op", "reason"), [("Mine", "LiteRT has no kernel"), ("FlexErf", "TensorFlow itself")]
)
def test_an_op_that_nothing_runs_can_be_written_by_the_user(tmp_path, op, reason):
    path = write_tflite(tmp_path / "m.tflite", unary("main", op))
    message = Session(path).continue_().message
    assert reason in message
    assert f'@custom_op("{op}")' in message
    (tmp_path / "ops.py").write_text(
        f"from graphdbg.engine import custom_op\n@custom_op('{op}')\ndef mine(x):\n    return x + 1"
    )
    done = batch(path, "continue", "assert all(y == x + 1)", options=["--ops", tmp_path / "ops.py"])
    assert done.code == 0, done.out


def test_validate_names_the_node_that_litert_refuses(tmp_path):
    net = Subgraph()
    negated = net.op("NEG", [net.input("x", (3,))], Out("negated", (3,)))
    net.returning(net.op("ADD", [negated, X[:2]], Out("y", (3,))))
    validation = Session(write_tflite(tmp_path / "m.tflite", net)).validate()
    assert (validation.loads, [problem.node for problem in validation.problems]) == (
        False,
        ["ADD_1"],
    )


def test_validate_says_what_a_custom_op_keeps_it_from_checking(tmp_path):
    validation = Session(write_tflite(tmp_path / "m.tflite", unary("main", "Mine"))).validate()
    assert (validation.loads, validation.warnings[0].op) == (None, "Mine")
    assert "types and shapes" in validation.judgement.not_checked[0]
    assert validation.judgement.checked == ("the graph",)


def test_shapes_claims_no_check(with_rnn):
    text = batch(with_rnn, "shapes", as_json=False).out
    assert ("as the model declares them" in text, "no problems" in text) == (True, False)


# MediaPipe's ops.


@pytest.mark.parametrize(("taps", "padding", "length"), [(2, 1, 8), (2, 2, 8), (3, 2, 9)])
def test_the_transposed_convolution_with_a_bias(tmp_path, taps, padding, length):
    net, random = Subgraph(), np.random.default_rng(0)
    operands = [
        net.input("x", (1, 4, 4, 2)),
        random.standard_normal((3, taps, taps, 2), np.float32),
        X,
    ]
    result, raw = Out("y", (1, length, length, 3)), struct.pack("<3i", padding, 2, 2)
    net.returning(net.op("Convolution2DTransposeBias", operands, result, raw=raw))
    inputs = {"x": random.standard_normal((1, 4, 4, 2), np.float32)}
    assert_as_on_litert(write_tflite(tmp_path / "m.tflite", net), inputs, "xnnpack")


def test_a_crop_around_landmarks_is_sampled_and_mapped_back(tmp_path):
    """The landmarks are the corners of a box of 10 by 5, whose upper side points along (-3, 4)."""
    corner, along, down = np.float32([[14, 8], [-6, 8], [-4, -3]])
    corners = np.array([corner, corner + along, corner + down, corner + along + down])
    net, size = Subgraph(), {"output_width": 4, "output_height": 2}
    box = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 1, 2, 3]}
    matrix = net.op(
        "Landmarks2TransformMatrix",
        [net.input("landmarks", (1, 4, 3))],
        Out("matrix", (1, 4, 4)),
        **box | size | {"scale_x": 1.0, "scale_y": 1.0},
    )
    in_crop = np.float32([[[0, 0, 7], [4, 0, 7], [0, 2, 7], [4, 2, 7]]])
    mapped = net.op("TransformLandmarks", [in_crop, matrix], Out("mapped", (1, 4, 3)))
    ramps = np.indices((14, 20), np.float32)[::-1].transpose(1, 2, 0)[None] + 0.5  # x and y.
    crop = net.op("TransformTensorBilinear", [ramps, matrix], Out("crop", (1, 2, 4, 2)), **size)
    landmarks = np.pad(corners, ((0, 0), (0, 1)), constant_values=7)[None]
    path = write_tflite(tmp_path / "m.tflite", net.returning(mapped, crop))
    outputs = finished(path, {"landmarks": landmarks}).outputs()
    np.testing.assert_allclose(outputs["mapped"], landmarks, atol=1e-4)
    rows, columns = np.indices((2, 4))[..., None] + 0.5
    centres = corner + columns / 4 * along + rows / 2 * down
    is_inside = centres[..., 1:] <= 13.5
    assert not is_inside.all()
    np.testing.assert_allclose(outputs["crop"][0], centres * is_inside, atol=1e-4)
