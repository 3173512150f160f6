"""Where plain NumPy would give another value or dtype than ONNX does."""

import math

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from graphdbg.engine import dtypes
from graphdbg.engine.ops.registry import find_op
from graphdbg.engine.tracing.tape import RecordingTape
from support.op_comparison import Call, assert_same

INF, NAN = math.inf, math.nan
HALVES = [np.float16, ml_dtypes.bfloat16]
ACTIVATIONS = """
    Relu LeakyRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Softplus Softsign Mish Gelu Swish
    ThresholdedRelu Shrink Tanh Erf Softmax LogSoftmax
"""


def run(op, *inputs, opset=28, **attrs):
    return Call(*inputs, **attrs).ours(op, opset)[0]


def floats(*numbers):
    return np.array(numbers, np.float32)


def ints(*numbers, dtype=np.int64):
    return np.array(numbers, dtype)


def assert_exactly(actual, expected):
    assert_same(actual, expected, 0, 0)


def instructions(op, opset, *inputs, **attrs):
    tape = RecordingTape()
    tape.run(find_op(op, opset).run, inputs, attrs)
    return [instruction.primitive.name for instruction in tape.instructions], tape.reads


def test_integer_division_truncates():
    assert_exactly(run("Div", ints(7, -7, 7, -7), ints(2, 2, -2, -2)), ints(3, -3, -3, 3))


def test_the_lowest_integer_divided_by_minus_one_wraps():
    assert_exactly(run("Div", ints(-(2**63)), ints(-1)), ints(-(2**63)))
    assert_exactly(run("Mod", ints(-(2**63)), ints(-1)), ints(0))


def test_pow_keeps_the_type_of_the_base():
    assert_exactly(run("Pow", ints(9, 2, dtype=np.int32), floats(0.5)), ints(3, 1, dtype=np.int32))
    assert_exactly(run("Pow", floats(-2), ints(3)), floats(-8))
    assert_exactly(run("Pow", ints(2, -1, 3), ints(-1, -3, 39)), ints(0, -1, 3**39))


def test_empty_reductions_give_their_identity():
    for op, identity in {"Max": -INF, "Min": INF, "Sum": 0, "Prod": 1, "LogSumExp": -INF}.items():
        assert_exactly(run(f"Reduce{op}", floats()), floats(identity))


def test_empty_axes_mean_all_of_them():
    assert run("ReduceSum", np.ones((2, 3), np.float32), ints()).tolist() == [[6]]


def test_small_integer_sums_wrap_in_their_own_dtype():
    x = ints(2**31 - 1, 1, dtype=np.int32)
    assert_exactly(run("ReduceSum", x), ints(-(2**31), dtype=np.int32))
    assert run("CumSum", x, np.int64(0)).dtype == np.int32
    assert_exactly(run("ReduceMean", x), ints(2**30, dtype=np.int32))


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_accumulates_in_float32(dtype):
    ones, total = np.ones((5120, 2), dtype), np.full(2, 5120, dtype)
    assert_exactly(run("ReduceSum", ones, ints(0), keepdims=0), total)
    assert_exactly(run("CumSum", ones, np.int64(0))[-1], total)
    assert_exactly(run("MatMul", ones[:, 0], ones), total)
    assert_exactly(run("Einsum", ones, equation="ij->j"), total)
    assert_exactly(run("ReduceMean", ones * dtype(64), ints(0))[0], np.full(2, 64, dtype))
    rows = np.zeros((5120, 1), np.int64)
    assert_exactly(run("ScatterND", ones[:1] * dtype(0), rows, ones, reduction="add")[0], total)


def test_a_float16_result_that_does_not_fit_overflows():
    assert_exactly(run("ReduceSum", np.full(2, 60000, np.float16)), np.full(1, INF, np.float16))


@pytest.mark.parametrize("dtype", [*HALVES, np.float32, np.float64])
@pytest.mark.parametrize("op", ACTIVATIONS.split())
def test_activations_keep_dtype_and_nan_and_do_not_overflow(op, dtype):
    result = run(op, np.array([-30000, -1000, 0, 1000, 30000], dtype))
    assert result.dtype == dtype
    assert np.isfinite(result.astype(np.float64)).all()
    assert np.isnan(run(op, np.array([NAN], dtype)).astype(np.float64)).all()


@pytest.mark.parametrize("dtype", [*HALVES, np.float32])
@pytest.mark.parametrize("op", ["ReduceMax", "ReduceMin", "ReduceLogSumExp"])
def test_reductions_keep_nan(op, dtype):
    assert_exactly(run(op, np.array([1, NAN, 2], dtype)), np.array([NAN], dtype))


def test_log_sum_exp_of_extreme_rows():
    x = np.array([[-INF, -INF], [-INF, 3], [1000, 1000], [INF, 0]], np.float32)
    expected = floats(-INF, 3, 1000 + math.log(2), INF)
    assert_same(run("ReduceLogSumExp", x, ints(1), keepdims=0), expected, 1e-7, 0)


@pytest.mark.parametrize("value", [np.array(2, np.float32), np.array("a", object)])
def test_scalars_stay_arrays(value):
    assert_exactly(run("Gather", value[None], np.int64(0)), value)
    assert_exactly(run("GatherND", value[None], ints(0)), value)
    assert_exactly(run("Where", np.True_, value, value), value)
    assert_exactly(run("Transpose", value), value)


@pytest.mark.parametrize(
    ("name", "largest", "unsaturated"),
    [("e4m3fn", 448, NAN), ("e4m3fnuz", 240, NAN), ("e5m2", 57344, INF), ("e5m2fnuz", 57344, NAN)],
)
def test_casts_to_float8_saturate(name, largest, unsaturated):
    x, to = floats(1e6, -INF, NAN), dtypes.ONNX_CODE[dtypes.BY_NAME[f"float8_{name}"]]
    assert_exactly(run("Cast", x, to=to).astype(np.float32), floats(largest, -largest, NAN))
    assert_exactly(run("Cast", x[:1], to=to, saturate=0).astype(np.float32), floats(unsaturated))


@pytest.mark.parametrize(
    ("mode", "expected"), [("up", (2, 2, 4)), ("down", (1, 1, 4)), ("nearest", (1, 2, 4))]
)
def test_casts_to_e8m0_round_as_asked(mode, expected):
    x = floats(1.25, 1.5, 4, 0, INF)
    for saturate, ends in [(1, (2.0**-127, 2.0**127)), (0, (NAN, NAN))]:
        result = run("Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
        assert_exactly(result.astype(np.float32), floats(*expected, *ends))


@pytest.mark.parametrize("source", dtypes.BY_NAME)
def test_one_survives_a_cast_between_any_two_dtypes(source):
    one = run("Cast", floats(1), to=dtypes.ONNX_CODE[dtypes.BY_NAME[source]])
    for code, dtype in dtypes.BY_ONNX_CODE.items():
        result = run("Cast", one, to=code)
        assert result.dtype == dtype
        assert run("Cast", result, to=TensorProto.FLOAT).tolist() == [1], dtype


def test_narrowing_an_integer_drops_its_high_bits():
    assert run("Cast", ints(200, 9), to=TensorProto.INT8).tolist() == [-56, 9]
    assert run("Cast", ints(200, 9), to=TensorProto.INT4).tolist() == [-8, -7]


def test_floats_truncate_to_integers_but_round_to_sub_byte_ones():
    assert run("Cast", floats(1.7, -1.7), to=TensorProto.INT8).tolist() == [1, -1]
    assert run("Cast", floats(1.7, -1.7), to=TensorProto.INT4).tolist() == [2, -2]


def test_strings_become_numbers():
    texts = np.array(["1e-5", "+inf", "-INF", "NaN"], object)
    assert_exactly(run("Cast", texts, to=TensorProto.FLOAT), floats(1e-5, INF, -INF, NAN))
    texts = np.array([str(2**63 - 1), "100.5"], object)
    assert_exactly(run("Cast", texts, to=TensorProto.INT64), ints(2**63 - 1, 100))


def test_an_empty_cache_may_have_any_shape():
    cache, x = np.ones((1, 0, 4), np.float32), np.ones((2, 3, 4), np.float32)
    assert_exactly(run("Concat", cache, x, axis=1), x)
    assert run("Reshape", cache, ints(0, -1, 2), allowzero=1).shape == (0, 2, 2)


def test_old_broadcasting_lines_up_at_an_axis():
    result = run("Add", np.zeros((2, 3), np.float32), floats(1, 2), opset=6, broadcast=1, axis=0)
    assert result.tolist() == [[1, 1, 1], [2, 2, 2]]


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_reads_like_its_formula(opset):
    steps = ["reduce_max", "subtract", "exp", "reduce_sum", "divide"]
    x = np.ones((2, 3, 4), np.float32)
    assert instructions("Softmax", opset, x, axis=2)[0] == steps
    halves = instructions("Softmax", opset, x.astype(np.float16), axis=2)[0]
    assert halves == ["convert", *steps, "convert"]


def test_bounds_and_fill_values_stay_operands():
    x, number = floats(1, 2), np.array(1, np.float32)
    assert instructions("Clip", 13, x, number, number) == (["clamp"], [])
    assert [read.source for read in instructions("Pad", 13, x, ints(1, 1), number)[1]] == ["$in1"]
