"""The verdict `precision`, through a runner that rounds, and OpenVINO on whatever CPU this is."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.runtimes import openvino
from graphdbg.engine.runtimes.base import Attempt
from support import rounding_runner
from support.command_line import graphdbg
from support.models import minilm_inputs, minilm_path, parse, run_onnxruntime, save

RUNNER = Path(rounding_runner.__file__)
HINT = "INFERENCE_PRECISION_HINT"
F32 = {HINT: "f32"}
ARITHMETIC = ("as_float", "ratio", "log", "base", "scale", "bucket")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(24, 16)).astype(np.float32)


def with_weights(graph, **shapes):
    proto = parse(graph)
    for name, shape in shapes.items():
        weight = np.random.default_rng(1).normal(0, 0.25, shape).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return proto


# As in T5: a distance of 16 falls on the edge of a bucket, and bfloat16 puts it in the one below.
BUCKETS = with_weights(
    """g (float[24, 16] x, int64[24] distance) => (float[24, 16] y)
    <float eight = {8}, float log16 = {2.7725887}, float zero = {0}> {
        [first] a = MatMul(x, w) [sign] positive = Greater(x, zero) b = Where(positive, a, x)
        [as_float] d = Cast<to=1>(distance) [ratio] e = Div(d, eight) [log] f = Log(e)
        [base] g = Div(f, log16) [scale] h = Mul(g, eight) [bucket] index = Cast<to=7>(h)
        [bias] i = Gather(table, index) j = Add(b, i) [wave] k = Sin(j) [last] y = MatMul(k, w)
    }""",
    w=(16, 16),
    table=(8, 16),
)
BUCKET_INPUTS = {"x": X, "distance": np.array([16, *range(8, 31)])}
LAYERS = with_weights(
    """g (float[24, 16] x) => (float[24, 16] y) {
        a = MatMul(x, w) b = Tanh(a) c = MatMul(b, w) [wave] d = Sin(c) y = MatMul(d, w)
    }""",
    w=(16, 16),
)


def error_of(outputs, proto, inputs):
    right = run_onnxruntime(proto, inputs)["y"]
    return np.linalg.norm(outputs["y"] - right) / np.linalg.norm(right)


def without_switch(folder, keywords=""):
    (file := folder / "fixed.py").write_text(
        "from support import rounding_runner\n"
        f"def run(path, inputs): return rounding_runner.run(path, inputs, {keywords})"
    )
    return file


def test_arithmetic_that_decides_an_integer_is_told_from_plain_rounding(tmp_path):
    path = save(BUCKETS, tmp_path)
    found = Session(path, BUCKET_INPUTS).bisect(engine=RUNNER, out=tmp_path / "bug")
    assert (found.verdict, found.nodes) == ("precision", ARITHMETIC)
    assert (found.settings, found.reproduced) == ({"precision": "f32"}, True)
    rounded = rounding_runner.run(path, BUCKET_INPUTS)
    assert found.error == pytest.approx(error_of(rounded, BUCKETS, BUCKET_INPUTS), rel=1e-3)
    assert 0 < found.error_elsewhere < found.error / 3
    cured = eval(found.workaround, {"run": rounding_runner.run, "inputs": BUCKET_INPUTS})
    assert error_of(cured, BUCKETS, BUCKET_INPUTS) < 1e-5


def test_an_engine_without_a_switch_is_found_out_by_a_test_product(tmp_path):
    found = Session(BUCKETS, BUCKET_INPUTS).bisect(engine=without_switch(tmp_path))
    assert (found.verdict, found.nodes, found.workaround) == ("precision", ARITHMETIC, None)
    assert "computes in bfloat16" in found.notes[0]


@pytest.mark.parametrize("has_switch", [True, False])
def test_no_node_is_blamed_for_what_every_layer_adds(tmp_path, has_switch):
    found = Session(LAYERS, {"x": X}).bisect(
        engine=RUNNER if has_switch else without_switch(tmp_path)
    )
    assert (found.verdict, found.nodes, found.has_finding) == ("precision", (), True)
    assert "every layer's rounding" in found.notes[-1]
    assert Session(LAYERS, {"x": X}).bisect(engine=RUNNER, rtol=0.1).verdict == "agrees"


@pytest.mark.parametrize("has_switch", [True, False])
def test_a_wrong_kernel_is_found_beneath_the_rounding(tmp_path, has_switch):
    engine = RUNNER if has_switch else without_switch(tmp_path, "sine='Cos'")
    options = {"sine": "Cos"} if has_switch else {}
    found = Session(LAYERS, {"x": X}).bisect(engine=engine, engine_options=options)
    assert (found.verdict, found.nodes, found.settings) == ("kernel", ("wave",), {})


def test_a_node_that_amplifies_rounding_is_named():
    proto = with_weights(
        """g (float[24, 16] x) => (float[24, 16] y) <float big = {100}> {
            a = MatMul(x, w) b = Tanh(a) [shift] c = Add(b, big) [cancel] d = Sub(c, big)
            e = MatMul(d, w) y = Tanh(e)
        }""",
        w=(16, 16),
    )
    found = Session(proto, {"x": X}).bisect(engine=RUNNER)
    assert (found.verdict, found.nodes) == ("precision", ("shift",))


@pytest.mark.parametrize("has_switch", [True, False])
def test_an_overflow_of_float16_is_placed_where_it_begins(tmp_path, has_switch):
    proto = parse(
        "g (float[2] x) => (float[2] y) { a = Neg(x) [square] b = Mul(a, a) y = Sqrt(b) }"
    )
    engine = RUNNER if has_switch else without_switch(tmp_path, "precision='f16'")
    options = {"precision": "f16"} if has_switch else {}
    found = Session(proto, {"x": np.float32([300, 2])}).bisect(
        engine=engine, engine_options=options
    )
    assert (found.verdict, found.nodes) == ("precision", ("square",))


def test_a_last_bit_that_decides_an_integer_is_precision_on_any_engine(tmp_path):
    proto = parse(
        """g (float[3] x) => (float[3] y) <float tenth = {0.1}> {
            [down] a = Mul(x, tenth) [up] b = Div(a, tenth) [floor] c = Cast<to=7>(b)
            y = Cast<to=1>(c)
        }"""
    )
    (file := tmp_path / "nudging.py").write_text(
        "from support import rounding_runner\n"
        "def run(path, inputs):\n"
        "    low = {k: v * v.dtype.type(1 - 2e-7) if k == 'x' else v for k, v in inputs.items()}\n"
        "    return rounding_runner.run(path, low, 'f32')"
    )
    found = Session(proto, {"x": np.float32([1, 2, 4])}).bisect(engine=file)
    assert (found.verdict, found.nodes) == ("precision", ("down", "up", "floor"))


def test_compare_does_not_take_it_for_rounding():
    compared = Session(BUCKETS, BUCKET_INPUTS).compare(RUNNER)
    assert (compared.whole_run.outcome, compared.has_finding) == ("differs", True)
    assert compared.judgement.findings[0].cure == "set precision=f32"


class RoundsByDefault(openvino.OpenVino):
    """OpenVINO as it is on a CPU with bfloat16."""

    def run(self, model_path, inputs, **limits):
        if self.options.get(HINT) == "f32" or "ACCURACY" in self.options.values():
            return openvino.OpenVino(self.options).execute(model_path, inputs)
        return Attempt(rounding_runner.run(model_path, dict(inputs)))


def test_openvinos_cure_is_one_setting_and_its_line_runs(tmp_path):
    found = Session(save(BUCKETS, tmp_path), BUCKET_INPUTS).bisect(engine=RoundsByDefault())
    assert (found.verdict, found.settings, found.nodes) == ("precision", F32, ARITHMETIC)
    exec(found.workaround, names := {"openvino": openvino.import_openvino()})
    assert error_of(names["compiled"](BUCKET_INPUTS), BUCKETS, BUCKET_INPUTS) < 1e-5


def test_bfloat16_is_run_or_refused_and_never_an_all_clear():
    session, core = Session(LAYERS, {"x": X}), openvino.import_openvino().Core()
    if "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        found = session.bisect(engine="openvino", engine_options={HINT: "bf16"})
        assert (found.verdict, found.settings) == ("precision", F32)
    elif core.get_property("CPU", HINT).get_type_name() == "f32":
        assert session.bisect(engine="openvino").not_checked[0].startswith("bfloat16")
        with pytest.raises(GraphdbgError, match="would ignore INFERENCE_PRECISION_HINT=f16"):
            session.bisect(engine="openvino", engine_options={HINT.lower(): "F16"})


def test_minilm_agrees_on_openvino():
    found = Session(minilm_path(), minilm_inputs()).bisect(engine="openvino", engine_options=F32)
    assert (found.verdict, found.not_checked, found.trials) == ("agrees", (), 1)


def test_compare_and_sweep_take_openvino(tmp_path):
    compared = Session(LAYERS, {"x": X}).compare(openvino.OpenVino(F32))
    assert (compared.matched, compared.has_finding) == (5, False)
    assert any("wave" in kernel for kernel in compared.whole_run.precisions["f32"])
    # Whole numbers are right in any precision.
    exact = save(parse("g (int32[4] x) => (int32[4] y) { y = Add(x, x) }"), tmp_path)
    done = graphdbg("compare", exact, "openvino")
    assert (done.code, "1 kernel ran in i32" in done.out) == (0, True)
    assert graphdbg("sweep", exact, "--random", 2, "--against", "openvino", "--jobs", 1).code == 0


def test_a_real_fault_of_openvino_gets_a_reproducer_that_needs_no_graphdbg(tmp_path):
    """Its CPU computes int64 in 32 bits."""
    graph = "g (int64[2] x) => (int64[2] y) { a = Neg(x) [square] b = Mul(a, a) y = Neg(b) }"
    found = Session(parse(graph), {"x": np.array([70_000, 2])}).bisect(
        engine="openvino", out=tmp_path
    )
    assert (found.verdict, found.nodes, found.reproduced) == ("kernel", ("square",), True)
    # Were the telemetry imported, this would raise.
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry')")
    done = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True)
    assert "Mismatched elements" in done.stderr
    assert "import graphdbg" not in (tmp_path / "run.py").read_text()


def test_openvino_is_imported_without_its_telemetry_and_else_the_extra_is_named(tmp_path):
    (tmp_path / "openvino.py").write_text("import openvino_telemetry")
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry')")
    script = "from graphdbg.engine.runtimes.openvino import import_openvino; import_openvino()"
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"pip install 'graphdbg[openvino]'" in done.stderr


def test_bfloat16_tensors_and_unread_inputs_are_handed_over():
    proto = parse("g (bfloat16[3] x, float unread) => (bfloat16[3] y) { y = Neg(x) }")
    session = Session(proto, {"x": np.array([1, 2.5, -3], ml_dtypes.bfloat16)})
    assert session.bisect(engine="openvino").verdict == "agrees"


def test_an_input_that_openvino_renames_is_still_fed():
    proto = parse("g (float[3] x, float ratio) => (float[3] y) { y = Dropout(x, ratio) }")
    session = Session(proto, {"ratio": np.float32(0.5)})
    assert session.bisect(engine="openvino", engine_options=F32).verdict == "agrees"


def test_an_unused_integer_for_an_infinity_is_no_fault_of_openvino():
    proto = parse(
        """g (float[2] x) => (int64[2] y) <float zero = {0}, int64 none = {0}> {
            a = Log(x) b = Cast<to=7>(a) valid = Greater(x, zero) y = Where(valid, b, none)
        }"""
    )
    compared = Session(proto, {"x": np.float32([0, 30])}).compare(openvino.OpenVino(F32))
    assert (compared.whole_run.outcome, compared.has_finding) == ("agrees", False)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("mlp", {"device": "abacus"}, "no device ABACUS here, only CPU"),
        ("mlp", {"INFERENCE_PRECISON_HINT": "f32"}, f"did you mean {HINT}"),
        ("mlp", {HINT: "f33"}, "f33"),
        ("branch", {}, "openvino needs an ONNX model"),
    ],
)
def test_what_openvino_cannot_take_is_refused(model, options, message):
    with pytest.raises(GraphdbgError, match=message):
        Session(model).bisect(engine="openvino", engine_options=options)
