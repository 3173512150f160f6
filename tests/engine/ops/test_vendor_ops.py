import tracemalloc

import numpy as np
import onnx
import pytest

from graphdbg.debugger import Session
from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.execution.runners import Unsupported
from graphdbg.engine.formats.onnx import model_from_proto
from graphdbg.engine.formats.onnx.runners.vendor import vendor_runners
from graphdbg.engine.ops.vendors import VENDOR_OPS
from graphdbg.engine.shapes import infer_shapes
from support.models import run_onnxruntime
from support.op_comparison import Call, Draw, assert_same
from support.running import machine_for, model_of, runners
from support.vendor_op_cases import CASES, bytes_of, scales

OPSET = 20
MS = "com.microsoft."
# onnxruntime treats these inputs as it does in real models only if they are weights.
WEIGHTS = {
    MS + "MatMulNBits": ("x1", "x2", "x3", "x5"),
    MS + "GatherBlockQuantized": ("x0", "x3"),
    MS + "EmbedLayerNormalization": ("x2", "x3", "x4", "x5", "x6"),
}


def node_of(op, call):
    proto, feeds = call.model(op, OPSET), call.feeds
    for name in feeds.keys() & WEIGHTS.get(op, ()):
        proto.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
        proto.graph.input.remove(next(info for info in proto.graph.input if info.name == name))
    return proto, feeds


def check(op, call, runs_on="instructions", tolerance=2e-5):
    proto, feeds = node_of(op, call)
    expected, model = run_onnxruntime(proto, feeds), model_from_proto(proto)
    machine = machine_for(model, feeds)
    traced = [None if output is None else output.value for output in machine.trace().outputs]
    actual = list(machine.run().values())
    assert runners(machine) == [runs_on], call
    assert_same(actual, list(expected.values()), tolerance, tolerance)
    assert_same(traced[: len(actual)], actual, 0, 0)
    return infer_shapes(model, feeds, {}), expected


def test_every_definition_has_a_judge():
    defined = {f"{domain}.{name}".lstrip(".") for domain, name in VENDOR_OPS}
    assert defined == {*CASES, MS + "BiasSplitGelu"}


@pytest.mark.parametrize("op", CASES)
def test_values_and_shapes_are_onnxruntimes(op):
    draw = Draw(op, OPSET)
    for _ in range(40):
        report, expected = check(op, CASES[op](draw))
        assert {name: report.shapes[name] for name in expected} == {
            name: value.shape for name, value in expected.items()
        }


@pytest.mark.parametrize("op", ["SkipLayerNormalization", "GroupQueryAttention", "RotaryEmbedding"])
def test_float16_stays_float16(op):
    draw = Draw(op, OPSET)
    for _ in range(5):
        call = CASES[MS + op](draw)
        call.inputs = [
            x if x is None or x.dtype != np.float32 else x.astype(np.float16) for x in call.inputs
        ]
        check(MS + op, call, tolerance=1e-2)


def test_bias_split_gelu_gates_one_half_with_the_other():
    """onnxruntime has no kernel for it on a CPU, so its BiasGelu is the judge."""
    draw = Draw("BiasSplitGelu", OPSET)
    x, bias = draw.floats((2, 3, 8)), draw.floats(8)
    [gate] = Call(x[..., 4:], bias[4:]).onnxruntime(MS + "BiasGelu", OPSET)
    expected = (x + bias)[..., :4] * gate
    assert_same(Call(x, bias).ours(MS + "BiasSplitGelu", OPSET), [expected], 1e-5, 1e-6)


def four_bit_product(draw, rows, inner, columns, *extra):
    weights = bytes_of(draw, columns, inner // 32, 16), scales(draw, (columns, inner // 32))
    return Call(draw.floats((rows, inner)), *weights, *extra, K=inner, N=columns, block_size=32)


def undefined_forms():
    draw = Draw("forms", OPSET)
    x, square = draw.floats((1, 2, 16)), draw.floats((3, 3))
    lengths = None, None, np.array([1], np.int32), np.int32(2)
    heads = {"num_heads": 1, "kv_num_heads": 1}
    causal = {"num_heads": 2, "unidirectional": 1}
    table = bytes_of(draw, 3, 16), np.array([1, 7]), scales(draw, (3, 1))
    return [
        ("MatMulNBits", four_bit_product(draw, 2, 64, 3, None, draw.ints(64, 0, 1, np.int32))),
        ("GroupQueryAttention", Call(x, x, x, *lengths, **heads, causal=0, outputs=3)),
        ("GroupQueryAttention", Call(x, x, x, *lengths, **heads, qk_output=2, outputs=4)),
        ("MultiHeadAttention", Call(x, *[draw.floats((1, 3, 16))] * 2, **causal)),
        ("GatherBlockQuantized", Call(*table, block_size=32)),
        ("FusedMatMul", Call(square, square[0], transA=1)),
    ]


@pytest.mark.parametrize(("op", "call"), undefined_forms())
def test_a_form_that_is_not_defined_runs_on_onnxruntime(op, call):
    check(MS + op, call, "onnxruntime")


def test_an_attribute_that_is_turned_off_changes_nothing():
    call = four_bit_product(Draw("off", OPSET), 2, 64, 3)
    call.attrs["weight_prepacked"] = 0
    check(MS + "MatMulNBits", call)


def test_a_negative_token_id_fails_as_in_onnxruntime():
    call = CASES[MS + "EmbedLayerNormalization"](Draw("negative", OPSET))
    call.inputs[0][0, 0] = -1
    proto, feeds = node_of(MS + "EmbedLayerNormalization", call)
    with pytest.raises(NodeError, match="out of range"):
        machine_for(model_from_proto(proto), feeds).run()


@pytest.mark.parametrize("rows", [1, 3, 9])
def test_a_4_bit_product_never_holds_its_weights_as_floats(rows):
    call = four_bit_product(Draw("large", OPSET), rows, 2048, 4100)
    check(MS + "MatMulNBits", call, tolerance=1e-4)
    proto, feeds = node_of(MS + "MatMulNBits", call)
    machine = machine_for(model_from_proto(proto), feeds)
    tracemalloc.start()
    machine.trace()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2048 * 4100 * 4 / 2


def test_why_finds_the_scale_that_spoils_a_4_bit_product():
    call = four_bit_product(Draw("why", OPSET), 2, 64, 3)
    call.inputs[2][2, 1] = np.nan
    session = Session(*node_of(MS + "MatMulNBits", call))
    session.continue_()
    assert session.why("y0[1, 2]").chain[-1].text.startswith("x2[2, 1] = nan")
    assert "x0.shape[0]" in session.why("y0.shape[0]").chain[-1].text


@pytest.mark.parametrize("op", CASES)
def test_why_follows_a_nan_through_the_node(op):
    call = CASES[op](Draw(op, OPSET))
    at = next(at for at, x in enumerate(call.inputs) if x is not None and x.dtype == np.float32)
    call.inputs[at] = np.full_like(call.inputs[at], np.nan)
    session = Session(*node_of(op, call))
    session.continue_()
    first = ", ".join("0" * session.outputs()["y0"].ndim)
    assert session.why(f"y0[{first}]").chain[-1].node == f"x{at}"


def test_symbolic_sizes_pass_through_fused_nodes():
    text = """g (float[b, t, 32] x, float[32] w, float[b, 1, p, 16] past) => (float y) {
        normed = LayerNormalization(x, w)
        q = com.microsoft.SkipSimplifiedLayerNormalization(normed, x, w)
        k = com.microsoft.BiasSplitGelu(q, w)
        a, keys = com.microsoft.MultiHeadAttention<num_heads=1>(k, k, k, "", "", "", past, past)
        y = ReduceSum<keepdims=0>(a)
    }"""
    shapes = infer_shapes(model_of(text, 11, com_microsoft=1), {}, {}).shapes
    assert shapes["q"] == ("b", "t", 32)
    assert shapes["a"] == ("b", "t", 16)
    assert shapes["keys"] == ("b", 1, "p + t", 16)


def misshapen(call):
    """The call with one input, or every batch, in another shape."""
    doubled = [np.concatenate([x, x]) if np.ndim(x) else x for x in call.inputs]
    yield Call(*doubled, outputs=call.outputs, **call.attrs)
    for at, x in enumerate(call.inputs):
        shrunk = [x.take([0], axis) for axis, size in enumerate(np.shape(x)) if size > 1]
        for other in [] if x is None else [x[None], *shrunk]:
            inputs = (*call.inputs[:at], other, *call.inputs[at + 1 :])
            yield Call(*inputs, outputs=call.outputs, **call.attrs)


@pytest.mark.parametrize("op", CASES)
def test_no_form_runs_here_that_onnxruntime_refuses(op):
    draw = Draw(op, OPSET)
    for call in (call for _ in range(4) for call in misshapen(CASES[op](draw))):
        proto, feeds = node_of(op, call)
        (node,) = (model := model_from_proto(proto)).nodes
        (runner,), machine = vendor_runners(node), machine_for(model, feeds)
        try:
            runner.prepare(machine.node_inputs())
            actual = list(machine.run().values())
        except (Unsupported, NodeError):
            continue
        assert_same(actual, list(run_onnxruntime(proto, feeds).values()), 1e-4, 1e-4)


def test_attention_after_a_cache_is_onnxruntimes_to_refuse():
    def call(batch, tokens, **attrs):
        new, past = draw.floats((batch, tokens, 8)), draw.floats((batch, 1, 4, 8))
        lengths = np.full(batch, 3 + tokens, np.int32), np.int32(4 + tokens)
        heads = {"num_heads": 1, "kv_num_heads": 1}
        return Call(new, new, new, past, past, *lengths, outputs=3, **heads, **attrs)

    draw, op = Draw("chunk", OPSET), MS + "GroupQueryAttention"
    check(op, call(1, 1, local_window_size=0), "onnxruntime")
    with pytest.raises(NodeError, match="batch_size must be 1"):
        call(2, 3).ours(op, OPSET)
