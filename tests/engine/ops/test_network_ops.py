"""The neural-network ops give onnxruntime's values, and treat Inf, NaN and float16 with care."""

import numpy as np
import pytest

from graphdbg.engine import dtypes
from graphdbg.engine.ops.registry import find_op
from graphdbg.engine.tracing.tape import RecordingTape
from support.models import minilm_inputs, minilm_path, relative_l2
from support.network_op_cases import TABLE, group_normalization
from support.node_by_node import outputs_on_equal_inputs
from support.op_comparison import Call, Draw, assert_same

NEWEST_ROWS = {row.op: row for row in TABLE.rows() if not row.on_reference}
QUANTISING = ["QuantizeLinear", "DynamicQuantizeLinear", "QLinearMatMul", "QLinearConv"]
QUANTISED = [*QUANTISING, "DequantizeLinear", "MatMulInteger", "ConvInteger"]


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def instructions(op, call):
    tape = RecordingTape()
    tape.run(find_op(op, 23).run, call.inputs, call.attrs)
    return tape.instructions


@pytest.mark.parametrize("row", TABLE.rows(), ids=str)
def test_matches_at_every_revision(row):
    row.check()


@pytest.mark.parametrize(
    ("op", "opset", "call"),
    [
        ("GroupNormalization", 18, group_normalization(Draw("GroupNormalization", 18))),
        ("LayerNormalization", 14, Call(floats([1, 2, 4]), floats(1, 2, 3))),
        ("Conv", 22, Call(ones(0, 1, 5), ones(1, 1, 3))),
        ("ConvTranspose", 22, Call(ones(1, 1, 4), floats([[np.inf, 1, 1]]))),
        ("ConvTranspose", 22, Call(floats([[1, np.inf, 2]]), ones(1, 1, 2), strides=[3])),
        ("ConvTranspose", 22, Call(ones(1, 1, 4), ones(1, 1, 3), pads=[3, 1])),
        ("MaxPool", 22, Call(floats([[1, 2]]), kernel_shape=[3], strides=[2], outputs=2)),
        ("MaxPool", 22, Call(floats([[1, 2]]), kernel_shape=[3], outputs=2)),
        ("Resize", 19, Call(np.arange(14, dtype=np.float32), None, None, np.array([19]))),
        ("Resize", 19, Call(np.uint8([[0, 7], [255, 100]]), None, floats(2, 2), mode="linear")),
        ("LSTM", 22, Call(ones(0, 2, 3), ones(1, 8, 3), ones(1, 8, 2), hidden_size=2)),
        ("QuantizeLinear", 21, Call(floats(np.inf, -np.inf, 1e20), np.float32(0.1), np.int8(3))),
    ],
)
def test_corners_match_onnxruntime(op, opset, call):
    assert_same(call.ours(op, opset), call.onnxruntime(op, opset), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("op", sorted(NEWEST_ROWS.keys() - {*QUANTISED, "Upsample"}))
def test_float16_is_rounded_only_once(op):
    row = NEWEST_ROWS[op]
    call = row.generate(Draw(op, row.opset))
    data = [at for at, x in enumerate(call.inputs) if x is not None and x.dtype == np.float32]
    outputs = []
    for dtype, run in ((np.float16, call.ours), (np.float32, call.onnxruntime)):
        for at in data[:1] if op == "Resize" else data:
            call.inputs[at] = call.inputs[at].astype(dtype)
        outputs.append(run(op, row.opset)[0])
    actual, wide = outputs
    assert_same(actual, wide.astype(np.float16) if data else wide, rtol=2**-10, atol=2e-5)


def test_batch_first_layout_is_a_transpose():
    draw = Draw("GRU", 22)
    x, state = draw.floats((5, 3, 4)), draw.floats((2, 3, 6))
    weights = (draw.floats((2, 18, 4)), draw.floats((2, 18, 6)), None, np.int32([5, 2, 3]))
    attrs = {"hidden_size": 6, "direction": "bidirectional", "outputs": 2}
    y, last = Call(x, *weights, state, **attrs).onnxruntime("GRU", 22)
    batch_first = Call(x.swapaxes(0, 1), *weights, state.swapaxes(0, 1), layout=1, **attrs)
    expected = [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)]
    assert_same(batch_first.ours("GRU", 22), expected, rtol=1e-5, atol=1e-5)


def test_max_pool_keeps_nan_and_points_at_it():
    call = Call(floats([[1, np.nan, 3, 2]]), kernel_shape=[2], strides=[2], outputs=2)
    assert_same(call.ours("MaxPool", 22), [floats([[np.nan, 3]]), np.array([[[1, 2]]])], 0, 0)


def test_an_infinity_without_weight_does_not_become_nan():
    attrs = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    call = Call(floats(1, np.inf, 3), None, None, np.array([5]), **attrs)
    assert_same(call.ours("Resize", 19), [floats(1, np.inf, np.inf, np.inf, 3)], 0, 0)
    outside = Call(floats([[[np.inf]]]), floats([[[5, 5]]]))
    assert_same(outside.ours("GridSample", 22), [floats([[[0]]])], 0, 0)


def test_batch_normalization_passes_twice_over_its_input():
    x = ones(2, 3, 8, 8)
    listing = instructions("BatchNormalization", Call(x, *ones(4, 3)))
    large = [each.primitive.name for each in listing if each.results[0].size == x.size]
    assert large == ["multiply", "add"]


@pytest.mark.parametrize("op", QUANTISING)
def test_saturation_is_one_clamp_before_the_convert(op):
    listing = instructions(op, NEWEST_ROWS[op].generate(Draw(op, 23)))
    names = [each.primitive.name for each in listing]
    assert names[-2:] == ["clamp", "convert"]
    assert names.count("clamp") == 1
    low, _, high = listing[-2].operands
    assert (low.value, high.value) == dtypes.finite_range(listing[-1].results[0].dtype)


def test_quantised_minilm_matches_node_by_node():
    seen = set()
    path = minilm_path("model_quantized.onnx")
    for node, actual, expected in outputs_on_equal_inputs(path, minilm_inputs()):
        seen.add(node.op)
        assert actual.dtype == expected.dtype, node.label
        if not np.array_equal(actual, expected):
            assert node.op not in QUANTISED and actual.dtype == np.float32, node.label
            assert relative_l2(actual, expected) < 1e-5, node.label
    assert seen >= {"DynamicQuantizeLinear", "MatMulInteger", "DequantizeLinear"}
