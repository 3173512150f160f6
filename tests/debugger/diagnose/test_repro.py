"""`repro` writes a model that stands alone, and says whether onnxruntime has the fault too."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.host.child import Child
from support.model_pairs import open_text
from support.models import minilm_inputs, minilm_path, parse, run_onnxruntime, save

FILES = ["inputs.npz", "model.onnx", "outputs.npz", "run.py"]
CHAIN = """g (float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> {
    [scale] a = Mul(x, w) [shift] b = Sub(a, w) [root] c = Sqrt(b) [end] y = Add(c, a) }"""
X = {"x": np.float32([1, 3, 4])}


@pytest.fixture
def untried(monkeypatch):
    """As if onnxruntime were not installed, which also saves starting it."""
    monkeypatch.setattr("graphdbg.engine.runtimes.onnxruntime.find_spec", lambda name: None)


def run_script(folder):
    command = [sys.executable, folder / "run.py"]
    return subprocess.run(command, cwd=folder.parent, capture_output=True, text=True)


def results_of(folder):
    return run_onnxruntime(folder / "model.onnx", dict(np.load(folder / "inputs.npz")))


def test_minilm_with_600_tokens_fails_in_onnxruntime_too(tmp_path):
    session = Session(minilm_path(), minilm_inputs(1, 600))
    assert session.run().node == "/embeddings/Add_1"
    result = session.repro(tmp_path / "bug")
    assert (result.node, result.fault, result.reproduced) == ("/embeddings/Add_1", "failure", True)
    done = run_script(tmp_path / "bug")
    assert done.returncode == 1 and "512" in done.stderr and "600" in done.stderr


def test_a_healthy_node(tmp_path):
    result = open_text(tmp_path, CHAIN, X).repro(tmp_path / "new" / "bug")
    assert (result.fault, result.reproduced) == (None, False)
    assert sorted(path.name for path in (tmp_path / "new" / "bug").iterdir()) == FILES
    assert np.load(tmp_path / "new/bug/outputs.npz")["a"].tolist() == [1, 6, 12]
    assert run_script(tmp_path / "new" / "bug").returncode == 0


def test_a_nan_from_an_edited_input(tmp_path):
    session = open_text(tmp_path, CHAIN, X)
    session.until("root")
    session.set("$in0[0] = -1")
    result = session.repro(tmp_path / "bug")
    assert (result.fault, result.reproduced) == ("nan", True)


def test_a_nan_that_onnxruntime_drops(tmp_path):
    text = "g (float[3] x) => (float[1] y) { y = ReduceMax(x) }"
    result = open_text(tmp_path, text, {"x": [1, np.nan, 2]}).repro(tmp_path / "bug")
    assert (result.fault, result.reproduced) == ("nan", False)


def test_a_kernel_that_dies_does_not_end_the_session(tmp_path):
    text = "g (int32[2] a, int32[2] b) => (int32[2] y) { y = Div(a, b) }"
    session = open_text(tmp_path, text, {"a": [-(2**31), 1], "b": [-1, 1]})
    result = session.repro(tmp_path / "bug")
    is_fatal = run_script(tmp_path / "bug").returncode != 0  # It depends on the processor.
    assert result.reproduced == is_fatal


def test_an_op_that_onnxruntime_lacks_is_not_called_reproduced(tmp_path):
    text = "g (float[3] x) => (float[3] y) { y = local.Unknown(x) }"
    result = open_text(tmp_path, text, X).repro(tmp_path / "bug")
    assert (result.fault, result.reproduced) == ("failure", None)


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Cast<to=16>(x) [it] t = Transpose(h) y = Cast<to=1>(t)",
        "h = Cast<to=8>(x) [it] t = Identity(h) y = Cast<to=1>(t)",
        "h = SequenceConstruct(x, w) [it] t = SequenceInsert(h, x) y = Neg(x)",
    ],
)
def test_bfloat16_strings_and_sequences(tmp_path, nodes):
    text = f"g (float[3] x) => (float[?] y) <float[1] w = {{7}}> {{ {nodes} }}"
    result = open_text(tmp_path, text, X).repro(tmp_path / "bug", "it")
    assert result.message == "onnxruntime agrees with graphdbg"


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_range_ahead_here_or_behind(tmp_path, untried, steps):
    session = open_text(tmp_path, CHAIN, X)
    for _ in range(steps):
        session.step()
    position = session.position
    result = session.repro(tmp_path / "bug", "shift", "root")
    assert (result.node_count, result.inputs, result.outputs) == (2, ("a",), ("c",))
    assert results_of(tmp_path / "bug")["c"].tolist() == [0, 2, 3]
    assert session.position == position
    assert result.reproduced is None and "pip install" in result.message


NESTED = """g (float x) => (float y) <int64 n = {4}> {
    k = Neg(x)
    [loop] y = Loop(n, "", x) <body = b (int64 i, bool go, float s) => (bool on, float out) {
        on = Identity(go)  [add] more = Sub(s, k)  [call] out = local.Act<slope=0.25>(more)
    }>
}
<domain: "local", opset_import: ["": 21]>
Act <slope> (p, low) => (r) {
    [clip] q = Clip(p, low)  [leak] r = LeakyRelu<alpha: float = @slope>(q) }"""


@pytest.mark.parametrize(
    ("location", "passes", "expected"),
    [
        ("add", 2, {"more": -24}),
        ("clip", 1, {"q": -32}),
        ("leak", 1, {"r": -8}),
        ("call", 3, {"out": -5.5}),
        ("loop", 1, {"y": -5.375}),
    ],
)
def test_inside_bodies_and_functions(tmp_path, untried, location, passes, expected):
    session = open_text(tmp_path, NESTED, {"x": -16})
    for _ in range(passes):
        session.until(location)
    session.repro(tmp_path / "bug")
    assert results_of(tmp_path / "bug") == dict(np.load(tmp_path / "bug/outputs.npz")) == expected


def test_names_stay_data(tmp_path):
    name = '"""\nraise SystemExit(7) # \x1b'
    model = parse("g (float[3] file) => (float[3] y) { t = Neg(file) y = Neg(t) }")
    for node in model.graph.node:
        node.name = name
    model.graph.node[1].output[0] = model.graph.output[0].name = name
    result = Session(save(model, tmp_path)).repro(tmp_path / "bug", "@0", "@1")
    assert result.message == "onnxruntime agrees with graphdbg"
    assert "SystemExit" not in (tmp_path / "bug" / "run.py").read_text()


def test_only_an_earlier_reproducer_is_replaced(tmp_path, untried):
    session = open_text(tmp_path, CHAIN, X)
    session.repro(tmp_path / "bug")
    session.repro(tmp_path / "bug", "root")
    assert onnx.load(tmp_path / "bug" / "model.onnx").graph.node[0].name == "root"
    with pytest.raises(GraphdbgError, match=r"choose another$"):
        session.repro(tmp_path)
    for name in FILES:
        (folder := tmp_path / f"has {name}").mkdir()
        (folder / name).write_text("mine")
        with pytest.raises(GraphdbgError, match="not part of a reproducer"):
            session.repro(folder)
        assert [path.read_text() for path in folder.iterdir()] == ["mine"]


def test_an_interruption_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(Child, "call", interrupt)
    with pytest.raises(KeyboardInterrupt):
        open_text(tmp_path, CHAIN, X).repro(tmp_path / "bug")
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_refusals(tmp_path):
    session, folder = open_text(tmp_path, NESTED), tmp_path / "bug"
    with pytest.raises(GraphdbgError, match="different graphs"):
        session.repro(folder, "add", "leak")
    with pytest.raises(GraphdbgError, match="add runs before call"):
        session.repro(folder, "call", "add")
    with pytest.raises(GraphdbgError, match="is a file"):
        session.repro(tmp_path / "model.onnx")
    session.run()
    with pytest.raises(GraphdbgError, match="has finished"):
        session.repro(folder)
    with pytest.raises(GraphdbgError, match="this is a native graph"):
        Session("branch").repro(folder)
    assert not folder.exists()
