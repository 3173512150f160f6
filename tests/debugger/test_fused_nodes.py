"""What the debugger shows of the nodes that onnxruntime's tools make."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from graphdbg.debugger import Session
from graphdbg.engine import GraphdbgError
from support.command_line import batch
from support.models import parse, run_onnxruntime, save
from support.op_comparison import Call, Draw

GQA = "com.microsoft.GroupQueryAttention"


def attention(**attrs):
    draw = Draw("probabilities", 20)
    q, k, v = draw.floats((1, 3, 32)), draw.floats((1, 3, 16)), draw.floats((1, 3, 16))
    lengths = np.array([2], np.int32), np.int32(3)
    return Call(q, k, v, None, None, *lengths, num_heads=2, kv_num_heads=1, **attrs)


def test_probs_are_the_probabilities_that_onnxruntime_can_give_out():
    call, telling = attention(outputs=3), attention(outputs=4, qk_output=2)
    expected = run_onnxruntime(telling.model(GQA, 20), telling.feeds)["y3"]
    session = Session(call.model(GQA, 20), call.feeds)
    np.testing.assert_allclose(session.print("$probs").value, expected, 1e-5, 1e-7)
    assert sum("# $probs" in line.text for line in session.disasm().instructions) == 1
    assert session.why("$probs[0, 0, 2, 1]").chain[0].text.startswith("$probs[0, 0, 2, 1] = ")
    session.set("$probs[0, 1] = 0")
    session.continue_()
    assert not session.outputs()["y0"][..., 16:].any()


def test_a_node_without_probs_says_so():
    with pytest.raises(GraphdbgError, match=r"has no \$probs"):
        Session(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }")).print("$probs")


def test_a_fused_node_is_in_the_module_that_its_names_point_to():
    model = parse("g (float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }", com_microsoft=1)
    fused = {"domain": "com.microsoft"}
    del model.graph.node[:]
    model.graph.node.extend(
        [
            helper.make_node("Gelu", ["x"], ["/h.0/mlp/act/Mul_output_0"], "Gelu_0", **fused),
            helper.make_node("Gelu", ["/h.0/mlp/act/Mul_output_0"], ["a"], "Gelu_1", **fused),
            helper.make_node("Neg", ["a"], ["b"], "/h.0/out/Neg"),
            helper.make_node("BiasGelu", ["b", "head.dense.bias"], ["y"], "Gelu_2", **fused),
        ]
    )
    model.graph.initializer.append(numpy_helper.from_array(np.ones(2, "f"), "head.dense.bias"))
    session = Session(model)
    modules = [session.info_node(f"Gelu_{at}").module for at in range(3)]
    assert modules == ["h.0.mlp.act", "h.0", "head.dense"]


def test_help_means_the_op_of_the_domain_that_the_model_uses(tmp_path):
    text = "g (float[2] x) => (float[2] y) { y = com.microsoft.Gelu(x) }"
    path = save(parse(text, com_microsoft=1), tmp_path)
    for topic, fact in {
        "Gelu": "onnxruntime's own",
        "Attention": "an ONNX op",
        "com.microsoft.Attention": "qkv_hidden_sizes",
        "MatMulNBits": "block_size",
        "ZipMap": "classlabels_strings",
    }.items():
        assert fact in batch(path, f"help {topic}", as_json=False).out
