import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnxruntime.transformers.onnx_model import OnnxModel

from graphdbg.debugger import Session
from support.conversions import (
    X,
    anonymous,
    build,
    error,
    graphs_of,
    halved,
    normal,
    ops_of,
    rms_norm,
    run_rounded,
    saved,
)


@pytest.fixture
def fix(tmp_path):
    def fixed(converted, original, inputs=X, **options):
        out = tmp_path / "out.onnx"
        if converted is None:
            result = Session(original, inputs).fix(out=out, to="float16", **options)
        else:
            result = Session(converted, inputs).fix(original, out, **options)
        onnx.checker.check_model(out, full_check=True)
        return result, out

    return fixed


def nodes(result):
    return [restored.node for restored in result.restored]


def assert_mended(result, out, original, inputs=X, limit=0.01):
    assert result.reached and not result.problems and result.runtime_error <= limit
    assert error(out, original, inputs) <= limit
    assert error(out, original, inputs, run_rounded) <= limit


@pytest.mark.parametrize("disguise", [lambda model: model, anonymous])
@pytest.mark.parametrize("keep_io_types", [True, False])
def test_only_what_overflows_is_restored_whatever_the_names(fix, disguise, keep_io_types):
    original = rms_norm()
    half = disguise(halved(original, keep_io_types=keep_io_types))
    assert error(half, original, X, run_rounded) > 0.9
    result, out = fix(half, original)
    assert_mended(result, out, original)
    assert nodes(result) == ["SQUARE", "MEAN", "ROOT"]
    peak = np.square(X["x"] @ numpy_helper.to_array(original.graph.initializer[0])).max()
    assert float(result.restored[0].reason.removeprefix("overflows: ")) == pytest.approx(peak, 1e-4)
    assert result.bytes_after == result.bytes_before
    written = onnx.load(out).graph
    assert (written.input, written.output) == (half.graph.input, half.graph.output)


def test_a_healthy_model_is_left_alone(fix):
    result, out = fix(half := halved(rms_norm(gain=1)), rms_norm(gain=1))
    assert result.reached and not result.restored and not result.node_block_list
    assert sorted(ops_of(out)) == sorted(ops_of(half))


def test_headroom_protects_larger_inputs(fix):
    original, larger = rms_norm(gain=60), {"x": X["x"] * 1.9}
    assert error(halved(original), original, X, run_rounded) < 0.01
    assert error(halved(original), original, larger, run_rounded) > 0.1
    result, out = fix(halved(original), original)
    assert result.restored[0].reason.startswith("leaves too little headroom")
    assert_mended(result, out, original, larger)


def test_harmless_overflows_stay(fix):
    original = build(
        """(float[n, 32] x) => (float[n, 32] y) {
            large = Mul(x, gain)
            cube = Pow(large, three)
            bent = Tanh(cube)
            masked = Add(bent, mask)
            y = Softmax(masked)
        }""",
        gain=30,
        three=3,
        mask=[0] * 30 + [-3.4e38] * 2,
    )
    result, out = fix(halved(original), original)
    assert not result.restored
    assert_mended(result, out, original)


def test_an_overflow_that_spoils_only_another_output_is_restored(fix):
    original = rms_norm()
    original.graph.node.add(op_type="Relu", input=["x"], output=["first"])
    original.graph.output.insert(0, onnx.helper.make_tensor_value_info("first", 1, ["n", 32]))
    assert "SQUARE" in nodes(fix(halved(original), original)[0])


def test_position_buckets_are_restored_though_the_sample_is_right(fix):
    original = build(
        """(int64[n] at) => (float[n, 4] y) {
            real = Cast<to = 1>(at)
            log = Log(real)
            scaled = Mul(log, steps)
            bucket = Cast<to = 7>(scaled)
            y = Gather(table, bucket)
        }""",
        steps=7.3,
        table=normal(64, 4),
    )
    short, long = {"at": np.arange(1, 6)}, {"at": np.arange(1, 2000)}
    assert error(halved(original), original, short, run_rounded) < 0.01
    assert error(halved(original), original, long, run_rounded) > 0.03
    result, out = fix(halved(original), original, short)
    assert nodes(result) == ["REAL", "LOG", "SCALED", "BUCKET"]
    assert_mended(result, out, original, long)


def cancelling():
    return build(
        """(float[n, 32] x) => (float[n, 32] y) {
            h = MatMul(x, w1)
            up = Add(h, offset)
            down = Sub(up, offset)
            z = MatMul(down, w2)
            y = Tanh(z)
        }""",
        w1=normal(32, 32, seed=1, scale=0.2),
        w2=normal(32, 32, seed=2, scale=0.2),
        offset=1000,
    )


def test_lost_digits_are_found_by_ranking(fix):
    result, out = fix(None, cancelling())
    assert sorted(nodes(result)) == ["DOWN", "UP"]
    assert_mended(result, out, cancelling())


def test_bfloat16(fix):
    original, half = cancelling(), cancelling()
    for weight in half.graph.initializer:
        array = numpy_helper.to_array(weight).astype(ml_dtypes.bfloat16)
        weight.CopyFrom(numpy_helper.from_array(array, weight.name))
    for port in (*half.graph.input, *half.graph.output):
        port.type.tensor_type.elem_type = TensorProto.BFLOAT16
    result, out = fix(half, original, error=0.02, runtime=False)
    assert result.reached and set(nodes(result)) == {"UP", "DOWN"}
    assert error(out, original, X, run_rounded) <= 0.02
    # onnxruntime has no such kernels for a CPU. The weights can stay as they are.
    result, out = fix(half, original, error=0.02)
    assert result.reached and not result.problems and result.runtime_error <= 0.02
    assert result.restored[0].reason == "onnxruntime refuses it as converted"
    assert result.bytes_after <= result.bytes_before + 2


def test_a_weight_that_the_converter_clipped_comes_back(fix):
    original = rms_norm(gain=1)
    result, out = fix(halved(original, max_finite_val=0.35), original)
    assert nodes(result) == ["H"] and "w1" in result.restored[0].reason
    assert result.bytes_after - result.bytes_before == 32 * 32 * 2
    assert_mended(result, out, original)


def test_casts_between_blocked_nodes_are_removed(fix):
    original = rms_norm()
    half = halved(original, node_block_list=["SQUARE", "MEAN", "ROOT"])
    assert error(half, original, X, run_rounded) > 0.9
    result, out = fix(half, original)
    assert_mended(result, out, original)
    assert {restored.op for restored in result.restored} == {"Cast"}
    assert result.node_block_list == ("SQUARE", "MEAN", "ROOT")


def test_a_cast_that_the_converter_left_stale_is_mended(fix):
    original = build(
        "(int64[n] at) => (float[n] y) { real = Cast<to = 1>(at) y = Div(real, d) }", d=7
    )
    half = halved(original)
    next(node for node in half.graph.node if node.name == "REAL").attribute[0].i = TensorProto.FLOAT
    result, out = fix(half, original, inputs := {"at": np.arange(9)})
    assert result.error_before == np.inf and "does not even run: Y" in result.notes[0]
    assert_mended(result, out, original, inputs)


def test_the_block_list_works_in_the_real_converter(fix):
    original = rms_norm()
    result, _ = fix(None, original)
    half = halved(original, node_block_list=list(result.node_block_list))
    OnnxModel(half).remove_cascaded_cast_nodes()  # As fix says to.
    assert error(half, original, X) < 0.01
    assert error(half, original, X, run_rounded) < 0.01


BODIES = {
    "inside a loop": """
        trips = Constant<value = int64 {3}>()
        go = Constant<value = bool {1}>()
        y = Loop(trips, go, x) <body =
            body (int64 i, bool on, float[n, 32] s) => (bool more, float[n, 32] t) {
            more = Identity(on)
            h = MatMul(s, w)
            square = Mul(h, h)
            mean = ReduceMean<axes = [-1]>(square)
            root = Sqrt(mean)
            t = Div(h, root)
        }>""",
    "in a loop's state": """
        trips = Constant<value = int64 {3}>()
        go = Constant<value = bool {1}>()
        sum = Loop(trips, go, x) <body =
            body (int64 i, bool on, float[n, 32] s) => (bool more, float[n, 32] t) {
            more = Identity(on)
            t = MatMul(s, w)
        }>
        y = Div(sum, huge)""",
    "around a branch": """
        h = MatMul(x, w)
        square = Mul(h, h)
        top = ReduceMax<keepdims = 0>(x)
        go = Less(top, huge)
        y = If(go) <
            then_branch = yes () => (float[n, 32] root) { root = Sqrt(square) },
            else_branch = no () => (float[n, 32] other) { other = MatMul(x, w) }
        >""",
    "with a blocked op inside": """
        go = Constant<value = bool {1}>()
        y = If(go) <
            then_branch = yes () => (float[n, 32] root) {
                h = MatMul(x, w)
                square = Mul(h, h)
                most = Max(square, x)
                root = Sqrt(most)
            },
            else_branch = no () => (float[n, 32] other) { other = Neg(x) }
        >""",
}


@pytest.mark.parametrize("name", BODIES)
def test_bodies(fix, name):
    text = f"(float[n, 32] x) => (float[n, 32] y) {{ {BODIES[name]} }}"
    original = build(text, w=normal(32, 32, scale=50), huge=1e4)
    result, out = fix(None, original)
    assert result.error_before > 0.5
    assert_mended(result, out, original)
    assert "converters mishandle" in result.pipeline_notes[-1]
    assert "OTHER" not in nodes(result) and "H" not in nodes(result)
    weights = [w for graph in graphs_of(onnx.load(out).graph) for w in graph.initializer]
    assert [w.data_type for w in weights if w.dims] == [TensorProto.FLOAT16]


def test_functions_are_inlined(fix):
    original = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17, "own": 1]>
        g (float[n, 32] x) => (float[n, 32] y) {
            gain = Constant<value = float {300}>()
            large = Mul(x, gain)
            y = own.Size(large)
        }
        <domain: "own", opset_import: ["": 17]>
        Size (a) => (b) { square = Mul(a, a) b = Sqrt(square) }""")
    result, out = fix(halved(original), original)
    assert_mended(result, out, original)
    assert "have no name" in result.pipeline_notes[-1]


@pytest.mark.parametrize("converts", [True, False])
def test_external_data(fix, tmp_path, converts):
    external = {"save_as_external_data": True, "size_threshold": 0}
    original = saved(rms_norm(), tmp_path / "full.onnx", location="full.bin", **external)
    half = saved(halved(rms_norm()), tmp_path / "half.onnx", location="half.bin", **external)
    result, out = fix(None if converts else half, original)
    for name in ("full.bin", "half.bin"):
        (tmp_path / name).unlink()
    assert (tmp_path / "out.onnx.data").stat().st_size >= 2 * 32 * 32 * 2
    assert_mended(result, out, rms_norm())
    assert result.bytes_after * 2 == result.bytes_original
