"""`compare` of an export with its PyTorch source. A fault is planted by exporting a variant."""

import json
import warnings
from functools import cache
from io import BytesIO

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from graphdbg.debugger import Session
from support.command_line import graphdbg


class Block(nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.qkv, self.project = nn.Linear(8, 24), nn.Linear(8, 8)
        self.conv, self.norm = nn.Conv1d(8, 8, 3, padding=1), nn.BatchNorm1d(8)

    def forward(self, x):
        fault = self.fault
        h = F.layer_norm(x, (8,), eps=1e-2 if fault == "layer_norm" else 1e-5)
        heads = self.qkv(h).view(2, 5 if fault == "view" else x.shape[1], 3, 2, 4)
        q, k, v = heads.permute(2, 0, 3, 1, 4)
        q, k = (t.roll(-1 if fault == "roll" else 1, -1) * torch.arange(4.0) for t in (q, k))
        h = F.scaled_dot_product_attention(q, k, v, is_causal=fault != "attention")
        x = x + self.project(h.transpose(1, 2).flatten(2))
        h = self.norm(self.conv(x.transpose(1, 2)))
        h = F.leaky_relu(h, 0.2 if fault == "leaky_relu" else 0.01)
        h = F.avg_pool1d(h, 3, 1, 1, count_include_pad=fault == "avg_pool")
        h = h - h.var(2, keepdim=True, correction=int(fault != "var"))
        return x + h.transpose(1, 2)


class Net(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second, self.head = Block(None), Block(fault), nn.Linear(8, 3)
        self.eval()

    def forward(self, x):
        if x.abs().max() > 50:
            x = x.clamp(-1, 1)
        return self.head(self.second(self.first(x)))


class Linear(nn.Sequential):
    def __init__(self, *after):
        torch.manual_seed(0)
        super().__init__(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), *after)


X = torch.randn(2, 5, 8, generator=torch.Generator().manual_seed(1))


def traced(module, **options):
    file = BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (X,), file, dynamo=False, input_names=["given"], **options)
    return onnx.load_from_string(file.getvalue())


@cache
def exported(fault=None):
    return traced(Net(fault), dynamic_axes={"given": {1: "tokens"}})


def anonymous(proto):
    """With no name that says anything, and no metadata."""
    copy, names = onnx.ModelProto(), {"": ""}
    copy.CopyFrom(proto)
    graph = copy.graph
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names.setdefault(value.name, f"t{len(names)}")
    for node in graph.node:
        for field in ("name", "doc_string", "metadata_props"):
            node.ClearField(field)
        for edges in (node.input, node.output):
            edges[:] = [names.setdefault(name, f"t{len(names)}") for name in edges]
    return copy


def session_on(proto, x=X, **options):
    return Session(proto, {proto.graph.input[0].name: x.numpy()}, **options)


@pytest.mark.parametrize("history", [0, "512MB"])
def test_a_healthy_export_raises_no_alarm(history):
    compared = session_on(exported(), history=history).compare(Net())
    assert not compared.has_finding
    assert compared.matched > 30


@pytest.mark.parametrize("disguise", [lambda proto: proto, anonymous])
@pytest.mark.parametrize("op", ["layer_norm", "roll", "attention", "leaky_relu", "avg_pool", "var"])
def test_it_names_the_op_and_its_line(op, disguise):
    first = session_on(disguise(exported(op))).compare(Net()).first
    assert (first.module, op in first.other_ops[-1]) == ("second", True)
    assert f'"{op}"' in first.source.code
    assert "aten.linear" not in first.other_ops


def test_the_blamed_nodes_are_the_ones_to_change():
    proto = onnx.ModelProto()
    proto.CopyFrom(exported("leaky_relu"))
    (blamed,) = session_on(proto).compare(Net()).first.region
    del next(node for node in proto.graph.node if node.name == blamed).attribute[:]
    assert not session_on(proto).compare(Net()).has_finding


def test_the_newer_exporter_and_a_saved_program(tmp_path):
    program = torch.export.export(Block(None).eval(), (X,))
    torch.export.save(program, tmp_path / "block.pt2")
    proto = torch.onnx.export(program, verbose=False).model_proto
    assert not session_on(proto).compare(tmp_path / "block.pt2").has_finding
    wrong = next(node for node in proto.graph.node if node.op_type == "LeakyRelu")
    wrong.attribute[0].f = 0.2
    first = session_on(proto).compare(program).first
    assert (first.region, first.other_ops) == ((wrong.name,), ("aten.leaky_relu",))


def test_another_length_shows_one_that_is_baked_in():
    longer = torch.cat([X, X[:, :2]], 1)
    assert not session_on(exported(), longer).compare(Net()).has_finding
    compared = session_on(exported("view"), longer).compare(Net())
    assert (compared.first.op, compared.first.other_ops[-1]) == ("Reshape", "aten.view")
    assert "a size may have been baked in" in compared.causes[0]


def test_other_values_show_a_branch_that_tracing_lost():
    compared = session_on(exported(), X * 100).compare(Net())
    assert (compared.first.other_ops, compared.first.region) == (("aten.clamp",), ())
    assert compared.first.source.code == "x = x.clamp(-1, 1)"


def test_an_op_that_is_missing_at_the_end():
    first = session_on(traced(Linear())).compare(Linear(nn.Softmax(-1))).first
    assert (first.other_ops, first.region) == (("aten.softmax",), ())


def test_weights_of_another_checkpoint_are_named():
    other = Linear()
    other[2].bias.data += 1
    assert session_on(traced(Linear())).compare(other).weights == ("2.bias",)


def test_it_also_runs_from_the_source_to_the_export():
    assert not Session(Net(), (X,)).compare(exported()).has_finding
    assert Session(Net(), (X,)).compare(exported("leaky_relu")).first.op == "leaky_relu"


def test_two_pytorch_models_compare_by_name():
    compared = Session(Linear().bfloat16(), (X.bfloat16(),)).compare(Linear(), sort="impact")
    with torch.no_grad():
        x = X.bfloat16()
        narrow, wide = Linear().bfloat16()(x).float(), Linear()(x.float())
    assert (compared.matched, compared.first) == (3, None)
    assert compared.error == pytest.approx(float((narrow - wide).norm() / wide.norm()), rel=1e-3)


def test_every_option_applies_to_an_export():
    with torch.no_grad():
        wrong, right = (Net(fault)(X).flatten() for fault in ("leaky_relu", None))
    compared = session_on(exported("leaky_relu")).compare(Net(), sort="impact", metric="cosine")
    cosine = float(F.cosine_similarity(wrong.double(), right.double(), 0))
    assert (compared.metric, compared.error) == ("cosine", pytest.approx(1 - cosine, rel=1e-2))
    worst = compared.rows[0]
    assert (worst.op, worst.impact) == ("LeakyRelu", pytest.approx(1 - cosine, rel=1e-2))


def test_the_subcommand_runs_on_the_examples_when_given_no_inputs(tmp_path):
    source = tmp_path / "model.py"
    source.write_text(
        "import torch\n"
        "def build():\n"
        "    layers = torch.nn.Linear(8, 8), torch.nn.ReLU6(), torch.nn.Linear(8, 8)\n"
        "    return torch.nn.Sequential(*layers), torch.full((2, 5, 8), 9.0)\n"
    )
    onnx.save(traced(Linear()), tmp_path / "model.onnx")
    done = graphdbg("compare", str(tmp_path / "model.onnx"), f"{source}:build", "--json")
    first = json.loads(done.out)["first"]
    assert (done.code, first["op"], first["module"]) == (1, "Tanh", "1")
    with torch.no_grad():
        hidden = Linear()[0](torch.full((8,), 9.0))
    assert first["max_abs"] == pytest.approx(
        float((hidden.tanh() - F.relu6(hidden)).abs().max()), 1e-4
    )
