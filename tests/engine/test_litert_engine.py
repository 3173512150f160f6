"""LiteRT as an engine: compare, bisect, repro, sweep, profile and diagnose on .tflite files."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.formats.litert import cutting
from support import faulty_engines
from support.command_line import batch, graphdbg, spawn
from support.faulty_engines import XnnpackDropsBias, XnnpackStretchesWeight
from support.litert_files import KERNELS, Out, Subgraph, run_on_litert, write_tflite

KINDS = ("float32", "float16", "dynamic", "int8", "int16")
WIDTH = 32


def layers(folder, kind, depth=6):
    """FULLY_CONNECTED and TANH in turn. The biases are b0, b1 and so on."""
    net, random = Subgraph(), np.random.default_rng(0)
    top = {"int8": 128, "int16": 32768}.get(kind)

    def out(name, limit):
        return Out(name, (4, WIDTH), *((kind, limit / top) if top else ()))

    x = net.input("x", (4, WIDTH))
    x = net.op("QUANTIZE", [x], out("codes", 4)) if top else x
    for at in range(depth):
        w = random.standard_normal((WIDTH, WIDTH), np.float32) / 4
        b, scale = random.standard_normal(WIDTH, np.float32) / 2, np.abs(w).max() / 127
        if kind == "float16":
            w = net.op("DEQUANTIZE", [w.astype(kind)], Out(f"w{at}", w.shape))
        elif kind != "float32":
            w = net.weight(np.rint(w / scale).astype("int8"), f"w{at}", scale)
        step = scale * (1 if at else 4) / top if top else None
        b = np.rint(b / step).astype("int32" if kind == "int8" else "int64") if top else b
        operands = [x, w, net.weight(b, f"b{at}", step)]
        x = net.op("FULLY_CONNECTED", operands, out(f"sum{at}", 8), keep_num_dims=True)
        x = net.op("TANH", [x], out(f"h{at}", 1))
    x = net.op("DEQUANTIZE", [x], Out("y", (4, WIDTH))) if top else x
    return write_tflite(folder / f"{kind}.tflite", net.returning(x))


def python(script):
    return subprocess.run([sys.executable, script], capture_output=True, text=True)


def outputs_of(session, nodes):
    return [session.info_node(node).outputs[0].name for node in nodes]


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_model_raises_no_alarm(tmp_path, kind):
    session = Session(layers(tmp_path, kind))
    compared = session.compare("litert")
    assert not compared.has_finding and compared.matched >= 12 and not compared.not_checked
    for kernels in KERNELS:
        found = session.bisect(engine_options={"kernels": kernels})
        assert (found.verdict, found.not_checked) == ("agrees", ())


def test_it_says_how_far_the_rounding_goes_and_heeds_a_tolerance(tmp_path):
    session = Session(path := layers(tmp_path, "dynamic"))
    assert "y is off by" in graphdbg("compare", path, "litert").out.replace("h5", "y")
    assert session.compare("litert", rtol=1e-5).has_finding
    assert session.bisect(rtol=1e-5).has_finding


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_fault_of_xnnpack_is_placed_and_cured(tmp_path, kind):
    session = Session(layers(tmp_path, kind))
    found = session.bisect(engine=XnnpackDropsBias())
    assert (found.verdict, found.level) == ("optimizer", "xnnpack")
    assert (outputs_of(session, found.nodes), found.settings) == (["sum2"], {"kernels": "builtin"})
    assert not session.bisect(engine=XnnpackDropsBias(), engine_options=found.settings).has_finding
    assert [fault.node for fault in session.compare(XnnpackDropsBias()).faults] == [*found.nodes]


@pytest.mark.parametrize("kind", ["float16", "dynamic", "int8"])
def test_the_reproducer_shows_the_fault_of_a_users_engine_until_it_is_mended(tmp_path, kind):
    source = f"""
import sys
sys.path.append({str(Path(faulty_engines.__file__).parents[1])!r})
from support.faulty_engines import without_bias
from support.litert_files import run_on_litert
def run(model_path, inputs):
    with open(copy := {str(tmp_path / "copy.tflite")!r}, "wb") as file:
        file.write(without_bias(model_path, "b2"))
    return run_on_litert(copy, inputs, "xnnpack")
"""
    (engine := tmp_path / "engine.py").write_text(source)
    session = Session(layers(tmp_path, kind))
    found = session.bisect(engine=engine, out=tmp_path / "bug")
    assert (found.verdict, outputs_of(session, found.nodes)) == ("kernel", ["sum2"])
    assert found.reproduced and "model.tflite" in found.files
    engine.write_text(source.replace('"b2"', '"none"'))
    assert "the fault is gone" in python(tmp_path / "bug/run.py").stdout


def test_the_workaround_for_a_real_difference_of_its_kernels_cures_it(tmp_path):
    """The builtin ADD clamps an overflow to the largest finite number."""
    net = Subgraph()
    x = net.op("ABS", [net.input("x", (1, 4))], Out("size", (1, 4)))
    path = write_tflite(
        tmp_path / "m.tflite", net.returning(net.op("ADD", [x, x], Out("y", (1, 4))))
    )
    session = Session(path, {"x": (x := np.full((1, 4), 3e38, np.float32))})
    found = session.bisect(engine_options={"kernels": "builtin"}, out=tmp_path / "bug")
    assert (found.nodes, found.settings, found.reproduced) == (
        ("ADD_1",),
        {"kernels": "xnnpack"},
        True,
    )
    exec(found.workaround, names := {})
    (interpreter := names["interpreter"]).allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    assert np.isinf(interpreter.get_tensor(2)).all()
    assert "graphdbg." not in (tmp_path / "bug/run.py").read_text().split('"""')[2]


def test_an_engine_that_computes_in_float16_is_told_from_a_faulty_one(tmp_path):
    (engine := tmp_path / "half.py").write_text(
        f"import sys; sys.path.append({str(Path(faulty_engines.__file__).parents[1])!r})\n"
        "from support.litert_files import run_on_litert\n"
        "def halved(values): return {k: x.astype('f2').astype('f4') for k, x in values.items()}\n"
        "def run(path, inputs): return halved(run_on_litert(path, halved(inputs)))"
    )
    found = Session(layers(tmp_path, "float32")).bisect(engine=engine)
    assert found.verdict == "precision" and "computes in float16" in found.notes[0]


def test_an_op_that_it_refuses_is_named(tmp_path):
    net = Subgraph()
    x = net.op("Homemade", [net.op("ABS", [net.input("x", (2,))], Out("a", (2,)))], Out("b", (2,)))
    path = write_tflite(tmp_path / "m.tflite", net.returning(net.op("NEG", [x], Out("y", (2,)))))
    found = Session(path).bisect()
    assert (found.verdict, found.nodes) == ("refused", ("Homemade_1",))
    (ops := tmp_path / "ops.py").write_text(
        "from graphdbg.engine import custom_op\n@custom_op('Homemade')\ndef same(x): return x"
    )
    [diagnosed] = spawn("diagnose", path, "--ops", ops, "--json").replies
    assert not diagnosed["findings"] and "Homemade" in str(diagnosed["not_checked"])


@pytest.mark.parametrize("kind", ["float16", "dynamic", "int8"])
@pytest.mark.parametrize("inline_bytes", [0, 1 << 30])
def test_repro_writes_a_file_that_litert_and_graphdbg_open(
    tmp_path, monkeypatch, kind, inline_bytes
):
    monkeypatch.setattr(cutting, "_INLINE_BYTES", inline_bytes)
    session = Session(layers(tmp_path, kind))
    written = session.repro(folder := tmp_path / "bug", "sum1", "h2")
    assert (written.fault, written.inputs, written.outputs) == (None, ("h0",), ("h2",))
    theirs = run_on_litert(folder / "model.tflite", dict(np.load(folder / "inputs.npz")))["h2"]
    ours = np.load(folder / "outputs.npz")["h2"]
    np.testing.assert_allclose(theirs, ours, atol=12 if kind == "int8" else 1e-3)
    assert batch(folder, "continue").code == 0
    assert sorted(session.repro(folder).files) == sorted(file.name for file in folder.iterdir())


def test_a_reproducer_holds_an_edit_and_its_nan(tmp_path):
    session = Session(layers(tmp_path, "float32"))
    session.set("b0[0] = nan")
    written = session.repro(tmp_path / "bug")
    assert (written.fault, written.reproduced) == ("nan", True)


def test_loops_variables_and_a_second_signature_run_there(tmp_path):
    first, main = Subgraph("first", "first"), Subgraph("main", "main")
    first.returning(first.op("ABS", [first.input("x", (3,))], Out("y", (3,))))
    condition, body, start = Subgraph("condition"), Subgraph("body"), Subgraph("start")
    total = condition.op(
        "SUM", [condition.input("x", (3,)), np.int32([0])], Out("sum"), keep_dims=False
    )
    condition.returning(condition.op("LESS", [total, np.float32(50)], Out("goes_on", (), "bool")))
    body.returning(body.op("ADD", [body.input("x", (3,)), np.float32([1, 2, 3])], Out("y", (3,))))
    handle = Out("handle", (), "resource")
    start.op(
        "ASSIGN_VARIABLE",
        [start.op("VAR_HANDLE", [], handle, shared_name="v"), np.ones(3, "f4")],
        [],
    )
    main.op("CALL_ONCE", [], [], init_subgraph_index=4)
    kept = main.op(
        "READ_VARIABLE", [main.op("VAR_HANDLE", [], handle, shared_name="v")], Out("kept", (3,))
    )
    x = main.op("ADD", [main.input("x", (3,)), kept], Out("moved", (3,)))
    main.returning(
        main.op("WHILE", [x], Out("y", (3,)), cond_subgraph_index=2, body_subgraph_index=3)
    )
    path = write_tflite(tmp_path / "m.tflite", first, main, condition, body, start)
    session = Session(f"{path}:main")
    compared = session.compare("litert")
    assert (compared.has_finding, compared.matched, compared.whole_run.outcome) == (
        False,
        3,
        "agrees",
    )
    assert session.repro(tmp_path / "loop", "WHILE").message == "litert agrees with graphdbg"
    assert session.repro(tmp_path / "inside", "LESS").message == "litert agrees with graphdbg"
    with pytest.raises(GraphdbgError, match="share a variable"):
        session.repro(tmp_path / "state", "READ_VARIABLE")
    profile = session.profile(runtime=True, runs=1)
    assert {row.name for row in profile.rows} == {"ADD", "WHILE"}
    assert "READ_VARIABLE" in profile.notes[-1]


def test_an_input_of_another_size_is_resized(tmp_path):
    net = Subgraph()
    x = net.op("ABS", [net.input("x", (-1, 2))], Out("size", (-1, 2)))
    path = write_tflite(
        tmp_path / "m.tflite", net.returning(net.op("SQRT", [x], Out("y", (-1, 2))))
    )
    session = Session(path, {"x": np.ones((5, 2))})
    assert session.compare("litert").whole_run.outcome == "agrees"
    assert session.repro(tmp_path / "bug", "SQRT").message == "litert agrees with graphdbg"


def test_sweep_diagnose_and_profile_use_it(tmp_path):
    path = layers(tmp_path, "int8")
    swept = graphdbg("sweep", path, "--random", 8, "--against", "litert", "--jobs", 1, "--json")
    assert (swept.code, swept.replies[0]["inputs"]) == (0, 8)
    assert "LiteRT" in str(Session(path).diagnose().judgement.checked)
    (session := Session(path)).set("x = 0")
    profile = session.profile(runtime=True, runs=2)
    assert {row.name: row.count for row in profile.rows}["FULLY_CONNECTED"] == 6
    assert "the edits do not apply here" in profile.notes


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compare", "MODEL", "onnxruntime"], "this is a LiteRT model; use the engine litert"),
        (["bisect", "MODEL", "--engine", "openvino"], "use the engine litert"),
        (["compare", "mlp", "litert"], "this is an ONNX model; use the engine onnxruntime"),
        (["bisect", "MODEL", "--engine-option", "kernel=builtin"], "did you mean kernels"),
        (["bisect", "MODEL", "--engine-option", "kernels=gpu"], "one of reference, builtin"),
        (["bisect", "MODEL", "--engine-option", "num_threads=0"], "a number of threads"),
    ],
)
def test_a_wrong_engine_or_option_is_refused(tmp_path, words, message):
    path = layers(tmp_path, "float32", depth=1)
    done = graphdbg(*(path if word == "MODEL" else word for word in words))
    assert done.code == 2 and message in " ".join(done.err.split())


def test_a_wrong_scale_is_placed_where_rounding_moves_single_numbers_further(tmp_path):
    """One large input makes the codes coarse, as in a transformer."""
    net, random = Subgraph(), np.random.default_rng(0)
    codes = random.integers(-127, 128, (256, 256), "int8")
    codes[:, 0] = 0
    operands = [net.input("x", (8, 256)), net.weight(codes, "w", 0.01), None]
    y = net.op("FULLY_CONNECTED", operands, Out("y", (8, 256)), keep_num_dims=True)
    x = random.standard_normal((8, 256), np.float32)
    x[:, 0] = 25
    session = Session(write_tflite(tmp_path / "m.tflite", net.returning(y)), {"x": x})
    assert session.bisect().verdict == "agrees"
    found = session.bisect(engine=XnnpackStretchesWeight())
    assert (found.nodes, found.settings) == (("FULLY_CONNECTED_0",), {"kernels": "builtin"})


@pytest.mark.parametrize("body", ["raise RuntimeError('no device')", "return {}"])
def test_no_node_is_blamed_for_an_engine_that_runs_nothing(tmp_path, body):
    (engine := tmp_path / "broken.py").write_text(f"def run(path, inputs): {body}")
    found = Session(layers(tmp_path, "float32")).bisect(engine=engine)
    assert found.has_finding and not found.nodes and "no node is to blame" in found.notes[0]
