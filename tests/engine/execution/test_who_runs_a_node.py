import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from graphdbg.engine import GraphdbgError, onnx_backend
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.formats.onnx.parts import PartWriter, part_proto
from graphdbg.engine.formats.onnx.runners import kernels
from graphdbg.engine.ir.graph import Model
from graphdbg.engine.ops import registry
from graphdbg.engine.ops.vendors import VENDOR_OPS
from support.models import minilm_inputs, minilm_path, parse, relative_l2, run_onnxruntime, save
from support.running import floats, machine_for, model_of, primitives, runners

X = floats(-1, 0.5, 2)


def unary(nodes, opset=18, **other_opsets):
    return parse(f"g (float[3] x) => (float[3] y) {{ {nodes} }}", opset, **other_opsets)


def check_against_onnxruntime(proto, inputs, expected_runners, backend="numpy"):
    machine = machine_for(model_from_proto(proto), inputs, backend)
    assert runners(machine) == expected_runners
    outputs = machine.run()
    assert runners(machine) == expected_runners
    for name, expected in run_onnxruntime(proto, inputs).items():
        np.testing.assert_allclose(outputs[name], expected, 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize(("op", "opset"), [("Selu", 18), ("Mish", 22), ("LogSoftmax", 13)])
def test_a_function_body_becomes_the_nodes_instructions(monkeypatch, op, opset):
    monkeypatch.delitem(registry.ONNX_OPS, op, raising=False)
    proto = unary(f"y = {op}(x)", opset)
    check_against_onnxruntime(proto, {"x": X}, ["instructions"])
    steps = primitives(machine_for(model_from_proto(proto), {"x": X}))
    assert len(steps) > 2
    assert "opaque" not in steps


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
def test_a_body_that_runs_in_one_piece_sees_the_values_that_it_captures(monkeypatch, backend):
    monkeypatch.delitem(registry.ONNX_OPS, "SequenceMap", raising=False)
    model = model_of(
        """g (seq(float[3]) items, float[3] x) => (seq(float[3]) y) {
            shift = Neg(x)
            y = SequenceMap(items) <body = b (float[3] a) => (float[3] r) { r = Add(a, shift) }>
        }"""
    )
    machine = machine_for(model, {"items": [X, 3 * X], "x": X}, backend)
    np.testing.assert_array_equal(machine.run()["y"], [0 * X, 2 * X])
    assert runners(machine)[1] == {"numpy": "instructions"}.get(backend, backend)


def test_a_function_body_does_not_start_without_a_required_input(monkeypatch):
    monkeypatch.delitem(registry.ONNX_OPS, "PRelu")
    with pytest.raises(NodeError, match=r"input 1 \(slope\) is required"):
        machine_for(model_from_proto(unary("y = PRelu(x)")), {"x": X}).run()


def test_a_contrib_op_is_one_opaque_instruction(monkeypatch):
    monkeypatch.delitem(VENDOR_OPS, ("com.microsoft", "FastGelu"))
    proto = unary("y = com.microsoft.FastGelu(x)", com_microsoft=1)
    check_against_onnxruntime(proto, {"x": X}, ["onnxruntime"])
    [instruction] = machine_for(model_from_proto(proto), {"x": X}).trace().instructions
    assert instruction.primitive.name == "opaque"
    assert instruction.params == {"op": "com.microsoft.FastGelu", "runtime": "onnxruntime"}


def test_a_contrib_ops_weights_are_constants_of_its_session_until_they_are_replaced(monkeypatch):
    monkeypatch.delitem(VENDOR_OPS, ("com.microsoft", "MatMulNBits"))
    proto = parse(
        """g (float[1, 64] x) => (float[1, 64] y) {
            y = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32>(x, w, scales)
        }""",
        com_microsoft=1,
    )
    random = np.random.default_rng(0)
    weights = {"w": random.integers(256, size=(64, 2, 16), dtype=np.uint8)}
    weights["scales"] = random.random(128, np.float32)
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    inputs = {"x": random.random((1, 64), np.float32)}
    check_against_onnxruntime(proto, inputs, ["onnxruntime"])

    sessions, create = [], kernels.KernelSession
    monkeypatch.setattr(
        kernels, "KernelSession", lambda *a: sessions.append(list(a[2])) or create(*a)
    )
    machine = machine_for(model_from_proto(proto), inputs)
    first = machine.run()["y"]
    np.testing.assert_array_equal(machine.restarted().run()["y"], first)
    machine.inputs = inputs | {"scales": 2 * weights["scales"]}
    np.testing.assert_allclose(machine.restarted().run()["y"], 2 * first, 1e-5)
    assert sessions == [["$in1", "$in2"], ["$in1"]]


def test_a_classifier_takes_a_map_and_gives_a_list_of_maps():
    proto = parse(
        """g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x)
            label, scores = ai.onnx.ml.LinearClassifier<coefficients=[1.0, 0.0, 0.0, 2.0],
                intercepts=[0.0, 0.0], classlabels_ints=[4, 7]>(row)
            y = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 7]>(scores)
        }""",
        ai_onnx_ml=3,
    )
    assert onnx_backend.prepare(proto).run([{"a": 1.0, "b": 3.0}])["y"] == [{4: 1.0, 7: 6.0}]


def test_onnx_reference_takes_what_onnxruntime_has_no_kernel_for(monkeypatch):
    monkeypatch.delitem(registry.ONNX_OPS, "Erf")
    model = model_of("g (bfloat16[1] x) => (bfloat16[1] y) { y = Erf(x) }")
    machine = machine_for(model, {"x": np.ones(1, ml_dtypes.bfloat16)})
    assert runners(machine) == ["reference"]
    expected = np.array([0.8427], ml_dtypes.bfloat16)
    np.testing.assert_array_equal(machine.run()["y"], expected, strict=True)


def test_an_op_that_nobody_can_run_fails_only_when_reached():
    model = model_from_proto(unary("h = Neg(x) y = my.ops.Swirl(h)", my_ops=2))
    machine = machine_for(model, {"x": X})
    assert runners(machine) == ["instructions", "nothing"]
    machine.step()
    with pytest.raises(NodeError, match=r"Swirl of domain my.ops, opset 2.*--ops.*set \$out"):
        machine.step()


def test_without_onnxruntime_what_needs_it_says_how_to_install_it(tmp_path):
    path = save(unary("y = com.microsoft.Trilu(x)", com_microsoft=1), tmp_path)
    script = """
import pathlib, sys
sys.modules["onnxruntime"] = None
from graphdbg.engine import GraphdbgError, formats, inputs
from graphdbg.engine.execution import dispatch, machine
model = formats.load_model(pathlib.Path(sys.argv[1]))
for backend in dispatch.BACKENDS:
    try:
        machine.Machine(dispatch.Dispatcher(model, backend), inputs.bind_inputs(model).values).run()
    except GraphdbgError as error:
        print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.count("pip install 'graphdbg[onnxruntime]'") == 2


def test_the_backend_leaves_control_constants_and_random_numbers_to_us():
    proto = unary(
        """go = Constant<value = bool {1}>()
        noise = RandomNormalLike(x)
        y = If(go) <then_branch = t () => (float[3] r) { r = Mul(x, x) },
                    else_branch = e () => (float[3] r) { r = Neg(noise) }>"""
    )
    expected = ["instructions"] * 3 + ["onnxruntime"] * 2
    check_against_onnxruntime(proto, {"x": X}, expected, "onnxruntime")


@pytest.mark.parametrize("dtype", ["bfloat16", "float8e5m2", "int4"])
def test_the_backend_exchanges_dtypes_that_numpy_lacks(dtype):
    code = getattr(onnx.TensorProto, dtype.upper())
    model = model_from_proto(unary(f"h = Cast<to={code}>(x) y = Cast<to=1>(h)", 21))
    machine = machine_for(model, {"x": floats(-3, 1, 6)}, "onnxruntime")
    assert machine.step().outcome[0].dtype == onnx.helper.tensor_dtype_to_np_dtype(code)
    assert machine.run()["y"].tolist() == [-3, 1, 6]
    assert runners(machine) == ["onnxruntime"] * 2


def test_the_backend_shows_when_a_run_falls_back_to_ours():
    model = model_from_proto(unary("h = Cast<to=16>(x) n = Add(h, h) y = Cast<to=1>(n)"))
    machine = machine_for(model, {"x": X}, "onnxruntime")
    np.testing.assert_array_equal(machine.run()["y"], 2 * X)
    assert runners(machine) == ["onnxruntime", "instructions", "onnxruntime"]


@pytest.mark.parametrize("op", ["Div", "Mod"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_division_that_would_trap_never_reaches_onnxruntime(op, dtype):
    model = model_of(f"g (int64[1] a, int64[1] b) => (int64[1] y) {{ y = {op}(a, b) }}")
    for divisor in (-1, 0):
        inputs = {"a": np.array([np.iinfo(dtype).min], dtype), "b": np.array([divisor], dtype)}
        machine = machine_for(model, inputs, "onnxruntime")
        assert "opaque" not in primitives(machine)
        assert runners(machine) == ["instructions"]


def test_a_resize_to_sizes_runs_on_onnxruntime():
    proto = parse("g (float[3] x) => (float[5] y) <int64[1] n = {5}> { y = Resize(x, , , n) }")
    check_against_onnxruntime(proto, {"x": X}, ["onnxruntime"], "onnxruntime")


def test_a_file_newer_than_onnxruntime_still_runs_on_it():
    proto = unary("h = Neg(x) y = com.microsoft.FastGelu(h)", com_microsoft=1)
    expected = run_onnxruntime(proto, {"x": X})["y"]
    proto.ir_version, proto.opset_import[0].version = 99, 99
    machine = machine_for(model_from_proto(proto), {"x": X}, "onnxruntime")
    np.testing.assert_array_equal(machine.run()["y"], expected)
    assert runners(machine) == ["onnxruntime"] * 2


def test_a_kernels_failure_is_the_nodes_and_is_not_logged(capfd):
    model = model_of("g (float[3] x, float[2] z) => (float[3] y) { y = Add(x, z) }")
    with pytest.raises(NodeError, match=r"onnxruntime: .*2 by 3") as failure:
        machine_for(model, {"x": X, "z": X[:2]}, "onnxruntime").run()
    assert "::" not in str(failure.value)
    assert capfd.readouterr() == ("", "")


def test_providers_go_by_short_names_and_an_absent_one_is_refused():
    model = model_from_proto(unary("y = Neg(x)"))
    assert Dispatcher(model, "onnxruntime", "cpu").provider == "CPUExecutionProvider"
    with pytest.raises(GraphdbgError, match=r"no provider Abacus.*CPUExecutionProvider"):
        Dispatcher(model, "onnxruntime", "Abacus")
    with pytest.raises(GraphdbgError, match="only ONNX models"):
        Dispatcher(Model(model.graph), "onnxruntime")


def test_exported_nodes_bring_their_functions_and_external_tensors(tmp_path):
    proto = parse(
        """g (float[3] x) => (float[3] y) { h = my.ops.Outer(x) y = Mul(h, w) }
        <domain: "my.ops", opset_import: ["my.ops": 1]> Outer (a) => (b) { b = my.ops.Inner(a) }
        <domain: "my.ops", opset_import: ["": 18]> Unused (a) => (b) { b = Neg(a) }
        <domain: "my.ops", opset_import: ["": 18]> Inner (a) => (b) {
            c = Constant<value = float {0}>() b = Add(a, c)
        }""",
        my_ops=1,
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(X, "w"))
    proto.functions[2].node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(X))
    path = tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    model = load_model(path)
    part = part_proto(model, model.graph.nodes, {"x": X}, {"y": X}, {})
    written = PartWriter(model, tmp_path, 1 << 20).write(part, "part.onnx")
    exported = onnx.load(written, load_external_data=False)
    onnx.checker.check_model(exported, full_check=True)
    assert [function.name for function in exported.functions] == ["Outer", "Inner"]
    np.testing.assert_array_equal(run_onnxruntime(exported, {"x": X})["y"], 2 * X * X)


def test_minilm_runs_after_onnxruntimes_optimiser_has_fused_it(tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path := tmp_path / "fused.onnx")
    session = onnxruntime.InferenceSession(minilm_path(), options, ["CPUExecutionProvider"])
    machine = machine_for(load_model(path), minilm_inputs())
    assert set(runners(machine)) == {"instructions"}
    expected = session.run(None, minilm_inputs())[0]
    assert relative_l2(machine.run()["last_hidden_state"], expected) < 1e-4


def test_the_standard_backend_runs_a_bare_node():
    square = onnx.helper.make_node("Mul", ["a", "a"], ["y"])
    np.testing.assert_array_equal(onnx_backend.run_node(square, [X, X])[0], X * X)
    binarize = onnx.helper.make_node("Binarizer", ["a"], ["y"], domain="ai.onnx.ml")
    assert onnx_backend.run_node(binarize, [X])[0].tolist() == [0, 1, 1]
