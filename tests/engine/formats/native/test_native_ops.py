"""Every op of a graph file, against a formula or NumPy."""

import math
from itertools import product

import numpy as np
import pytest

from graphdbg.engine.execution.failures import NodeError
from graphdbg.engine.formats.native import NATIVE_OPS, traits_of
from graphdbg.engine.formats.onnx import model_from_proto
from support.graph_files import body, graph, load, node, run
from support.models import parse

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


X, Y, ROW, CUBE = floats(2, 3), floats(2, 3), floats(3), floats(2, 3, 4)
IMAGES, FILTERS, WEIGHT, PAIR = floats(2, 4, 5, 6), floats(2, 2, 3, 2), floats(2, 3), floats(2)
POSITIVE, CHANCES = np.abs(X), 1 / (1 + np.exp(-X))
MEAN, VARIANCE, GAIN, SHIFT = floats(4), np.abs(floats(4)), floats(4), floats(4)
COUNTS, INDEX = np.int32([[1, 2, 7], [4, 2, 6]]), np.array([[2, 0], [1, 2]])
LOG_P = X - np.log(np.exp(X).sum(1, keepdims=True))


def apply(op, *operands, outputs=1, seed=0, **fields):
    inputs = {f"i{at}": value for at, value in enumerate(operands) if value is not None}
    names = " ".join("-" if value is None else f"i{at}" for at, value in enumerate(operands))
    results = " ".join(f"o{at}" for at in range(outputs))
    document = graph(node(op, names, results, **fields), inputs=" ".join(inputs), outputs=results)
    return list(run(document, seed, **inputs).values())


def windows(x, kernel, stride, counts, fold, dilation=(1, 1)):
    """`fold` of each window of the last two axes. A window may be cut short by the edge."""

    def window(*at):
        spans = zip(at, stride, kernel, dilation)
        return x[(..., *[slice(i * s, i * s + k * d, d) for i, s, k, d in spans])]

    rows = [[fold(window(i, j)) for j in range(counts[1])] for i in range(counts[0])]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def padded(x, rows, columns, value=0):
    return np.pad(x, [(0, 0), (0, 0), rows, columns], constant_values=value)


def convolved(x, stride, counts, dilation=(1, 1)):
    """With FILTERS, in two groups."""

    def fold(window):
        return np.einsum("ngchw,gchw->ng", window.reshape(len(x), 2, 2, 3, 2), FILTERS)

    return windows(x, (3, 2), stride, counts, fold, dilation)


def peak(window):
    return window.max((-2, -1))


def average(window):
    return window.mean((-2, -1))


def standardised(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def channels(values):
    return values[:, None, None]


NORMALISED = (IMAGES - channels(MEAN)) / np.sqrt(channels(VARIANCE) + np.float32(0.1))
ERF = np.vectorize(math.erf, otypes=[np.float32])

# Op, operands, attributes, and the output or a list of them.
CASES = [
    ("input", [X], {}, X),
    ("parameter", [], {"data": [1, 2], "dtype": "uint8"}, np.uint8([1, 2])),
    ("constant", [], {"value": [[1.5], [2]]}, np.float32([[1.5], [2]])),
    ("nop", [X, ROW], {}, [X, ROW]),
    ("neg", [X], {}, -X),
    ("abs", [np.complex64([3 + 4j])], {}, np.float32([5])),
    ("exp", [X], {}, np.exp(X)),
    ("log", [POSITIVE], {}, np.log(POSITIVE)),
    ("sqrt", [np.array([4, 9])], {}, np.float32([2, 3])),
    ("sin", [X], {}, np.sin(X)),
    ("cos", [X], {}, np.cos(X)),
    ("tanh", [X], {}, np.tanh(X)),
    ("sigmoid", [X], {}, CHANCES),
    ("sigmoid", [X + Y * 1j], {}, 1 / (1 + np.exp(-X - Y * 1j))),
    ("relu", [np.float32([-1, 2, np.nan])], {}, np.float32([0, 2, np.nan])),
    ("gelu", [X], {}, X * (1 + ERF(X / math.sqrt(2))) / 2),
    ("silu", [X], {}, X * CHANCES),
    ("softmax", [X], {}, np.exp(LOG_P)),
    ("softmax", [X], {"dim": 0}, np.exp(X) / np.exp(X).sum(0)),
    ("log_softmax", [X], {"dim": 1}, LOG_P),
    ("add", [X, ROW], {}, X + ROW),
    ("sub", [COUNTS, X], {}, COUNTS.astype(np.float32) - X),
    ("mul", [X, Y], {}, X * Y),
    ("mul", [np.float16([0.25]), np.float32(1e5)], {}, np.float16([25000])),
    ("div", [np.array([7, -1]), np.array([2, 0])], {}, np.float32([3.5, -np.inf])),
    ("div", [np.float32(1), np.float32(1e-9)], {}, np.float32(1e9)),
    ("pow", [np.array([4, 9]), np.float32(0.5)], {}, np.float32([2, 3])),
    ("maximum", [X, Y], {}, np.where(X > Y, X, Y)),
    ("minimum", [X, Y], {}, np.where(X < Y, X, Y)),
    *[
        (op, [np.array([1, 2, 3]), np.float32(2)], {}, np.array(truth, bool))
        for op, truth in {
            "eq": [0, 1, 0],
            "ne": [1, 0, 1],
            "lt": [1, 0, 0],
            "le": [1, 1, 0],
            "gt": [0, 0, 1],
            "ge": [0, 1, 1],
        }.items()
    ],
    ("sum", [CUBE], {"dims": [-1, 0], "keepdim": True}, CUBE.sum((0, 2), keepdims=True)),
    ("sum", [np.uint8([200, 200])], {}, np.int64(400)),
    ("mean", [CUBE], {"dims": 1}, CUBE.mean(1)),
    ("max", [CUBE], {"dims": []}, CUBE.max()),
    ("min", [CUBE], {"dims": [1]}, CUBE.min(1)),
    ("matmul", [X, CUBE], {}, X @ CUBE),
    ("matmul", [ROW, ROW], {}, ROW @ ROW),
    ("batch_matmul", [CUBE, CUBE.mT], {}, CUBE @ CUBE.mT),
    ("linear", [CUBE.mT, WEIGHT, PAIR], {}, CUBE.mT @ WEIGHT.T + PAIR),
    ("linear", [X, ROW], {}, X @ ROW),
    ("reshape", [CUBE], {"shape": [4, -1]}, CUBE.reshape(4, 6)),
    ("reshape", [floats(3, 0)], {"shape": [0, 5]}, floats(0, 5)),
    ("transpose", [X], {"dims": [0, 1]}, X.T),
    ("transpose", [X], {"dims": [1, 0]}, X.T),
    ("transpose", [CUBE], {"dims": [-1, 1]}, CUBE.mT),
    ("transpose", [CUBE], {"dims": [2, 0, 1]}, CUBE.transpose(2, 0, 1)),
    ("transpose", [CUBE], {}, CUBE.T),
    ("squeeze", [X[None, :, None]], {"dims": [0, 1]}, X[:, None]),
    ("squeeze", [X[None, :, None]], {}, X),
    ("unsqueeze", [X], {"dims": [0, -1]}, X[None, ..., None]),
    ("slice", [CUBE], {"ranges": [None, [1, None], {"end": 9, "step": 2}]}, CUBE[:, 1:, :9:2]),
    ("concat", [X, COUNTS], {"axis": -1}, np.hstack([X, COUNTS], dtype=np.float32)),
    ("split", [X], {"sections": [1, 2], "dim": 1}, [X[:, :1], X[:, 1:]]),
    ("split", [np.arange(7)], {"size": 3}, np.split(np.arange(7), [3, 6])),
    ("split", [np.arange(7)], {"sections": 3}, np.array_split(np.arange(7), 3)),
    ("gather", [COUNTS, INDEX], {"dim": 1}, np.int32([[7, 1], [2, 6]])),
    ("scatter", [COUNTS, INDEX, -COUNTS], {"dim": 1}, np.int32([[-2, 2, -1], [4, -4, -2]])),
    ("scatter", [COUNTS, INDEX, np.array(0)], {"dim": -1}, np.int32([[0, 2, 0], [4, 0, 0]])),
    (
        "conv2d",
        [IMAGES, FILTERS, PAIR],
        {"stride": [2, 1], "padding": 1, "dilation": [1, 2], "groups": 2},
        convolved(padded(IMAGES, (1, 1), (1, 1)), (2, 1), (3, 6), (1, 2)) + channels(PAIR),
    ),
    (
        "conv2d",
        [IMAGES[0], FILTERS],
        {"padding": "same", "groups": 2},
        convolved(padded(IMAGES, (1, 1), (0, 1)), (1, 1), (5, 6))[0],
    ),
    ("max_pool2d", [IMAGES], {"kernel_size": 2}, windows(IMAGES, (2, 2), (2, 2), (2, 3), peak)),
    (
        "max_pool2d",  # A fourth row would start in the padding.
        [IMAGES],
        {"kernel_size": 2, "padding": [1, 0], "ceil_mode": True},
        windows(padded(IMAGES, (1, 1), (0, 0), -np.inf), (2, 2), (2, 2), (3, 3), peak),
    ),
    (
        "avg_pool2d",  # Padding counts in the mean, but the overhang of the last column does not.
        [IMAGES],
        {"kernel_size": [3, 3], "stride": 2, "padding": 1, "ceil_mode": True},
        windows(padded(IMAGES, (1, 1), (1, 1)), (3, 3), (2, 2), (3, 4), average),
    ),
    ("batch_norm", [CUBE], {}, standardised(CUBE, (0, 2))),
    (
        "batch_norm",
        [IMAGES, MEAN, VARIANCE, None, SHIFT],
        {"eps": 0.1},
        NORMALISED + channels(SHIFT),
    ),
    ("batch_norm2d", [IMAGES, MEAN, VARIANCE, GAIN], {"eps": 0.1}, NORMALISED * channels(GAIN)),
    ("layer_norm", [CUBE], {"eps": 0.5}, standardised(CUBE, -1, 0.5)),
    ("layer_norm", [CUBE], {"normalized_shape": [3, 4]}, standardised(CUBE, (1, 2))),
    ("layer_norm", [CUBE, *CUBE], {}, standardised(CUBE, (1, 2)) * CUBE[0] + CUBE[1]),
    ("dropout", [X], {"p": 0.9, "training": False}, X),
    ("dropout", [X], {"p": 1}, 0 * X),
    ("cross_entropy", [X, np.array([2, 0])], {}, -(LOG_P[0, 2] + LOG_P[1, 0]) / 2),
    ("cross_entropy", [X, np.array([-100, 1])], {}, -LOG_P[1, 1]),
    (
        "cross_entropy",
        [X, np.array([2, 1])],
        {"ignore_index": 2, "reduction": "NONE"},
        np.float32([0, -LOG_P[1, 1]]),
    ),
    (
        "cross_entropy",
        [X, np.array([2, 0]), np.float32([1, 2, 3])],
        {},
        -(3 * LOG_P[0, 2] + LOG_P[1, 0]) / 4,
    ),
    ("cross_entropy", [X, CHANCES], {}, -(LOG_P * CHANCES).sum() / 2),
    ("mse_loss", [X, Y], {}, ((X - Y) ** 2).mean()),
    ("mse_loss", [X, Y], {"reduction": "sum"}, ((X - Y) ** 2).sum()),
    (
        "bce_loss",
        [np.float32([0, 1, 0.2]), np.float32([1, 1, 0])],
        {},
        np.float32((100 + 0 - math.log(0.8)) / 3),
    ),
    ("merge", [X > 0, X, ROW], {"mode": "select"}, np.where(X > 0, X, ROW)),
    ("merge", [X, Y], {"mode": "phi"}, X),
    ("merge", [X, Y], {"mode": "stack", "axis": -1}, np.stack([X, Y], -1)),
    ("merge", [X, Y], {"mode": "concat"}, np.vstack([X, Y])),
]

DOUBLE = node("add", "v v", "w")


def loop(op, *nodes, **fields):
    return node(op, "x", "y", body=body(*nodes, inputs="v", outputs="w"), **fields)


# What each gives for x = 3.
CONTROL_CASES = {
    "if": (
        node("if", "x", "y", then=body(node("neg", "x", "y")), **{"else": body(outputs="x")}),
        -3,
    ),
    "while": (
        loop(
            "while",
            DOUBLE,
            condition=body(
                node("mul", "x x", "nine"), node("lt", "v nine", "go"), inputs="v", outputs="go"
            ),
        ),
        12,
    ),
    "for": (loop("for", DOUBLE, attrs={"end": 4}), 48),
    "break": (loop("while", DOUBLE, node("break", "w")), 6),
    "continue": (loop("for", node("continue", "i"), DOUBLE, attrs={"end": 8}), 7),
    "return": (loop("for", DOUBLE, node("return", "w"), attrs={"end": 4}), 6),
    "block": (loop("block", DOUBLE), 6),
    "fused": (loop("fused", node("neg", "v", "u"), node("mul", "u v", "w")), -9),
}


def test_every_op_in_the_table_has_a_case():
    assert {op for op, *_ in CASES} | set(CONTROL_CASES) == set(NATIVE_OPS)


@pytest.mark.parametrize(("op", "operands", "attrs", "expected"), CASES, ids=[c[0] for c in CASES])
def test_op(op, operands, attrs, expected):
    expected = expected if isinstance(expected, list) else [expected]
    actual = apply(op, *operands, outputs=len(expected), attrs=attrs)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, np.asarray(wanted), rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("op", CONTROL_CASES)
def test_control_op(op):
    written, expected = CONTROL_CASES[op]
    assert run(graph(written), x=3)["y"] == expected


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        ("int64[]", "float16[]", "float16"),
        ("bool[]", "uint8[]", "uint8"),
        ("uint8[]", "int8[]", "int16"),
        ("float16[]", "bfloat16[]", "float32"),
        ("float64[]", "complex64[]", "complex128"),
        ("float16[]", "float64", "float16"),
        ("int8[]", "int64", "int8"),
        ("int8[]", "float64", "float64"),
        ("float32[]", "complex128", "complex64"),
        ("float32", "float64", "float64"),
    ],
)
def test_promotion_follows_pytorch_where_a_scalar_yields_to_a_tensor(a, b, result):
    operands = [np.ones((2,) if "[" in each else (), each.strip("[]")) for each in (a, b)]
    assert apply("add", *operands)[0].dtype == apply("add", *operands[::-1])[0].dtype == result


def test_slice_reads_ranges_as_python_does():
    limits, x = (None, -9, -2, 0, 3, 9), np.arange(5)
    ranges = list(product(limits, limits, (None, 2, -1, -3)))
    nodes = [
        node("slice", "x", str(at), attrs={"ranges": [each]}) for at, each in enumerate(ranges)
    ]
    actual = run(graph(*nodes, outputs=" ".join(map(str, range(len(ranges))))), x=x)
    assert [each.tolist() for each in actual.values()] == [x[slice(*r)].tolist() for r in ranges]


def test_dropout_scales_what_it_keeps_and_follows_the_seed():
    ones = np.ones(10_000, np.float32)
    first, again, other = (apply("dropout", ones, seed=s, attrs={"p": 0.75})[0] for s in (1, 1, 2))
    assert set(first.tolist()) == {0, 4}
    assert abs((first == 0).mean() - 0.75) < 0.02
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("op", "operands", "attrs", "message"),
    [
        ("add", [X, PAIR], {}, r"cannot broadcast \[2, 3\] with \[2\]"),
        ("add", [np.uint64([1]), np.int64([1])], {}, "no integer dtype holds both"),
        ("lt", [X * 1j, X], {}, "values that have an order"),
        ("mean", [COUNTS], {}, "needs floating-point values, not int32"),
        ("max", [floats(0)], {}, "axis 0 is empty"),
        ("batch_matmul", [X, X.T], {}, "use matmul"),
        ("linear", [X, WEIGHT.T], {}, r"\[2, 3\] and the weight \[3, 2\]"),
        ("transpose", [IMAGES], {"dims": [0, 1, 2]}, "two axes to swap, or all 4"),
        ("slice", [ROW], {"ranges": [[0], [0]]}, "2 ranges"),
        ("split", [ROW], {"size": 2}, "makes 2 pieces of 2, but the node has 1"),
        ("gather", [X, -INDEX], {"dim": 1}, r"index -2 at position \[0, 0\] is out of range"),
        ("max_pool2d", [X], {"kernel_size": 1}, r"not \[2, 3\]"),
        ("batch_norm", [IMAGES, MEAN], {}, "give both or neither"),
        ("batch_norm2d", [CUBE], {}, r"not \[2, 3, 4\]"),
        ("layer_norm", [CUBE, ROW], {}, r"weight is \[3\].* over \[4\]"),
        ("cross_entropy", [X, np.array([0, -1])], {}, "index -1 .* axis 1 has size 3"),
        ("cross_entropy", [X, PAIR], {}, r"need \[2, 3\] probabilities"),
        ("bce_loss", [CHANCES, ROW], {}, r"\[2, 3\], but the target \[3\]"),
    ],
)
def test_what_pytorch_refuses_fails_at_the_node(op, operands, attrs, message):
    with pytest.raises(NodeError, match=message):
        apply(op, *operands, attrs=attrs)


def test_traits_are_known_for_native_nodes_and_their_onnx_twins():
    native = load(graph(node("relu", "x", "h"), node("sum", "h", "y")))
    onnx = model_from_proto(
        parse("g (float[2] x) => (float[1] y) { h = Relu(x) y = ReduceSum(h) }")
    )
    for model in (native, onnx):
        assert [traits_of(each) for each in model.nodes] == [
            ("elementwise", "fusible", "differentiable"),
            ("reduction", "changes shape", "differentiable"),
        ]


@pytest.mark.parametrize("op", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize(
    ("attrs", "message"),
    [
        ({"kernel_size": 5}, "a window of 5 does not fit in 4"),
        ({"kernel_size": 3, "padding": 2}, "padding 2 is more than half"),
    ],
)
def test_pooling_refuses_what_pytorch_does(op, attrs, message):
    with pytest.raises(NodeError, match=message):
        run(graph(node(op, "x", "y", attrs=attrs)), x=floats(1, 1, 4, 4))
