"""ONNX's text forms, as `onnx.save` writes them."""

import numpy as np
import onnx
import pytest
from google.protobuf.json_format import MessageToJson
from onnx import numpy_helper

from graphdbg.debugger import GraphdbgError, Session
from support.command_line import batch
from support.models import parse, run_onnxruntime, save

SUFFIXES = [".textproto", ".txtpb", ".pbtxt", ".prototxt", ".onnxjson", ".json"]
X = {"x": np.array([[1, -2]], np.float32)}
LAYER = """g (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
    ["première"] h = MatMul(x, w) y = Tanh(h) }"""


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_each_form_runs_as_the_binary_does(tmp_path, suffix):
    proto = parse(LAYER)
    written = save(proto, tmp_path, f"model{suffix}").read_bytes()
    path = tmp_path / f"edited{suffix.upper()}"
    path.write_bytes(b"\xef\xbb\xbf" + written.replace(b"\n", b"\r\n"))
    session = Session(path, X)
    assert session.stop.node == "première"
    session.continue_()
    np.testing.assert_allclose(session.evaluate("y"), run_onnxruntime(proto, X)["y"], rtol=1e-6)


def test_json_in_protobufs_own_spelling_reaches_onnxruntime(tmp_path):
    (path := tmp_path / "model.json").write_text(MessageToJson(parse(LAYER)))
    assert batch(path, "profile --runtime", "compare onnxruntime").code == 0


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("tf.pbtxt", 'node { name: "x" op: "Placeholder" }', "not an ONNX model in protobuf text"),
        ("cut.textproto", "ir_version: 10 graph { node {", "not an ONNX model in protobuf text"),
        ("odd.json", '{"irVersion": 10, "graph": 3}', "not an ONNX model in JSON"),
        ("list.onnxjson", "[1]", "not an ONNX model in JSON"),
        ("cut.json", '{"irVersion": 10, "graph": {', "not valid JSON"),
        ("blank.textproto", "\n", "no graph"),
        ("deep.pbtxt", "graph {" + "node { attribute { g {" * 900 + "}}}" * 900 + "}", "nested"),
        ("text.onnx", "ir_version: 10", r"ends in \.textproto"),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(GraphdbgError, match=cause):
        Session(tmp_path / name)


def test_a_tensor_is_not_taken_for_a_model(tmp_path):
    onnx.save_tensor(numpy_helper.from_array(X["x"]), tmp_path / "input_0.pb")
    with pytest.raises(GraphdbgError, match="an ONNX tensor, not a model"):
        Session(tmp_path / "input_0.pb")
