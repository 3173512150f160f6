from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from graphdbg.debugger import Session
from support.conversions import X, anonymous, build, error, normal, ops_of, quantised
from support.models import run_onnxruntime

UNSIGNED = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
EITHER_WAY = pytest.mark.parametrize("disguise", [lambda model: model, anonymous])


def fix(converted, original, folder, goal, inputs=X):
    out = folder / "out.onnx"
    result = Session(converted, inputs).fix(original, out, error=goal)
    onnx.checker.check_model(out)
    assert error(converted, original, inputs) > goal
    assert result.reached and not result.problems
    assert error(out, original, inputs) <= goal
    return result, out


def masked():
    """The range of `scores` reaches down to the mask, which leaves one step for the rest."""
    return build(
        """(float[n, 32] x) => (float[n, 32] y) {
            h = MatMul(x, w1)
            scores = Add(h, mask)
            p = Softmax(scores)
            y = MatMul(p, w2)
        }""",
        w1=normal(32, 32, seed=1, scale=0.3),
        w2=normal(32, 32, seed=2),
        mask=[0] * 31 + [-1e4],
    )


def with_outlier():
    """One row of the second weight is huge, and meets only zeros."""
    w1, w2 = normal(32, 32, seed=1, scale=0.2), normal(32, 32, seed=2, scale=0.2)
    w1[:, 0], w2[0] = 0, 500
    return build(
        """(float[n, 32] x) => (float[n, 32] y) {
            a = MatMul(x, w1)
            b = Relu(a)
            c = Gemm(b, w2, bias)
            d = Tanh(c)
            y = MatMul(d, w3)
        }""",
        w1=w1,
        w2=w2,
        w3=normal(32, 32, seed=3, scale=0.2),
        bias=normal(32, scale=0.1),
    )


@EITHER_WAY
def test_the_one_ruinous_quantiser_goes(tmp_path, disguise):
    converted = disguise(quantised(masked(), tmp_path, X, **UNSIGNED))
    result, out = fix(converted, masked(), tmp_path, 0.05)
    [restored] = result.restored
    assert (restored.op, restored.tensor) == ("QuantizeLinear", "scores")
    assert "steps of 39" in restored.reason
    assert ops_of(out).count("QuantizeLinear") == ops_of(converted).count("QuantizeLinear") - 1
    assert result.nodes_to_exclude == ("SCORES", "P") and not result.node_block_list


STATIC = {
    "signed": {},
    "unsigned": UNSIGNED,
    "per channel": {"per_channel": True},
    "a pair for each reader": {"extra_options": {"DedicatedQDQPair": True}},
    "weights quantised at run time": {"extra_options": {"AddQDQPairToWeight": True}},
    "contrib ops": {"extra_options": {"UseQDQContribOps": True}},
    "operators": {"quant_format": QuantFormat.QOperator, **UNSIGNED},
    "16 bits, at a newer opset": {"activation_type": QuantType.QUInt16},
}


@pytest.mark.parametrize("name", STATIC)
@pytest.mark.parametrize("make", [masked, with_outlier])
def test_the_list_works_in_the_real_quantiser(tmp_path, name, make):
    options, goal = STATIC[name], 0.02 if "16" in name else 0.06
    converted = quantised(make(), tmp_path, X, **options)
    result, out = fix(anonymous(converted), make(), tmp_path, goal)
    assert "QuantizeLinear" in ops_of(out) and len(result.restored) <= 3
    again = quantised(
        make(), tmp_path, X, nodes_to_exclude=list(result.nodes_to_exclude), **options
    )
    assert error(again, make(), X) <= goal


@EITHER_WAY
def test_dynamic_int8(tmp_path, disguise):
    options = {"weight_type": QuantType.QUInt8}
    converted = disguise(quantised(with_outlier(), tmp_path, None, **options))
    result, out = fix(converted, with_outlier(), tmp_path, 0.05)
    assert [restored.node for restored in result.restored] == ["C"]
    assert ops_of(out).count("MatMulInteger") == 2
    excluded = list(result.nodes_to_exclude)
    again = quantised(with_outlier(), tmp_path, None, nodes_to_exclude=excluded, **options)
    assert error(again, with_outlier(), X) <= 0.05


@EITHER_WAY
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
def test_four_bits(tmp_path, disguise, form):
    original = with_outlier()
    original.graph.node[2].op_type = "MatMul"
    del original.graph.node[2].input[2], original.graph.initializer[3]

    def in_four_bits(**options):
        quantiser = MatMulNBitsQuantizer(
            deepcopy(original), block_size=16, quant_format=form, **options
        )
        quantiser.process()
        quantiser.model.model.ir_version = 10
        return quantiser.model.model

    result, _ = fix(disguise(in_four_bits()), original, tmp_path, 0.2)
    assert result.nodes_to_exclude == ("C",)
    assert result.bytes_after < result.bytes_original / 2
    assert error(in_four_bits(nodes_to_exclude=["C"]), original, X) <= 0.2


def test_a_relu_that_a_quantiser_stood_in_for_comes_back_with_it(tmp_path):
    original = build(
        """(float[n, 32] x) => (float[n, 32] y) {
            a = MatMul(x, w1)
            b = Relu(a)
            y = MatMul(b, w2)
        }""",
        w1=np.diag([127.0] + [1.0] * 31),
        w2=np.diag([0.0] + [1.0] * 31),
    )
    converted = quantised(original, tmp_path, X)
    assert "Relu" not in ops_of(converted)
    _, out = fix(converted, original, tmp_path, 0.05)
    assert "Relu" in ops_of(out)


def test_a_normalisation_that_was_folded_into_a_convolution(tmp_path):
    kernel, scale = normal(4, 4, 1, 1), np.array([300, 1, 1, 1])
    text = "(float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y) {{ {} t = Tanh(n) y = Conv(t, k2) }}"
    original = build(
        text.format("c = Conv(x, k) n = BatchNormalization<epsilon = 0.0>(c, s, zero, zero, one)"),
        k=kernel,
        k2=normal(4, 4, 1, 1, seed=1),
        s=scale,
        zero=np.zeros(4),
        one=np.ones(4),
    )
    folded = build(
        text.format("n = Conv(x, k)"),
        k=kernel * scale.reshape(4, 1, 1, 1),
        k2=normal(4, 4, 1, 1, seed=1),
    )
    inputs = {"x": normal(1, 4, 6, 6)}
    converted = anonymous(quantised(folded, tmp_path, inputs, **UNSIGNED))
    result, out = fix(converted, original, tmp_path, 0.05, inputs)
    assert {"C", "N"} <= set(result.nodes_to_exclude)
    assert "QuantizeLinear" in ops_of(out)


def test_weights_that_onnxruntime_would_quantise_again(tmp_path):
    kernel = normal(4, 4, 1, 1)
    kernel[:, 0] = 200  # It meets only zeros, and leaves few steps for the rest.
    original = build(
        """(float[1, 4, 6, 6] x) => (float[1, 4, 6, 6] y) {
            a = Conv(x, first)
            b = Conv(a, kernel)
            y = Conv(b, last)
        }""",
        first=np.diag([0, 1, 1, 1]).reshape(4, 4, 1, 1),
        kernel=kernel,
        last=normal(4, 4, 1, 1, seed=1),
    )
    inputs = {"x": normal(1, 4, 6, 6)}

    def optimised(**options):
        def runner(model, inputs):
            source = model.SerializeToString()
            return onnxruntime.InferenceSession(source, **options).run(None, inputs)[0]

        return runner

    result, out = fix(quantised(original, tmp_path, inputs), original, tmp_path, 0.05, inputs)
    assert error(onnx.load(out), original, inputs, optimised()) <= 0.05
    assert "WeightBiasQuantization" in result.pipeline_notes[-1]
    again = quantised(original, tmp_path, inputs, nodes_to_exclude=list(result.nodes_to_exclude))
    runner = optimised(disabled_optimizers=["WeightBiasQuantization"])
    assert error(again, original, inputs, runner) <= 0.05


def test_a_weight_is_restored_where_only_some_readers_get_it_rounded(tmp_path):
    w, x = normal(32, 32, seed=1, scale=0.2), X["x"].copy()
    w[0, 0], x[:, 0] = 40, 0
    original = build(
        """(float[n, 32] x) => (float[n, 32] y) <int64 one = {1}, bool yes = {1}> {
            h = Loop(one, yes, x)
            <body = b (int64 i, bool c, float[n, 32] v) => (bool k, float[n, 32] u) {
                k = Identity(c)
                u = MatMul(v, w)
            }>
            y = MatMul(h, w)
        }""",
        w=w,
    )
    converted = quantised(original, tmp_path, {"x": x})
    result, _ = fix(converted, original, tmp_path, 0.02, {"x": x})
    assert "w" in {node.tensor for node in result.restored}


@pytest.mark.parametrize("position", [0, 1])
def test_scores_that_share_a_quantiser_with_boxes_are_restored(tmp_path, position):
    outputs = ["float[n, 7] y", "float[n, 3] raw"]
    original = build(
        f"""(float[n, 32] x) => ({", ".join(outputs[::-1] if position else outputs)}) {{
            offsets = MatMul(x, w1)
            boxes = Add(offsets, centre)
            raw = MatMul(x, w2)
            scores = Sigmoid(raw)
            y = Concat<axis = 1>(boxes, scores)
        }}""",
        w1=normal(32, 4, seed=1, scale=5),
        w2=normal(32, 3, seed=2, scale=0.2),
        centre=[500] * 4,
    )
    converted = quantised(original, tmp_path, X)
    result = Session(converted, X).fix(original, tmp_path / "out.onnx", error=0.03)
    before, after, true = (
        run_onnxruntime(model, X)["y"]
        for model in (converted, onnx.load(tmp_path / "out.onnx"), original)
    )
    assert np.linalg.norm(before - true) < 0.01 * np.linalg.norm(true) and not before[:, 4:].any()
    assert result.reached and "y[:, 4:7] is lost" in result.notes[0]
    np.testing.assert_allclose(after[:, 4:], true[:, 4:], atol=0.03)
