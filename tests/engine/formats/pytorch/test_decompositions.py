import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal
from torch import nn

from graphdbg.debugger import Session
from graphdbg.engine.execution.dispatch import Dispatcher
from graphdbg.engine.execution.machine import Machine
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.pytorch import translations
from support.torch_models import Wrapped, X, build, expected, first_output


def layered(*layers):
    return Wrapped(lambda x, layer: layer(x[None]), nn.Sequential(*layers).eval())


def moved(x):
    parts = [x.flip(0), F.pad(x, (1, -1)), x.tril(), torch.stack(x.unbind(0)), x[:, [2, 0, 1]]]
    y = torch.cat([*parts, x.gather(1, x.argmax(1, True)), x.split([1, 2], 1)[1]], 1)
    y[:, ::2] = x.min()
    return y


MODELS = {
    "attention": lambda: Wrapped(
        lambda x, layer: layer(x), nn.TransformerEncoderLayer(4, 2, 8).eval()
    ),
    "causal": lambda: Wrapped(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
    "image": lambda: layered(
        nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)
    ),
    "activations": lambda: layered(nn.GELU(), nn.SiLU(), nn.GroupNorm(1, 2), nn.LogSoftmax(-1)),
    "recurrent": lambda: Wrapped(lambda x, lstm: lstm(x)[0], nn.LSTM(4, 2)),
    "moves": lambda: Wrapped(moved),
    "reductions": lambda: Wrapped(lambda x: x.std() + x.norm() + x.cumsum(1).max(2)[0].log2()),
    "half": lambda: Wrapped(lambda x: F.layer_norm(x.bfloat16(), [4]).softmax(0).float()),
}


def steps(module):
    model = load_model((module, (X,)))
    machine = Machine(Dispatcher(model), model.samples)
    while not machine.finished:
        yield machine.trace(), machine.step().outcome


@pytest.mark.parametrize("name", MODELS)
def test_nodes_come_apart_into_primitives_and_keep_the_kernels_bits(name):
    for trace, outcome in steps(MODELS[name]()):
        assert not [ran.params for ran in trace.instructions if ran.primitive.name == "opaque"]
        for traced, stepped in zip(trace.outputs, outcome, strict=True):
            assert traced.value.tobytes() == stepped.tobytes()


def test_an_op_with_no_decomposition_is_one_instruction():
    [instruction] = Session(Wrapped(lambda x: x.sort()[0]), X).disasm("sort").instructions
    assert "opaque $in0, op=aten.sort" in instruction.text


def test_a_decomposition_that_disagrees_with_the_kernel_is_not_shown(monkeypatch):
    monkeypatch.setitem(translations.TRANSLATIONS, "prims.sin", lambda like, x: -x)
    session = Session(module := Wrapped(torch.sin), X)
    assert [line.primitive for line in session.disasm("sin").instructions] == ["opaque"]
    assert_array_equal(first_output(session), expected(module, X))


def test_an_edit_of_a_slot_reaches_the_result():
    linear = nn.Linear(4, 2)
    session = Session(linear, X[0])
    session.stepi(2)
    session.set("%1 = 0 * %1")
    assert_array_equal(first_output(session), linear.bias.detach().expand(3, 2))


def test_why_goes_inside_an_op():
    session = Session(Wrapped(lambda x: x.masked_fill(x > -9, -torch.inf).softmax(-1)), X)
    session.continue_()
    assert "-inf - -inf" in session.why("softmax").chain[0].text


def test_a_mask_is_no_finding():
    assert (
        not Session(Wrapped(lambda x: x.masked_fill(x > 3, -torch.inf).softmax(-1)), X)
        .scan()
        .has_finding
    )


def test_it_can_be_lowered_to_a_program(tmp_path):
    module, (ids,) = build()
    Session(module, (ids,)).lower(tmp_path / "net.gir")
    lowered = Session(tmp_path / "net.gir", {"ids": np.array([4, 5, 6])})
    assert_allclose(first_output(lowered), expected(module, ids + 3), 1e-5)
