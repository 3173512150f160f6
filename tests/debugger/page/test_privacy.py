"""A report is made to be shared, so each test plants a secret and looks for it in the file."""

import numpy as np
import onnx.parser
import pytest
import torch

from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.pages import data_in

HEADER = '<ir_version: 10, opset_import: ["": 21, "own": 1]>\n'
FLIP = '<domain: "own", opset_import: ["": 21]> flip (a) => (b) { b = Neg(a) }'
WEIGHT_USES = {
    "size": "size = Shape(x) t = Expand(w, size)",
    "dtype": "t = CastLike(w, x)",
    "length": "n = Shape<end = 1>(x) zero = Sub(n, n) t = Slice(w, zero, n)",
    "argument": "open = own.flip(x) t = own.flip(w) again = own.flip(open)",
    "branch": """s = ReduceSum<keepdims = 0>(x) c = Equal(s, s) t = If(c)
        <then_branch = a () => (p) { p = Neg(w) }, else_branch = b () => (q) { q = Neg(x) }>""",
    "scan": """u, t = Scan<num_scan_inputs = 2, body = row (float[4] a, float[4] b) => (p, q)
        { p = Neg(a) q = Neg(b) }>(x, w)""",
}


def parsed(text):
    return onnx.parser.parse_model(HEADER + text)


def described(data):
    tensors = (tensor for node in data["nodes"].values() for tensor in node["outputs"])
    return {tensor["name"] for tensor in tensors if "mean" in tensor}


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime"])
@pytest.mark.parametrize("use", WEIGHT_USES)
def test_a_weight_stays_one_whatever_it_learns_from_the_inputs(tmp_path, use, backend):
    model = parsed(f"""g (float[1, 4] x) => (float[1, 4] y)
        <float[1, 4] w = {{0.7319, 0.7319, 0.7319, 0.7319}}>
        {{ {WEIGHT_USES[use]} z = Add(x, t) y = Softmax(z) }} {FLIP}""")
    Session(model, backend=backend).report(tmp_path / "r.html")
    data = data_in(tmp_path / "r.html")
    assert "0.7319" not in str(data)
    assert "y" in described(data) and not described(data) & {"t", "z"}
    assert described(data) >= {"argument": {"open"}, "scan": {"u", "p"}}.get(use, set())


def test_so_does_one_of_pytorch(tmp_path):
    class Token(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.token = torch.nn.Parameter(torch.full((4,), 0.7319, dtype=torch.float64))

        def forward(self, x):
            return (x + self.token.type_as(x).expand_as(x)).softmax(-1)

    Session(Token().eval(), {"x": np.float32([[1, 2, 3, 4]])}).report(tmp_path / "r.html")
    data = data_in(tmp_path / "r.html")
    assert "0.7319" not in str(data) and len(described(data)) == 1


@pytest.mark.parametrize(
    ("graph", "given", "secrets"),
    [
        (
            "g (string[2] x) => (float[2] y) { y = Cast<to = 1>(x) }",
            'x=["Jane Roe", "1"]',
            ["Jane", "Roe"],
        ),
        (
            "g (string[2] x) => (float[2] y) { z = StringConcat(x, x) y = Cast<to = 1>(z) }",
            'x=["Jane", "1"]',
            ["Jane"],
        ),
        (
            "g (float[1] x, float[3] z) => (float[3] y) { n = Neg(x) m = Log(n) y = Add(m, z) }",
            "x=[73.1942]",
            ["73.1", "73.2"],
        ),
        (
            "g (int64 x, float[3] z) => (float y) { y = Gather(z, x) }",
            "x=73194",
            ["73194", "73,194"],
        ),
    ],
)
def test_a_text_or_a_lone_number_is_not_quoted(tmp_path, graph, given, secrets):
    (tmp_path / "m.onnxtxt").write_text(HEADER + graph)
    done = graphdbg("report", tmp_path / "m.onnxtxt", "-i", given, "-o", tmp_path / "r.html")
    data = data_in(tmp_path / "r.html")
    assert done.code == 1 and "x=…" in data["survey"]["findings"][0]["next"]
    assert not [secret for secret in secrets if secret in str(data)]


def test_no_folder_is_named(tmp_path):
    ours, theirs = tmp_path / "client one" / "m.onnxtxt", tmp_path / "a rival" / "other.onnxtxt"
    for file, op in (ours, "Log"), (theirs, "Neg"):
        file.parent.mkdir()
        file.write_text(f'{HEADER} g (float[2] x) => (float[2] y) {{ ["/usr/a/op"] y = {op}(x) }}')
    np.save(inputs := tmp_path / "x.npy", np.float32([-1, 2]))
    graphdbg("report", ours, "-i", f"x={inputs}", "--against", theirs, "-o", tmp_path / "r.html")
    data = data_in(tmp_path / "r.html")
    assert not [word for word in (tmp_path.name, "client", "rival") if word in str(data)]
    first = data["survey"]["findings"][0]
    assert first["next"].startswith("graphdbg m.onnxtxt -i x=x.npy")
    assert "/usr/a/op" in first["headline"]
