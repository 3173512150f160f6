"""What each op of a graph file takes and gives. The loader, the schema and `help` read this."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...ir.graph import Node
from . import attributes as kinds
from .attributes import Attribute, choice
from .control_flow import BLOCKS


@dataclass(frozen=True, slots=True)
class Arity:
    least: int
    most: int | None  # None for any number.

    def __contains__(self, count: int) -> bool:
        return self.least <= count and (self.most is None or count <= self.most)

    def __str__(self) -> str:
        if self.most is None:
            return f"at least {self.least}" if self.least else "any number"
        return str(self.least) if self.least == self.most else f"{self.least} to {self.most}"


@dataclass(frozen=True, slots=True)
class NativeOp:
    """One op of graph files, as the loader, the schema and `help` see it.

    A loaded node has every one of `attributes`, converted, or else its default. The exceptions:
    `constant` keeps only `value`, as an array, and `input` and `parameter` keep none.
    """

    name: str
    summary: str
    operands: tuple[str, ...]  # `[bias]` is optional, `tensors...` repeats.
    inputs: Arity
    outputs: Arity
    traits: tuple[str, ...]  # In words, for `help` and `info node`.
    own_traits: Mapping[str, Any]  # The fields of `Traits` in which it differs from its ONNX twin.
    attributes: Mapping[str, Attribute]
    bodies: tuple[str, ...]
    onnx_twins: tuple[str, ...]


NATIVE_OPS: dict[str, NativeOp] = {}

_ONE, _SOME, _ANY = Arity(1, 1), Arity(1, None), Arity(0, None)
_ELEMENTWISE = ("elementwise", "fusible", "differentiable")
_COMPARISON = ("elementwise", "fusible")
_REDUCTION = ("reduction", "changes shape", "differentiable")
_RESHAPING = ("changes shape", "differentiable")
_NORMALISING = ("reduction", "differentiable")


def _add(
    names: str,
    operands: str,
    traits: tuple[str, ...],
    summary: str,
    outputs: Arity = _ONE,
    bodies: str = "",
    /,
    **keywords: Any,
) -> None:
    """Enters an op in the table.

    `names` is the op's own, then those of the ONNX ops that do the same job. A keyword is either
    an attribute of the op, or a field of `Traits` in which it differs from its ONNX twin.
    """
    attributes = {key: kind for key, kind in keywords.items() if isinstance(kind, Attribute)}
    own = {key: trait for key, trait in keywords.items() if key not in attributes}
    name, *twins = names.split()
    words = tuple(operands.split())
    least = sum(not word.startswith("[") for word in words)
    inputs = Arity(least, None if "..." in operands else len(words))
    rest = own, attributes, tuple(bodies.split()), tuple(twins)
    NATIVE_OPS[name] = NativeOp(name, summary, words, inputs, outputs, traits, *rest)


_TYPE = {"dtype": kinds.DTYPE(), "shape": kinds.SHAPE()}
PARAMETER_FIELDS = _TYPE | {
    "data": kinds.ANYTHING(),
    "file": kinds.NAME(),
    "key": kinds.NAME(),
    "init": choice("zeros", "ones", "normal", "uniform")(),
    "seed": kinds.INTEGER(),
    "scale": kinds.MAGNITUDE(),
    "trainable": kinds.FLAG(),
}

_add("input", "[x]", (), "An input of the graph", name=kinds.NAME(), **_TYPE, view="plain")
_add("parameter", "[x]", (), "A weight", name=kinds.NAME(), **PARAMETER_FIELDS, view="plain")
_add("constant Constant", "", (), "A fixed value", value=kinds.ANYTHING, **_TYPE)
_add("nop Identity", "[values...]", (), "Passes its inputs on", _ANY)

_add("neg Neg", "x", _ELEMENTWISE, "-x")
_add("abs Abs", "x", _ELEMENTWISE, "The magnitude")
_add("exp Exp", "x", _ELEMENTWISE, "e to the power x")
_add("log Log", "x", _ELEMENTWISE, "The natural logarithm")
_add("sqrt Sqrt", "x", _ELEMENTWISE, "The square root")
_add("sin Sin", "x", _ELEMENTWISE, "The sine")
_add("cos Cos", "x", _ELEMENTWISE, "The cosine")
_add("tanh Tanh", "x", _ELEMENTWISE, "The hyperbolic tangent")
_add("sigmoid Sigmoid", "x", _ELEMENTWISE, "1 / (1 + exp(-x))")
_add("relu Relu", "x", _ELEMENTWISE, "max(x, 0)")
_add("gelu Gelu", "x", _ELEMENTWISE, "x times the normal distribution function of x")
_add("silu Swish", "x", _ELEMENTWISE, "x * sigmoid(x)")
_add("softmax Softmax", "x", _NORMALISING, "exp(x) over its sum along dim", dim=kinds.INTEGER(-1))
_add("log_softmax LogSoftmax", "x", _NORMALISING, "log(softmax(x))", dim=kinds.INTEGER(-1))

_add("add Add", "a b", _ELEMENTWISE, "a + b")
_add("sub Sub", "a b", _ELEMENTWISE, "a - b")
_add("mul Mul", "a b", _ELEMENTWISE, "a * b")
_add("div Div", "a b", _ELEMENTWISE, "a / b; integers give a float")
_add("pow Pow", "a b", _ELEMENTWISE, "a to the power b")
_add("maximum Max", "a b", _ELEMENTWISE, "The larger of a and b")
_add("minimum Min", "a b", _ELEMENTWISE, "The smaller of a and b")

_add("eq Equal", "a b", _COMPARISON, "a == b")
_add("ne", "a b", _COMPARISON, "a != b", fusion="joins")
_add("lt Less", "a b", _COMPARISON, "a < b")
_add("le LessOrEqual", "a b", _COMPARISON, "a <= b")
_add("gt Greater", "a b", _COMPARISON, "a > b")
_add("ge GreaterOrEqual", "a b", _COMPARISON, "a >= b")

_OVER = {"dims": kinds.AXES(), "keepdim": kinds.FLAG(False)}
_add("sum ReduceSum", "x", _REDUCTION, "The sum over dims, or of everything", **_OVER)
_add("mean ReduceMean", "x", _REDUCTION, "The mean over dims, or of everything", **_OVER)
_add("max ReduceMax", "x", _REDUCTION, "The largest element over dims, or of all", **_OVER)
_add("min ReduceMin", "x", _REDUCTION, "The smallest element over dims, or of all", **_OVER)

_add("matmul MatMul", "a b", _RESHAPING, "a @ b")
_add("batch_matmul", "a b", _RESHAPING, "a @ b, for batches of matrices", fusion="starts")
_add("linear Gemm", "x weight [bias]", _RESHAPING, "x @ weight.T + bias")

_DIM = kinds.INTEGER(0)
_PICKING = {"dim": _DIM, "moves": "first"}
_add("reshape Reshape", "x", _RESHAPING, "The same elements in a new shape", shape=kinds.NEW_SHAPE)
_add("transpose Transpose", "x", _RESHAPING, "Swaps two axes, or reorders all", dims=kinds.AXES())
_add("squeeze Squeeze", "x", _RESHAPING, "Drops axes of size 1", dims=kinds.AXES())
_add("unsqueeze Unsqueeze", "x", _RESHAPING, "Inserts axes of size 1", dims=kinds.AXES)
_add("slice Slice", "x", _RESHAPING, "x[start:end:step, ...]", ranges=kinds.RANGES)
_add("concat Concat", "tensors...", _RESHAPING, "Joins tensors along an axis", axis=_DIM)
_add(
    "split Split",
    "x",
    _RESHAPING,
    "Cuts x into pieces along dim",
    _SOME,
    sections=kinds.SECTIONS(),
    size=kinds.COUNT(),
    dim=_DIM,
)
_add("gather GatherElements", "x index", _RESHAPING, "Picks elements along dim", **_PICKING)
_add("scatter ScatterElements", "x index src", ("differentiable",), "Writes src into x", dim=_DIM)

_add(
    "conv2d Conv",
    "x weight [bias]",
    _RESHAPING,
    "Cross-correlates images with filters",
    stride=kinds.PAIR(1),
    padding=kinds.CONV_PADDING(0),
    dilation=kinds.PAIR(1),
    groups=kinds.COUNT(1),
)
_WINDOW = {
    "kernel_size": kinds.PAIR,
    "stride": kinds.PAIR(),
    "padding": kinds.PADDING(0),
    "ceil_mode": kinds.FLAG(False),
}
_add("max_pool2d MaxPool", "x", _REDUCTION, "The largest element of each window", **_WINDOW)
_add("avg_pool2d AveragePool", "x", _REDUCTION, "The mean of each window", **_WINDOW)
_EPS, _STATISTICS = kinds.MAGNITUDE(1e-5), "x [mean] [var] [weight] [bias]"
_add("batch_norm BatchNormalization", _STATISTICS, _NORMALISING, "Normalises channels", eps=_EPS)
_IMAGES = "Normalises the channels of images"
_add("batch_norm2d", _STATISTICS, _NORMALISING, _IMAGES, eps=_EPS, fusion="joins")
_add(
    "layer_norm LayerNormalization",
    "x [weight] [bias]",
    _NORMALISING,
    "Normalises over the last axes",
    eps=_EPS,
    normalized_shape=kinds.SIZES(),
)
_add(
    "dropout Dropout",
    "x",
    ("elementwise", "differentiable"),
    "Zeroes each element with probability p, and scales the rest",
    p=kinds.PROBABILITY(0.5),
    training=kinds.FLAG(True),
    view=None,
)

_MEAN = choice("none", "mean", "sum")("mean")
_add(
    "cross_entropy SoftmaxCrossEntropyLoss",
    "logits target [weight]",
    _REDUCTION,
    "The negative log-likelihood of the target under softmax(logits)",
    reduction=_MEAN,
    ignore_index=kinds.INTEGER(-100),
)
_add("mse_loss", "x target", _REDUCTION, "The squared error", reduction=_MEAN)
_BINARY_ENTROPY = "The binary cross-entropy"
_add("bce_loss", "x target", _REDUCTION, _BINARY_ENTROPY, reduction=_MEAN, takes_probabilities=True)

_LIMIT, _WHEN = kinds.COUNT(10_000), kinds.NAME()
_add("if If", "condition", (), "Runs one of two bodies", _ANY, "then else")
_add(
    "while Loop",
    "[carried...]",
    (),
    "Repeats a body while a condition holds",
    _ANY,
    "condition body",
    max_iterations=_LIMIT,
)
_add(
    "for",
    "[carried...]",
    (),
    "Runs a body for each index in a range",
    _ANY,
    "body",
    start=kinds.BOUND(0),
    end=kinds.BOUND,
    step=kinds.BOUND(1),
    index=kinds.NAME("i"),
)
_add("break", "[carried...]", (), "Ends the loop", Arity(0, 0), condition=_WHEN)
_add("continue", "[carried...]", (), "Ends the iteration", Arity(0, 0), condition=_WHEN)
_add("return", "[results...]", (), "Ends the function or graph", Arity(0, 0), condition=_WHEN)
_add(
    "block",
    "[values...]",
    (),
    "Runs a body",
    _ANY,
    "body",
    kind=choice(*BLOCKS)("sequential"),
    condition=_WHEN,
    max_iterations=_LIMIT,
)
_add(
    "merge",
    "values...",
    _RESHAPING,
    "Makes one value of several",
    mode=choice("select", "phi", "stack", "concat"),
    axis=_DIM,
)
_add("fused", "[values...]", (), "A named run of ops", _ANY, "body")

_ONNX_TRAITS = {twin: op.traits for op in NATIVE_OPS.values() for twin in op.onnx_twins}


def traits_of(node: Node) -> tuple[str, ...]:
    """The traits of a native node, or of an ONNX node whose op has a native twin."""
    if node.definition is not None:
        return node.definition.traits.labels
    return () if node.domain else _ONNX_TRAITS.get(node.op, ())
