import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.formats import load_model
from support.torch_models import Wrapped, X, build, expected, first_output, outputs_of, saved


def writes_through_views(x):
    rows, turned = x.view(-1, 4), x.transpose(1, 2)
    rows[1] = 7
    turned[0, 1] += 2
    left, right = x[..., :2], x[..., 2:]
    left.mul_(3)
    first = x[0]
    first.unsqueeze_(0).add_(1)
    x[x > 8] = 0.5
    turned.reshape(-1).zero_()  # A copy.
    x.contiguous().sub_(1)  # No copy.
    return x + rows.sum() + turned[1].sum() + right.sum() + first.sum()


def catches_an_error(x):
    try:
        return x @ x
    except RuntimeError:
        return x + 1


def takes_a_derivative(x):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(x.sin().sum(), x)[0]


def swaps_data(x):
    y = x.clone()
    y.data = x.detach() * 3
    return y


MODELS = {
    "swapped": lambda: Wrapped(swaps_data),
    "strides": lambda: Wrapped(lambda x: x[1].as_strided((2, 2), (4, 1), 13)),
    "views": lambda: Wrapped(writes_through_views),
    "bits": lambda: Wrapped(lambda x: (x.view(torch.int32).bitwise_and_(-65536), x)[1]),
    "branch": lambda: Wrapped(lambda x: x * x.sum().item() if x.max() > 0 else x[x < 0]),
    "random": lambda: Wrapped(lambda x: F.dropout(x) + torch.randn_like(x)),
    "statistics": lambda: Wrapped(
        lambda x, norm: norm(x) + norm.running_mean[0], nn.BatchNorm1d(3)
    ),
    "caught": lambda: Wrapped(catches_an_error),
    "derivative": lambda: Wrapped(takes_a_derivative),
    "numpy": lambda: Wrapped(lambda x: torch.from_numpy(x.detach().numpy() * 2) + x),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_torch_gives_and_leaves_the_module_as_it_was(name):
    module = MODELS[name]()
    before = copy.deepcopy(module.state_dict())
    assert_array_equal(first_output(Session(module, (X,))), expected(module, X))
    assert all(torch.equal(module.state_dict()[key], value) for key, value in before.items())
    assert module.scale.requires_grad


@pytest.mark.parametrize("name", ["views", "statistics", "strides"])
def test_an_export_writes_in_place_too(name, tmp_path):
    module = MODELS[name]()
    session = Session(saved(module, (X,), tmp_path / "m.pt2"))
    assert_array_equal(first_output(session), expected(module, X))


def test_a_write_in_place_leaves_the_past_and_follows_an_edit():
    module = Wrapped(writes_through_views)
    session = Session(module, (X,))
    session.continue_()
    assert_array_equal(session.evaluate("mul"), (X * module.scale).detach())
    session = Session(module, (X,))
    session.set("x = -x")
    assert_array_equal(first_output(session), expected(module, -X))


def test_names_modules_and_lines_are_those_of_an_export():
    def facts(model):
        return [(node.name, node.origin.module, node.origin.source) for node in model.nodes]

    module, example = build()
    assert facts(load_model((module, example))) == facts(
        load_model(torch.export.export(module, example))
    )


def test_an_edit_says_that_a_branch_stays():
    session = Session(MODELS["branch"](), X)
    assert "Python branch" in session.info_graph().notes[0]
    assert "Python branch" in session.set("x = -abs(x)").notes[-1]
    assert first_output(session).shape == X.shape


def test_an_op_that_raises_is_a_failed_node():
    session = Session(Wrapped(lambda x, linear: linear(x.exp()), nn.Linear(5, 2)), X)
    stop = session.continue_()
    assert (stop.reason, stop.node, stop.at.module) == ("error", "linear", "layers.0")
    assert "cannot be multiplied" in stop.message
    assert session.evaluate("mul").shape == X.shape
    assert "exp.shape[2] = 4" in str(session.why())


def test_an_exception_in_python_is_a_failed_node():
    def checked(x):
        total = x.sum()
        raise ValueError(f"the total is {total.shape}")

    session = Session(Wrapped(checked), X)
    stop = session.continue_()
    assert (stop.reason, stop.at.source.code[:16]) == ("error", "raise ValueError")
    assert "ValueError: the total is" in stop.message
    assert_allclose(session.evaluate("sum_1"), expected(Wrapped(torch.sum), X))
    assert session.reverse_step().node == "sum_1"


@dataclass
class Result:
    total: torch.Tensor
    label: str


class Nested(nn.Module):
    def forward(self, pair, factor, *, extra):
        return {"result": Result(pair[0] * factor + pair[1] + extra["bias"], "sum")}


def test_arguments_and_results_may_be_nested():
    one = np.ones(2, np.float32)
    session = Session(Nested(), {"pair": [one, one * 2], "factor": 3, "extra": {"bias": one}})
    assert [port.name for port in session.info_graph().inputs] == ["pair_0", "pair_1", "extra_bias"]
    assert outputs_of(session)["result_total"].tolist() == [6, 6]


@pytest.mark.parametrize(
    ("module", "example", "message"),
    [
        (Nested(), (X,), "do not suit Nested.forward: missing a required argument: 'factor'"),
        (nn.Linear(4, 4, device="meta"), X, "move the model to the CPU"),
        (Wrapped(lambda x: x.to_mkldnn()), X, "oneDNN"),
        (nn.LazyLinear(2), X, "call it once"),
    ],
)
def test_what_cannot_be_recorded_is_named(module, example, message):
    with pytest.raises(GraphdbgError, match=message):
        Session(module, example)


def test_widen_cures_an_overflow_in_float16():
    session = Session(Wrapped(lambda x: (x * 300).square() / 1000).half(), X.half())
    assert session.scan().findings[0].node == "square"
    for node in ("square", "div"):
        session.widen(node)
    assert np.isfinite(first_output(session)).all()
