"""A recording gives what PyTorch gives, leaves the module alone, and says so where it cannot."""

import copy
import ctypes
import random
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn
from torch.ao import quantization
from torch.utils.checkpoint import checkpoint

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.pytorch import packing
from support.command_line import batch, graphdbg
from support.torch_models import Wrapped, X, first_output, outputs_of, rewritten, saved

pytestmark = pytest.mark.filterwarnings("ignore")


def under_autocast(x, linear):
    with torch.autocast("cpu", torch.bfloat16):
        return torch.einsum("bid,bjd->bij", linear(x), x).float() + torch.tensordot(x, x, 3)


def filled_by_numpy(x):
    y = torch.empty_like(x)
    np.exp(x.detach().numpy(), out=y.numpy())
    doubled = y * 2
    y[1].numpy()[0] = 5
    return doubled + y * x


def filled_by_a_pointer(x, blank=torch.zeros_like):
    y = blank(x)
    ctypes.memmove(y.data_ptr(), x.data_ptr(), 8)
    return y + x


def changes_an_array_later(x):
    array = np.ones(4, np.float32)
    shared = torch.from_numpy(array)
    first = x + shared
    array[:] = 3
    return first + shared


def writes_to_overlapping_views(x):
    y = x.detach().clone()
    wide, windows = y[0, 0].expand(2, 4), y.unfold(2, 2, 1)
    wide[0, 1] = 9
    windows[1, 0, 0, 1] = 7
    return x * wide.sum(0) + windows.sum() + y


def writes_without_gradients(x):
    x = x + 1
    with torch.no_grad():
        x[0] = 0
    return x * 2


def checkpointed(x, norm):
    return checkpoint(lambda h: F.dropout(norm(h)).exp(), x, use_reentrant=False)


ADJACENCY = torch.tensor([[0, 1.0, 0], [2, 0, 0], [0, 3, 4]])

MODELS = {
    "autocast": lambda: Wrapped(under_autocast, nn.Linear(4, 4)),
    "numpy": lambda: Wrapped(filled_by_numpy),
    "pointer": lambda: Wrapped(filled_by_a_pointer),
    "array": lambda: Wrapped(changes_an_array_later),
    "overlap": lambda: Wrapped(writes_to_overlapping_views),
    "no grad": lambda: Wrapped(writes_without_gradients),
    "requires grad": lambda: Wrapped(
        lambda x, fc: fc(x) * (1 + fc.weight.requires_grad + x.requires_grad), nn.Linear(4, 2)
    ),
    "strided": lambda: Wrapped(lambda x: x[1:].as_strided((2, 2), (4, 1), 0)),
    "strided on": lambda: Wrapped(lambda x: x[0, 1].as_strided((2, 4), (8, 1))),
    "checkpoint": lambda: Wrapped(checkpointed, nn.LayerNorm(4)),
    "coo": lambda: Wrapped(lambda x: torch.sparse.mm(ADJACENCY.to_sparse().t(), x[0])),
    "made sparse": lambda: Wrapped(lambda x: x[0].to_sparse().coalesce().values().sum() * x),
    "cond": lambda: Wrapped(lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))),
    "csr": lambda: Wrapped(lambda x: ADJACENCY.to_sparse_csr() @ x[0]),
    "embedding": lambda: Wrapped(
        lambda x, table: x * table(torch.tensor([1, 1, 5])), nn.Embedding(9, 4, sparse=True)
    ),
}


def plain_run(module):
    twin = copy.deepcopy(module)
    torch.manual_seed(0)
    (result := twin(X)).sum().backward()
    return result.detach(), {f"{k}.grad": v.grad.to_dense() for k, v in twin.named_parameters()}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_gradients_are_those_of_a_plain_run(name, backward):
    module = MODELS[name]()
    result, gradients = plain_run(module)
    session = Session(module, X, backward=backward)
    assert_array_equal(first_output(session), result)
    for key, gradient in gradients.items() if backward else ():
        assert_allclose(session.outputs()[key], gradient, rtol=1e-6)
    scan = session.scan()
    assert not scan.has_finding and not scan.not_checked and not session.stop.warnings


@pytest.mark.parametrize("name", ["coo", "csr"])
def test_a_large_sparse_tensor_shows_its_stored_values(name, monkeypatch):
    monkeypatch.setattr(packing, "LARGEST_DENSE", 4)
    module = MODELS[name]()
    session = Session(module, X, backward=True)
    assert_array_equal(outputs_of(session)["scale.grad"], plain_run(module)[1]["scale.grad"])
    assert sorted(session.evaluate("to_sparse" + "_csr" * (name == "csr"))) == [1, 2, 3, 4]
    assert any("values that it stores" in note for note in session.info_graph().notes)


def test_a_sparse_input_is_shown_dense_and_given_sparse():
    class Graph(nn.Module):
        def forward(self, edges, x):
            return torch.sparse.mm(edges.coalesce(), x)

    session = Session(Graph(), (ADJACENCY.to_sparse(), X[0]))
    session.set("edges[0, 0] = 1")
    assert_allclose(first_output(session), (ADJACENCY + torch.eye(3) * torch.eye(3)[0]) @ X[0])


def quantised(kind):
    layers = nn.Conv1d(3, 3, 1), nn.ReLU(), nn.Flatten(), nn.Linear(12, 2)
    net = nn.Sequential(quantization.QuantStub(), *layers, quantization.DeQuantStub())
    if kind == "dynamic":
        return quantization.quantize_dynamic(net.eval())
    net.qconfig = quantization.get_default_qat_qconfig(torch.backends.quantized.engine)
    net = quantization.prepare_qat(net)
    if kind == "static":
        net(X)
        return quantization.convert(net.eval())
    return net


@pytest.mark.parametrize("kind", ["dynamic", "static", "training"])
def test_quantised_modules_open_and_still_run_afterwards(kind):
    module = quantised(kind)
    session = Session(module, X)
    assert not session.scan().has_finding
    session.stepi(6)
    assert_array_equal(first_output(session), module(X).detach())


class Restless(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.calls, self.seen = nn.Linear(4, 4), 0, {"sums": []}
        self.register_buffer("mean", torch.zeros(4))
        self.register_buffer("table", torch.zeros(1 << 19))
        self.noise = torch.Generator().manual_seed(1)

    def forward(self, x):
        self.fc.weight.data = self.fc.weight.data.clamp(-0.1, 0.1)
        self.fc.bias.data.add_(1)
        self.mean = 0.9 * self.mean + 0.1 * x.mean((0, 1))
        self.table[0] += 1
        self.calls += 1
        self.seen["sums"].append(x.sum())
        self.made = nn.ReLU()
        noise = torch.rand(4, generator=self.noise) + random.random() + np.random.rand()
        return self.fc(x - self.mean) * self.calls + self.table[0] + noise


@pytest.mark.parametrize("backward", [False, True])
def test_opening_and_scanning_leave_the_module_as_it_was(backward):
    module = Restless()
    before = copy.deepcopy(module.state_dict())
    session = Session(module, X, backward=backward)
    scan = session.scan()
    assert not scan.has_finding and not scan.not_checked
    assert all(torch.equal(module.state_dict()[key], value) for key, value in before.items())
    assert (module.calls, module.seen, hasattr(module, "made")) == (0, {"sums": []}, False)
    assert module.fc.weight.grad is None
    assert_array_equal(first_output(session), module(X).detach())


def test_a_recording_that_differs_is_a_finding_and_a_warning():
    session = Session(Wrapped(lambda x: filled_by_a_pointer(x, torch.ones_like)), X)
    [finding] = session.scan().judgement.findings
    assert finding.kind == "diverge" and "add[0, 0, 0] is" in finding.message
    assert "not the real run" in session.continue_().warnings[0]
    session.set("x = x * 2")
    assert "plain run" in session.scan().not_checked[0]


def test_a_gradient_that_differs_is_a_finding():
    def compressed(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.round, torch.clone):
            return x.sin()

    [finding] = Session(Wrapped(compressed), X, backward=True).scan().judgement.findings
    assert finding.message.startswith("scale.grad[")


def test_a_module_that_never_repeats_itself_is_said_to_be_unchecked():
    counter = iter(range(99))
    scan = Session(Wrapped(lambda x: x + next(counter)), X).scan()
    assert not scan.has_finding and "no two plain runs agree" in scan.not_checked[0]


def test_what_runs_only_without_autograd_is_recorded_so():
    session = Session(Wrapped(lambda x: torch.from_numpy(x.numpy() * 2)), X)
    assert "torch.no_grad()" in session.info_graph().notes[0] and not session.scan().has_finding


def test_an_edit_flows_through_a_checkpoint():
    session = Session(MODELS["checkpoint"](), X, backward=True)
    session.set("layers.0.weight = 0")
    assert not outputs_of(session)["scale.grad"].any()


@pytest.mark.parametrize(
    ("function", "warning"),
    [
        (lambda x: x.sum() / len(x[x > 0]), "the size of index"),
        (lambda x: x if x.sum() > 0 else -x, "gives True in place of False"),
    ],
)
def test_an_edit_that_python_cannot_follow_is_warned_of(function, warning):
    session = Session(Wrapped(function), -X.abs())
    session.set("x = x * 2")
    assert not session.continue_().warnings
    session.restart()
    session.set("x = -x")
    assert warning in session.continue_().warnings[0]


def test_the_table_that_ctc_saves_is_no_finding():
    def loss(x):
        return F.ctc_loss(
            x.log_softmax(-1).transpose(0, 1), torch.ones(2, 1).long(), (3, 3), (1, 1)
        )

    session = Session(Wrapped(loss), X, backward=True)
    session.catch("inf")
    assert not session.scan().has_finding and session.continue_().reason == "finished"


Pair = namedtuple("Pair", "logits loss")


@pytest.mark.parametrize(
    ("results", "wanted", "loss", "is_guess"),
    [
        (lambda x: (x, x.exp().mean()), None, lambda x: x.exp().mean(), False),
        (lambda x: {"a": x.sum(), "loss": x.exp()}, None, lambda x: x.exp().sum(), False),
        (lambda x: Pair(x, x.exp().mean()), "logits", torch.sum, False),
        (lambda x: (x.sum(), x.exp().mean()), "1", lambda x: x.exp().mean(), False),
        (lambda x: (x.argmax(), x.exp(), x), None, lambda x: x.exp().sum(), True),
    ],
)
def test_the_loss_is_the_named_output_or_the_only_scalar(results, wanted, loss, is_guess):
    session = Session(Wrapped(results), X, backward=True, loss=wanted)
    assert_allclose(outputs_of(session)["scale.grad"], plain_run(Wrapped(loss))[1]["scale.grad"])
    assert any("plainly the loss" in note for note in session.info_graph().notes) == is_guess


def test_an_unknown_loss_is_named():
    with pytest.raises(GraphdbgError, match="did you mean loss"):
        Session(Wrapped(lambda x: Pair(x, x.sum())), X, backward=True, loss="lss")


@pytest.mark.parametrize("form", ["module", "file", "program"])
def test_keys_name_the_outputs_whatever_else_has_that_name(form, tmp_path):
    module = Wrapped(lambda x: {"mul": x.sin(), "x": x.cos(), "rest": [x.exp()]})
    model = {
        "module": lambda: Session(module, X),
        "file": lambda: Session(saved(module, (X,), tmp_path / "m.pt2")),
        "program": lambda: Session(torch.export.export(module, (X,))),
    }
    outputs = outputs_of(model[form]())
    assert list(outputs) == ["mul", "x_1", "rest_0"]
    assert_array_equal(outputs["mul"], module(X)["mul"].detach())


def test_a_run_goes_on_from_the_generator_that_build_leaves(tmp_path):
    (file := tmp_path / "m.py").write_text(
        "import torch\ndef build():\n torch.manual_seed(7)\n"
        " return torch.nn.Dropout(), torch.ones(9)"
    )
    torch.manual_seed(7)
    assert_array_equal(first_output(Session(f"{file}:build")), F.dropout(torch.ones(9)))
    torch.manual_seed(3)
    assert_array_equal(first_output(Session(f"{file}:build", seed=3)), F.dropout(torch.ones(9)))


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_compiled_module_can_be_run_as_it_is(is_whole):
    def wrong(graph, examples):
        return lambda *inputs: [result + 1 for result in graph(*inputs)]

    inner = torch.compile(nn.Tanh(), backend=wrong)
    model = load_model((inner if is_whole else nn.Sequential(inner), X))
    assert_allclose(model.as_shipped(model.samples)["tanh"], X.tanh() + 1)
    assert_array_equal(model.run_for_real()["tanh"], X.tanh())
    assert load_model((nn.Tanh(), X)).as_shipped is None


def test_attributes_have_the_schemas_defaults():
    gelu = load_model((nn.Sequential(nn.LayerNorm(4), nn.GELU()), X)).nodes
    assert (gelu[0].attrs["eps"], gelu[1].attrs["approximate"]) == (1e-5, "none")


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_an_export_keeps_its_autocast_for_a_gpu_or_says_that_it_has_none(device, tmp_path):
    def mixed(x):
        with torch.autocast("cpu", torch.float16):
            return x @ x.mT

    def as_on_a_gpu(part):
        if isinstance(part, dict):
            part.update({"as_string": "cuda"} if part.get("as_string") == "cpu" else {})
            part.update({"type": device} if part.get("type") == "cpu" else {})
        for inner in part.values() if isinstance(part, dict) else part:
            if isinstance(inner, dict | list):
                as_on_a_gpu(inner)

    path = saved(Wrapped(mixed), (X * 200,), tmp_path / "cpu.pt2")
    done = graphdbg("scan", rewritten(path, tmp_path / "m.pt2", "model.json", as_on_a_gpu))
    assert (done.code, "does nothing" in done.out) == (device == "cuda", device == "cpu")


def test_scan_shows_where_a_node_fails_and_that_a_recording_is_wrong(tmp_path):
    (file := tmp_path / "m.py").write_text(
        "import ctypes, torch\nclass M(torch.nn.Module):\n def forward(self, x):\n"
        "  y = x + 1; ctypes.memset(y.data_ptr(), 0, 4)\n  return y @ y\n"
        "def fails(): return M(), torch.ones(2, 3)\ndef wrong(): return M(), torch.ones(2, 2)"
    )
    assert "FAIL matmul  matmul  m.py:5" in graphdbg("scan", f"{file}:fails").out
    done = graphdbg("scan", f"{file}:wrong")
    assert done.code == 1 and "not the real run" in done.out and "no NaN" not in done.out
    assert "warning: the recording" in batch(f"{file}:wrong", "continue", as_json=False).out
