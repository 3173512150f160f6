import mmap

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from graphdbg.debugger import GraphdbgError, Session
from graphdbg.engine.formats import load_model
from graphdbg.engine.formats.pytorch.formulas import formula
from graphdbg.engine.formats.pytorch.statements import DTYPES
from support.torch_models import Wrapped, X, build, expected, first_output, saved


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    module, example = build()
    program = torch.export.export(
        module, example, dynamic_shapes=[{0: torch.export.Dim("n", max=9)}]
    )
    torch.export.save(program, path := tmp_path_factory.mktemp("net") / "net.pt2")
    return module, program, path


def test_it_runs_on_its_sample_inputs_to_the_bit(net):
    module, program, path = net
    for source in (path, program):
        assert_array_equal(first_output(Session(source)), expected(module, torch.tensor([1, 2, 3])))


def test_nodes_have_the_names_of_the_fx_graph(net):
    _, program, path = net
    names = [node.name for node in program.graph.nodes if node.op == "call_function"]
    assert [node.name for node in load_model(path).nodes] == names


def test_a_dynamic_size_follows_the_inputs(net):
    module, program, path = net
    ids = torch.tensor([5, 4, 3, 2, 1])
    for session in (Session(path, {"ids": ids.numpy()}), Session(program, (ids,))):
        assert session.shapes().shapes["softmax"] == (10, 2)
        assert_array_equal(first_output(session), expected(module, ids))
    [symbol] = Session(path).info_graph().dims
    assert Session(path).info_graph().constraints == (f"{symbol} <= 9",)
    for backward in (False, True):
        assert first_output(Session(path, dims={symbol: 7}, backward=backward)).shape == (14, 2)


def test_a_sample_beside_the_users_inputs_is_pointed_out(tmp_path):
    path = saved(torch.nn.L1Loss(), (X, X), tmp_path / "m.pt2")
    [note] = Session(path, {"input": X.numpy()}).info_graph().notes
    assert note.startswith("target is not given")


def test_a_stop_has_the_module_and_the_users_line(net):
    stop = Session(net[2]).until("Linear in layer.1")
    assert (stop.node, stop.at.module) == ("linear_1", "layer.1.fc")
    assert stop.at.source.code == "hidden = self.fc(self.norm(x))"


def test_large_weights_are_not_copied(net, monkeypatch):
    monkeypatch.setattr("graphdbg.engine.storage.mapped_files.MOST_COPIED", 0)
    module, program, path = net
    owner = load_model(path).graph.constants["embed.weight"]
    while isinstance(owner, np.ndarray):
        owner = owner.base
    assert isinstance(owner.obj, mmap.mmap)
    for source in (program, (module, build()[1])):
        weight = load_model(source).graph.constants["embed.weight"]
        assert np.shares_memory(weight, module.embed.weight.detach().numpy())


def test_it_opens_under_any_suffix(net, tmp_path):
    (tmp_path / "model.onnx").write_bytes(net[2].read_bytes())
    assert Session(tmp_path / "model.onnx").info_graph().format == "pytorch"


def test_a_bad_index_is_named_and_followed_to_the_input(net):
    session = Session(net[2], {"ids": [1, 12]})
    assert "index 12 at position [1] is out of range" in session.continue_().message
    assert "ids[1] = 12: an input" in str(session.why())


def test_a_name_that_is_no_input_is_refused(net):
    with pytest.raises(GraphdbgError, match="no input idz"):
        Session(net[1], {"idz": [1]})


def branch_then_loop(x):
    x = torch.cond(x.sum() > 0, lambda x: x.log(), lambda x: x.cos(), (x,))
    return torch.while_loop(
        lambda i, c: i < 3, lambda i, c: (i + 1, c + x), (torch.tensor(0), x * 2)
    )[1]


def test_cond_and_while_loop_are_frames(tmp_path):
    module = Wrapped(branch_then_loop)
    path = saved(module, (X,), tmp_path / "m.pt2")
    low, high = -X.abs(), X + 1
    want = ((low * module.scale).cos() * 5).detach()
    np.testing.assert_allclose(first_output(Session(path, {"x": low.numpy()})), want, 1e-6)
    np.testing.assert_allclose(first_output(Session(module, (low,))), want, 1e-6)

    session = Session(path, {"x": high.numpy()})
    assert [frame.op for frame in session.until("log").frames] == ["cond"]
    laps = [session.until("lt").frames[0] for _ in range(4)]
    assert [(lap.op, lap.iteration) for lap in laps] == [("while_loop", at) for at in range(4)]
    session.continue_()
    assert session.why(session.info_graph().outputs[0].name).chain[-1].op == "log"


def wrapped_in_modes(x, linear):
    with torch.no_grad():
        x = x * 2
        x[0] = 1
    with torch.autocast("cpu", torch.bfloat16):
        return linear(x).float()


def test_no_grad_and_autocast_blocks_run_in_line(tmp_path):
    module = Wrapped(wrapped_in_modes, torch.nn.Linear(4, 4))
    session = Session(saved(module, (X,), tmp_path / "m.pt2"))
    assert session.info_graph().bodies == 0
    assert_array_equal(first_output(session), expected(module, X))
    assert session.evaluate("linear").dtype.name == "bfloat16"


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_decomposed_program_keeps_its_updated_buffers_out_of_the_outputs():
    module = Wrapped(lambda x, norm: norm(x), torch.nn.BatchNorm1d(3))
    session = Session(torch.export.export(module, (X,)).run_decompositions())
    assert len(session.info_graph().outputs) == 1
    assert_array_equal(first_output(session), expected(module, X))


def test_dropout_draws_by_the_seed(tmp_path):
    path = saved(Wrapped(torch.nn.functional.dropout), (X,), tmp_path / "m.pt2")
    first, again, other = (first_output(Session(path, seed=seed)) for seed in (0, 0, 1))
    assert_array_equal(first, again)
    assert (first != other).any()


@pytest.mark.parametrize(
    ("text", "dim"),
    [
        ("Add(Mul(Integer(2), Symbol('s0', integer=True)), Integer(-1))", "2 * s0 - 1"),
        ("FloorDiv(Add(Symbol('s0'), Integer(1)), Integer(2))", "(s0 + 1) // 2"),
        ("TruncToInt(Mul(Float('0.5', precision=53), ToFloat(Symbol('s0'))))", None),
    ],
)
def test_sizes_are_read_as_formulas(text, dim):
    assert formula(text) == dim


def test_the_dtype_codes_are_those_of_torch():
    from torch._export.serde.serialize import _SERIALIZE_TO_TORCH_DTYPE

    assert DTYPES == _SERIALIZE_TO_TORCH_DTYPE
