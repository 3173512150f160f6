"""Which of our tensors the keys of a file stand for. The expected values come from NumPy."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from graphdbg.debugger import GraphdbgError, Session
from support.command_line import graphdbg
from support.model_pairs import compare_texts, model_file, open_text
from support.models import save

random = np.random.default_rng(0)
X, W, B = (random.standard_normal(shape, np.float32) for shape in [(2, 3), (3, 3), 3])
HIDDEN = X @ W + B
TWO_OUTPUTS = "g (float[2, 3] x) => (float[2, 3] y, float[2, 3] z) { y = Neg(x) z = Abs(x) }"
LINEAR = ["fc1 product MatMul x w", "fc1 linear Add product b"]


@pytest.fixture(params=["traced", "dynamo"])
def hooked(request, tmp_path):
    """Compares nodes, each written `module output op input...`, with what hooks saved."""

    def node(text):
        module, output, op, *inputs = text.split()
        made = helper.make_node(op, inputs, [output], name=f"node_{output}")
        if request.param == "traced":
            made.name = f"/{module.replace('.', '/')}/{output}"
        else:
            scopes = str(["", module.removesuffix("_1"), output])
            helper.set_metadata_props(made, {"pkg.torch.onnx.name_scopes": scopes})
        return made

    def compare(texts, saved):
        nodes = [node(text) for text in texts]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 3])
        y = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)
        weights = [numpy_helper.from_array(W, "w"), numpy_helper.from_array(B, "b")]
        model = helper.make_model(helper.make_graph(nodes, "main", [x], [y], weights))
        np.savez(tmp_path / "hooks.npz", **saved)
        return Session(save(model, tmp_path), {"x": X}).compare(tmp_path / "hooks.npz")

    return compare


def matches(result):
    return {row.key: row.tensor for row in result.rows}


def test_a_key_means_the_output_of_its_module(hooked):
    saved = {"fc1": HIDDEN, "drop": HIDDEN, "act": np.tanh(HIDDEN)}
    result = hooked([*LINEAR, "act y Tanh linear"], saved)
    assert matches(result) == {"fc1": "linear", "act": "y"}
    assert (result.first, result.unmatched) == (None, ("drop",))


def test_a_tensor_inside_the_module_does_not_hide_its_fault(hooked):
    result = hooked([*LINEAR, "act y Tanh linear"], {"fc1": X @ W, "act": np.tanh(X @ W)})
    assert (result.first.key, result.first.tensor) == ("fc1", "linear")


@pytest.mark.parametrize(("value", "tensor"), [(X, "relu"), (np.maximum(X, 0) @ W, "y")])
def test_a_module_that_runs_twice_and_shares_a_name_with_a_tensor(hooked, value, tensor):
    nodes = ["relu relu Relu x", "fc h MatMul relu w", "relu_1 y Relu h"]
    result = hooked(nodes, {"relu": np.maximum(value, 0)})
    assert ([row.tensor for row in result.rows], result.first) == ([tensor], None)


def test_containers_share_a_row_with_their_last_child_unless_they_differ(hooked):
    nodes, right = ["block.fc h MatMul x w", "block.act y Tanh h"], np.tanh(X @ W)
    result = hooked(nodes, {"block.act": right, "block": right, "": right})
    assert (matches(result), result.unmatched, result.first) == ({"block.act": "y"}, (), None)
    result = hooked(nodes, {"block.act": right, "block": right + X})
    assert (result.first.key, result.unmatched) == ("block", ("block.act",))


@pytest.mark.parametrize("survivor", ["conv", "bn"])
def test_a_module_folded_into_a_product(hooked, survivor):
    result = hooked([f"{survivor} y MatMul x w"], {"conv": X @ W / 2, "bn": X @ W})
    assert (matches(result), result.unmatched, result.first) == ({"bn": "y"}, ("conv",), None)


def test_a_merged_transpose_is_unmatched_but_another_size_is_a_fault(hooked):
    result = hooked([*LINEAR, "act y Neg linear"], {"fc1": HIDDEN.T, "act": -HIDDEN})
    assert (result.first, result.unmatched) == (None, ("fc1",))
    assert hooked(LINEAR, {"fc1": HIDDEN[:1]}).first.mismatch


def test_keys_may_lack_the_name_of_a_wrapper_but_never_a_layer(hooked):
    assert matches(hooked(["model.fc y MatMul x w"], {"fc": X @ W})) == {"fc": "y"}
    with pytest.raises(GraphdbgError, match="no tensor matches"):
        hooked(["h.0.fc a MatMul x w", "h.1.fc y MatMul a w"], {"fc": X @ W})


def test_a_failure_does_not_make_later_keys_unmatched(hooked):
    result = hooked([*LINEAR, "head y MatMul linear x"], {"fc1": HIDDEN, "head": X})
    assert (result.matched, result.unmatched, len(result.failures)) == (1, (), 1)


def test_unmatched_tensors_are_counted_and_listed(tmp_path):
    np.savez(tmp_path / "saved.npz", y=-X, x=X, zz=X)
    arguments = model_file(tmp_path, TWO_OUTPUTS), tmp_path / "saved.npz", "-i", f"x={X.tolist()}"
    shown = graphdbg("compare", *arguments).out
    assert "not checked: zz of saved.npz" in shown
    assert graphdbg("compare", *arguments, "--json").replies[0]["unmatched"] == ["zz"]


def test_the_other_models_unmatched_outputs_are_listed(tmp_path):
    result = compare_texts(tmp_path, TWO_OUTPUTS.replace("z", "w"), TWO_OUTPUTS)
    assert result.unmatched == ("z",)


@pytest.mark.parametrize(("file", "name"), [("any.PB", "z"), ("output_1.pb", "")])
def test_a_pb_tensor_goes_by_its_name_or_number(tmp_path, file, name):
    (tmp_path / file).write_bytes(numpy_helper.from_array(abs(X), name).SerializeToString())
    result = open_text(tmp_path, TWO_OUTPUTS, {"x": X}).compare(tmp_path / file)
    assert ([row.tensor for row in result.rows], result.first) == (["z"], None)


def test_a_folder_of_test_data(tmp_path):
    for name, value in {"input_0": X, "output_0": -X, "output_1": X}.items():
        onnx.save_tensor(numpy_helper.from_array(value), tmp_path / f"{name}.pb")
    result = open_text(tmp_path, TWO_OUTPUTS, [tmp_path]).compare(tmp_path)
    assert (result.matched, result.first.tensor, result.unmatched) == (2, "z", ())


def test_a_pb_file_may_hold_a_sequence_or_a_model(tmp_path):
    text = "g (float[2, 3] x) => (seq(float[2, 3]) y) { y = SequenceConstruct(x, x) }"
    session = open_text(tmp_path, text, {"x": X})
    (tmp_path / "list.pb").write_bytes(numpy_helper.from_list([X, X]).SerializeToString())
    for other in (tmp_path / "list.pb", model_file(tmp_path, text, "model.pb")):
        result = session.compare(other)
        assert (result.matched, result.first) == (1, None)
