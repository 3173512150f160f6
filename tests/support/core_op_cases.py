"""Generated nodes for the ops that compute: arithmetic, activations, casts and reductions."""

import numpy as np
from onnx import TensorProto, defs, helper

from graphdbg.engine import dtypes
from support.op_comparison import Call, Table

TABLE = Table()
NUMBERS = (np.float32, np.float64, np.int32, np.int64)


def broadcastable(draw, shape):
    """A shape that broadcasts to the given one."""
    return tuple(draw.choice(size, size, 1) for size in shape[draw.integer(0, len(shape)) :])


def shape_pair(draw):
    shape = draw.shape(0, min_size=draw.choice(0, 1, 1, 1))
    return broadcastable(draw, shape), broadcastable(draw, shape)


def numbers(draw, shape, dtype):
    """Small, and often equal to one another."""
    return draw.ints(shape, -4, 4).astype(dtype)


def with_specials(draw, x):
    specials = draw.rng.choice([np.nan, np.inf, -np.inf, 0.0], x.shape)
    return np.where(draw.rng.random(x.shape) < 0.3, specials, x).astype(x.dtype)


@TABLE.add("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf")
@TABLE.add("Exp", "Expm1", "Floor", "Log", "Log1p", "Neg", "Reciprocal", "Sign", "Sin", "Sinh")
@TABLE.add("Sqrt", "Tan", "Tanh", "Relu", "Sigmoid", "Softplus", "IsNaN")
def _(draw):
    return Call(with_specials(draw, draw.floats(draw.shape(0), scale=2)))


@TABLE.add("Round")
def _(draw):
    return Call(np.asarray(draw.ints(draw.shape(), -12, 12) / 4, np.float32))


@TABLE.add("IsInf")
def _(draw):
    x = with_specials(draw, draw.floats(draw.shape(2)))
    return Call(x, detect_negative=draw.flag(), detect_positive=draw.flag())


@TABLE.add("Add", "Sub", "Mul", "Div", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
def _(draw):
    dtype = draw.choice(*NUMBERS[: 4 if draw.opset >= 9 else 1])
    a, b = (numbers(draw, shape, dtype) for shape in shape_pair(draw))
    return Call(a, np.where(b == 0, dtype(3), b))


@TABLE.add("Equal")
def _(draw):
    dtype = draw.choice(bool, np.int64, *[np.float32][: draw.opset >= 11])
    return Call(*(numbers(draw, shape, dtype) for shape in shape_pair(draw)))


@TABLE.add("Mod", examples=30)
def _(draw):
    dtype = draw.choice(*NUMBERS, np.int8, np.uint8)
    a, b = (numbers(draw, shape, dtype) for shape in shape_pair(draw))
    must_truncate = np.dtype(dtype).kind == "f" and draw.opset < 28
    return Call(a, np.where(b == 0, dtype(3), b), fmod=1 if must_truncate else draw.flag())


@TABLE.add("Pow", examples=30)
def _(draw):
    base, exponent = (draw.choice(*NUMBERS[: 4 if draw.opset >= 12 else 1]) for _ in range(2))
    left, right = shape_pair(draw)
    return Call(numbers(draw, left, base), draw.ints(right, 0, 4).astype(exponent))


@TABLE.add("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot")
def _(draw):
    dtype = draw.choice(np.int8, np.uint8, np.int64) if "Bitwise" in draw.op else bool
    operands = [draw.ints(shape, -1, 2).astype(dtype) for shape in shape_pair(draw)]
    return Call(*operands[: 1 if "Not" in draw.op else 2])


@TABLE.add("BitShift")
def _(draw):
    dtype = draw.choice(np.uint8, np.uint64, *[np.int8, np.int32][: 2 * (draw.opset >= 28)])
    left, right = shape_pair(draw)
    x, places = draw.ints(left, -99, 99).astype(dtype), draw.ints(right, 0, 7, dtype)
    return Call(x, places, direction=draw.choice("LEFT", "RIGHT"))


@TABLE.add("Max", "Min", "Sum", "Mean")
def _(draw):
    shape = draw.shape()
    shapes = [broadcastable(draw, shape) if draw.opset >= 8 else shape for _ in range(3)]
    return Call(*map(draw.floats, shapes[: draw.integer(1, 3)]))


@TABLE.add("Clip")
def _(draw):
    x = with_specials(draw, draw.floats(draw.shape()))
    low, high = (draw.maybe(np.float32(draw.floats(()))) for _ in range(2))
    return (
        Call(x, low, high)
        if draw.opset >= 11
        else Call(x, min=draw.maybe(-0.5), max=draw.maybe(0.7))
    )


@TABLE.add("Where")
def _(draw):
    shape, dtype = draw.shape(), draw.choice(np.float32, np.int64)
    return Call(*(numbers(draw, broadcastable(draw, shape), kind) for kind in (bool, dtype, dtype)))


@TABLE.add("StringConcat")
def _(draw):
    return Call(*(draw.ints(shape, 0, 99).astype(str).astype(object) for shape in shape_pair(draw)))


@TABLE.add("LeakyRelu", "Elu", "Selu", "Celu", "ThresholdedRelu", "Shrink", "HardSigmoid")
@TABLE.add("HardSwish", "Softsign", "Mish", "Swish")
def _(draw):
    names = defs.get_schema(draw.op, draw.opset).attributes
    attrs = {name: draw.choice(None, 0.3, 1.7) for name in sorted(names)}
    return Call(draw.floats(draw.shape(0), scale=3), **attrs)


@TABLE.add("Gelu", "GeGLU")
def _(draw):
    shape = draw.shape()
    operands = [draw.floats(shape, scale=2) for _ in range(1 if draw.op == "Gelu" else 2)]
    return Call(*operands, approximate=draw.choice(None, "none", "tanh"))


@TABLE.add("SwiGLU", reference=[28])
def _(draw):
    shape = draw.shape()
    return Call(draw.floats(shape), draw.floats(shape), alpha=draw.maybe(1.7))


@TABLE.add("PRelu")
def _(draw):
    shape = draw.shape()
    return Call(draw.floats(shape), draw.floats(broadcastable(draw, shape)))


@TABLE.add("Softmax", "LogSoftmax", "Hardmax")
def _(draw):
    shape = draw.shape(2)
    return Call(numbers(draw, shape, np.float32), axis=draw.maybe(draw.axis(len(shape))))


@TABLE.add("Cast", "CastLike", examples=40)
def _(draw):
    kinds = (*NUMBERS, bool, np.float16, np.int8, np.uint8, np.int16, np.uint32, np.uint64)
    source, target = (
        draw.choice(*kinds),
        np.dtype(draw.choice(*kinds, *[object][: draw.opset >= 9])),
    )
    x = np.asarray(abs(draw.floats(draw.shape(0), scale=20))).astype(source)
    if draw.op == "Cast":
        return Call(x, to=dtypes.ONNX_CODE[target])
    return Call(x, np.full(1, "", object) if target == dtypes.STRING else np.zeros(1, target))


@TABLE.add("BitCast")
def _(draw):
    source, target = draw.choice((np.int32, "f4"), (np.float64, "i8"), (np.int8, "u1"))
    return Call(numbers(draw, draw.shape(0), source), to=dtypes.ONNX_CODE[np.dtype(target)])


@TABLE.add("Constant")
def _(draw):
    forms = {
        "value": helper.make_tensor("value", TensorProto.INT32, (2, 1), [draw.integer(0, 9), 4])
    }
    if draw.opset >= 12:
        forms |= {"value_int": 3, "value_ints": [1, 2], "value_float": 0.1, "value_floats": [0.5]}
        forms |= {"value_string": "é", "value_strings": ["a", "bc"]}
    name = draw.choice(*forms)
    return Call(**{name: forms[name]})


@TABLE.add("ConstantOfShape")
def _(draw):
    value = helper.make_tensor(
        "value", draw.choice(TensorProto.INT64, TensorProto.DOUBLE), [1], [7]
    )
    return Call(np.array(draw.shape(0, min_size=0), np.int64), value=draw.maybe(value))


@TABLE.add("Range", examples=30)
def _(draw):
    dtype = draw.choice(*NUMBERS)
    start, limit = draw.floats(2, scale=5).astype(dtype)
    return Call(start, limit, dtype(draw.choice(-2.5, -1, 1.25, 3)))


@TABLE.add("EyeLike")
def _(draw):
    x = draw.floats(draw.shape(2, 2))
    return Call(x, k=draw.maybe(draw.integer(-5, 5)), dtype=draw.maybe(TensorProto.INT64))


@TABLE.add("OneHot")
def _(draw):
    indices = draw.ints(draw.shape(), -6 if draw.opset >= 11 else 0, 6)
    depth, values = np.int64(draw.integer(1, 5)), draw.floats(2)
    return Call(indices, depth, values, axis=draw.maybe(draw.axis(indices.ndim + 1)))


@TABLE.add("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceSumSquare")
@TABLE.add("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp")
def _(draw):
    shape = draw.shape(max_rank=3, max_size=3)
    x = draw.floats(shape)
    if "Log" in draw.op:
        x = abs(x)
    elif draw.flag():
        x = draw.ints(shape, -2, 2, np.int32)
    axes = draw.maybe(draw.axes(x.ndim))
    if draw.opset < (13 if draw.op == "ReduceSum" else 18):
        return Call(x, axes=axes, keepdims=draw.flag())
    axes = draw.choice(axes and np.array(axes), axes and np.array(axes), np.zeros(0, np.int64))
    return Call(x, axes, keepdims=draw.flag(), noop_with_empty_axes=draw.flag())


@TABLE.add("ArgMax", "ArgMin")
def _(draw):
    x = draw.ints(draw.shape(), 0, 2).astype(np.float32)
    axis = draw.maybe(draw.axis(x.ndim))
    return Call(x, axis=axis, keepdims=draw.flag(), select_last_index=draw.flag(since=12))


@TABLE.add("CumSum", "CumProd")
def _(draw):
    x = numbers(draw, draw.shape(), draw.choice(*NUMBERS))
    return Call(x, np.int32(draw.axis(x.ndim)), exclusive=draw.flag(), reverse=draw.flag())


@TABLE.add("TopK")
def _(draw):
    x = numbers(draw, draw.shape(max_size=6), np.float32)
    axis = draw.axis(x.ndim)
    k = draw.integer(1, x.shape[axis])
    if draw.opset < 10:
        return Call(x, k=k, axis=axis, outputs=2)
    return Call(x, np.array([k]), axis=axis, largest=draw.flag(since=11), outputs=2)


@TABLE.add("Unique", examples=30)
def _(draw):
    x = draw.ints(draw.shape(max_rank=3), 0, draw.choice(1, 4))
    x = draw.choice(x, x.astype(np.float32), x.astype(str).astype(object))
    return Call(x, axis=draw.maybe(draw.axis(x.ndim)), sorted=draw.flag(), outputs=4)


@TABLE.add("MatMul", examples=30)
def _(draw):
    rows, inner, columns = draw.shape(3, 3)
    batch, dtype = draw.shape(0, 2), draw.choice(*NUMBERS[: 4 if draw.opset >= 9 else 2])
    a = draw.choice((inner,), *[(*broadcastable(draw, batch), rows, inner)] * 3)
    b = draw.choice((inner,), *[(*broadcastable(draw, batch), inner, columns)] * 3)
    return Call(numbers(draw, a, dtype), numbers(draw, b, dtype))


@TABLE.add("Gemm")
def _(draw):
    rows, inner, columns = draw.shape(3, 3)
    flips = {"transA": draw.flag(), "transB": draw.flag()}
    leading = draw.shape(0, 2) if draw.opset >= 29 else ()
    a = draw.floats(leading + ((inner, rows) if flips["transA"] else (rows, inner)))
    b = draw.floats((columns, inner) if flips["transB"] else (inner, columns))
    c = draw.floats(broadcastable(draw, (rows, columns)))
    c = draw.maybe(c) if draw.opset >= 11 else c
    return Call(a, b, c, alpha=draw.maybe(0.5), beta=draw.choice(None, 0.0, -2.0), **flips)


_EQUATIONS = """
    ij->ji ij-> ii->i ii iji->j ij,jk i,j->ij i,i bij,bjk->bik ij,ij->ij ij,kl->li ij,jk,kl->il
    bhqd,bhkd->bhqk ...ij,...jk->...ik i...,i...->... ...ii->...i ij,ij,ij->j Ai,iB->BA kj,ji
"""


@TABLE.add("Einsum", examples=80)
def _(draw):
    equation, batch = draw.choice(*_EQUATIONS.split()), draw.shape(0, 2)
    sizes = {label: (draw.integer(1, 4),) for label in sorted(set(equation))}
    operands = []
    for term in equation.partition("->")[0].replace("...", ".").split(","):
        sizes["."] = tuple(draw.choice(size, 1) for size in batch)
        operands.append(numbers(draw, sum((sizes[label] for label in term), ()), np.float32))
    return Call(*operands, equation=equation)
