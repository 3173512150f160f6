import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_array_equal
from torch import nn
from torch.utils.checkpoint import checkpoint

from graphdbg.debugger import GraphdbgError, Session
from support.torch_models import Wrapped, X, outputs_of, saved

PADDED = X * torch.tensor([1, 0, 1])[:, None]


class Root(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(root := x.abs().sqrt())
        return root

    @staticmethod
    def backward(context, gradient):
        return gradient / context.saved_tensors[0]


def hooked(x):
    x.register_hook(lambda gradient: gradient * 5)
    return x.sin()


def in_place(x):
    x[:, 0] *= 3
    x.view(-1)[5] = 0
    return x.square()


MODELS = {
    "attention": lambda: Wrapped(
        lambda x, layer: layer(x) * x, nn.TransformerEncoderLayer(4, 2, 8)
    ),
    "image": lambda: Wrapped(
        lambda x, conv, norm: F.max_pool1d(norm(conv(x)).relu_(), 2),
        nn.Conv1d(3, 3, 2),
        nn.BatchNorm1d(3),
    ),
    "recurrent": lambda: Wrapped(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 2)),
    "loss": lambda: Wrapped(lambda x: F.cross_entropy(x[0] + x[1], torch.tensor([0, 1, 2]))),
    "in place": lambda: Wrapped(in_place),
    "own function": lambda: Wrapped(Root.apply),
    "hook": lambda: Wrapped(hooked),
    "checkpoint": lambda: Wrapped(lambda x: checkpoint(torch.sin, x, use_reentrant=True)),
}


def check_gradients(session, module, x):
    outputs, twin = outputs_of(session), copy.deepcopy(module)
    torch.manual_seed(0)
    twin(x).sum().backward()
    for name, parameter in twin.named_parameters():
        assert_array_equal(outputs[f"{name}.grad"], parameter.grad)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_are_those_of_autograd(name):
    module = MODELS[name]()
    check_gradients(Session(module, X, backward=True), module, X)
    assert module.scale.grad is None


def test_an_export_has_gradients_on_any_inputs(tmp_path):
    module = MODELS["image"]()
    path = saved(module, (X,), tmp_path / "m.pt2", dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    longer = torch.cat([X, X * 2])
    check_gradients(Session(path, {"x": longer.numpy()}, backward=True), module, longer)


def test_every_tensor_has_its_gradient_and_an_edit_of_one_flows_on():
    session = Session(Wrapped(lambda x: (x.sin() + x.cos()) * 3), X, backward=True)
    session.continue_()
    for name in ("add", "sin", "cos"):
        assert (session.evaluate(f"{name}.grad") == 3).all()
    session.goto("add.grad")
    session.set("$out = 0 * $out")
    assert not outputs_of(session)["scale.grad"].any()


def test_inputs_have_gradients_if_they_ask_or_nothing_else_has_one():
    assert "x.grad" not in outputs_of(Session(Wrapped(torch.sin), X, backward=True))
    asking = X.clone().requires_grad_()
    assert "x.grad" in outputs_of(Session(Wrapped(torch.sin), asking, backward=True))
    assert_array_equal(outputs_of(Session(nn.ReLU(), X, backward=True))["input.grad"], X > 0)


# The op to blame, the faulty function, and the same with that op guarded.
FAULTS = [
    ("sqrt", lambda x: x.square().sum(-1).sqrt(), lambda x: (x.square().sum(-1) + 1e-6).sqrt()),
    ("pow", lambda x: x.abs() ** 0.5, lambda x: (x.abs() + 1e-6) ** 0.5),
    ("acos", lambda x: x.cos().acos(), lambda x: (x.cos() * 0.999).acos()),
    (
        "sqrt",
        lambda x: torch.where(x > 0.1, (x - 0.1).sqrt(), x.norm(dim=-1, keepdim=True)),
        lambda x: torch.where(x > 0.1, (x - 0.1).abs().sqrt(), x.norm(dim=-1, keepdim=True)),
    ),
    (
        "log",
        lambda x: torch.where(x != 0, x.abs().log(), 0),
        lambda x: torch.where(x != 0, (x.abs() + 1e-6).log(), 0),
    ),
    (
        "exp",
        lambda x: torch.where(x < 0.2, (x * 100).exp().log1p(), x),
        lambda x: torch.where(x < 0.2, (x.clamp(max=0.2) * 100).exp().log1p(), x),
    ),
    ("Root", Root.apply, lambda x: Root.apply(x.abs() + 1e-6)),
]


@pytest.mark.parametrize(("op", "faulty", "mended"), FAULTS)
def test_scan_blames_the_forward_op_whose_guard_mends_the_gradient(op, faulty, mended):
    findings = Session(Wrapped(faulty), PADDED, backward=True).scan().findings
    first = next(finding for finding in findings if finding.gradient_of)
    assert first.gradient_of == op and first.harmful and first.source.file == __file__
    gradients = outputs_of(Session(Wrapped(mended), PADDED, backward=True))
    assert np.isfinite(gradients["scale.grad"]).all()


def test_a_nan_that_a_formula_masks_itself_is_no_finding():
    assert not Session(Wrapped(lambda x: x.norm(dim=-1)), PADDED, backward=True).scan().findings


def test_catch_and_why_cross_between_the_passes():
    session = Session(Wrapped(FAULTS[0][1]), PADDED, backward=True)
    session.catch("inf")
    stop = session.continue_()
    assert (stop.node, stop.at.gradient_of) == ("sqrt_backward", "sqrt")
    assert "1 / 0" in stop.message
    session = Session(Wrapped(FAULTS[3][1]), PADDED, backward=True)
    session.continue_()
    assert session.why("scale.grad").chain[-1].node == "sqrt"


def test_why_follows_a_nan_through_gradients_that_have_no_decomposition():
    def faulty(x, conv):
        x = conv(x)[None]
        x = F.scaled_dot_product_attention(x, x, x) - 9
        return torch.where(x > 0, x.sqrt(), 0)

    session = Session(Wrapped(faulty, nn.Conv1d(3, 3, 1)), X, backward=True)
    session.continue_()
    chain = session.why("scale.grad").chain
    assert chain[-1].node == "sqrt"
    guessed = [link.op for link in chain if "follows its first NaN" in link.text]
    assert guessed == ["conv1d_backward", "scaled_dot_product_attention_backward"]


def test_a_saved_tensor_that_was_overwritten_fails_at_its_gradient():
    stop = Session(Wrapped(lambda x: x.exp().add_(1)), X, backward=True).continue_()
    assert (stop.reason, stop.at.gradient_of) == ("error", "exp")
    assert "inplace operation has since modified, into add_" in stop.message


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [("planted_nan", (), "needs a PyTorch model"), (Wrapped(torch.argmax), X, "first output")],
)
def test_backward_says_what_it_needs(model, inputs, message):
    with pytest.raises(GraphdbgError, match=message):
        Session(model, inputs, backward=True)
