"""The shapes and dtypes of a graph file's ops, other than those of control flow."""

from collections.abc import Sequence

import numpy as np

from .... import dtypes
from ....errors import OpError
from ....primitives.checks import checked_axes
from ....shapes import rules
from ....shapes.facts import Fact
from ....shapes.requirements import require_at_most
from ....shapes.walk import RuleTable
from ....shapes.windows import Window, convolution
from ....sizes.arithmetic import Shape, ceil_divide
from ....tracing.tensor import Tensor
from ..promotion import result_dtype

NATIVE_RULES = RuleTable()
rule = NATIVE_RULES.add

_TO_FLOAT = {"exp", "log", "sqrt", "sin", "cos", "tanh", "sigmoid", "div"}
_COMPARING = {"eq", "ne", "lt", "le", "gt", "ge"}
_PROMOTING = {"add", "sub", "mul", "div", "pow", "maximum", "minimum"}
_PROMOTING |= {"concat", "merge", "mse_loss"}


def dtype_of(op: str, operands: Sequence[Fact]) -> dtypes.DType | None:
    if op in _COMPARING:
        return dtypes.BOOL
    dtype = _promoted(operands) if op in _PROMOTING else operands[0].dtype
    if dtype is None:
        return None
    if dtype not in dtypes.INEXACT:
        return dtypes.FLOAT32 if op in _TO_FLOAT else dtypes.INT64 if op == "sum" else dtype
    return np.finfo(dtype).dtype if op == "abs" and dtype in dtypes.COMPLEX else dtype


def _promoted(operands: Sequence[Fact]) -> dtypes.DType | None:
    """The result's dtype. It depends on which operands are scalars, so None if that is unknown."""
    if any(fact.dtype is None or fact.shape is None for fact in operands):
        return None
    return result_dtype(*[Tensor(np.empty((0,) * fact.rank, fact.dtype)) for fact in operands])


def _shape(optional: Fact | None) -> Shape | None:
    return optional and optional.shape


def _axes(dims: Sequence[int], x: Fact) -> Sequence[int]:
    """Checks axes against the rank of x. A scalar accepts axis 0 or -1, and has no axes to give."""
    return checked_axes(dims, max(x.rank, 1))[: x.rank]


@rule("neg abs exp log sqrt sin cos tanh sigmoid relu gelu silu dropout")
@rule("add sub mul div pow maximum minimum eq ne lt le gt ge")
def _elementwise(*operands: Fact) -> Shape:
    return rules.broadcast(*[operand.dims for operand in operands])


@rule("softmax log_softmax")
def _softmax(x: Fact, *, dim: int) -> Shape:
    _axes([dim], x)
    return x.dims


@rule("sum mean max min")
def _reduce(x: Fact, *, dims: Sequence[int] | None, keepdim: bool) -> Shape:
    return rules.reduce(x.dims, _axes(dims or (), x), keepdim)


rule("matmul")(lambda a, b: rules.matmul(a.dims, b.dims))
rule("reshape")(lambda x, shape: rules.reshape(x.shape, shape))
rule("unsqueeze")(lambda x, dims: rules.unsqueeze(x.dims, dims))
rule("concat")(lambda *parts, axis: rules.concat([part.shape for part in parts], axis))


@rule("batch_matmul")
def _batch_matmul(a: Fact, b: Fact) -> Shape:
    if max(a.rank, b.rank) < 3:
        raise OpError("neither operand is a batch of matrices")
    return rules.matmul(a.dims, b.dims)


@rule("linear")
def _linear(x: Fact, weight: Fact, bias: Fact | None = None) -> Shape:
    rules.require_rank(weight.dims, "the weight", 1, 2)
    product = rules.matmul(x.dims, weight.dims[::-1])
    if bias is not None and bias.shape is not None and weight.rank == 2:
        rules.require_expandable(bias.shape, product, "the bias")
    return product


@rule("transpose")
def _transpose(x: Fact, *, dims: Sequence[int] | None) -> Shape:
    if dims is None or len(dims) != 2:
        return rules.transpose(x.dims, dims)
    first, second = (rules.size_at(x.dims, axis) for axis in dims)
    return rules.with_size(rules.with_size(x.dims, dims[0], second), dims[1], first)


@rule("squeeze")
def _squeeze(x: Fact, *, dims: Sequence[int] | None) -> Shape:
    return rules.drop_ones(x.dims, range(x.rank) if dims is None else _axes(dims, x))


@rule("slice")
def _slice(x: Fact, *, ranges: Sequence[tuple[int | None, int | None, int]]) -> Shape:
    if len(ranges) > x.rank:
        raise OpError(f"there are {len(ranges)} ranges, but only {x.rank} axes")
    cut = [rules.slice_length(size, *bounds) for size, bounds in zip(x.dims, ranges)]
    return (*cut, *x.dims[len(cut) :])


@rule("split")
def _split(
    x: Fact, *, sections: Sequence[int] | int | None, size: int | None, dim: int, output_count: int
) -> list[Shape]:
    length, count = rules.size_at(x.dims, dim), output_count
    if isinstance(sections, Sequence):
        return rules.split(x.dims, dim, sections, count)
    if size is None:
        lengths = [ceil_divide(length - piece, count) for piece in range(count)]
        return [rules.with_size(x.dims, dim, length) for length in lengths]

    def why() -> str:
        return f"axis {dim} of size {length} does not make {count} pieces of {size}"

    require_at_most(length, size * count, why)
    if count > 1:
        require_at_most(size * (count - 1) + 1, length, why)
    return rules.split(x.dims, dim, [*[size] * (count - 1), length - size * (count - 1)], count)


@rule("gather")
def _gather(x: Fact, index: Fact, *, dim: int) -> Shape:
    return rules.gather_elements(x.shape, index.dims, dim)


@rule("scatter")
def _scatter(x: Fact, index: Fact, src: Fact, *, dim: int) -> Shape:
    if index.shape is not None:
        rules.gather_elements(x.shape, index.shape, dim)
        if src.shape:
            rules.require_within(index.shape, src.shape, "the source")
    return x.dims


@rule("merge")
def _merge(*values: Fact, mode: str, axis: int) -> Shape:
    """The shape of a `merge` in any mode but `phi`, which the walker handles as control flow."""
    if mode == "select":
        return _elementwise(*values)
    if mode == "concat":
        return rules.concat([value.shape for value in values], axis)
    return rules.concat([rules.unsqueeze(value.dims, [axis]) for value in values], axis)


def _images(x: Fact) -> Shape:
    rules.require_rank(x.dims, "the input", 3, 4)
    return (1, *x.dims)[-4:]


@rule("conv2d")
def _conv2d(
    x: Fact,
    weight: Fact,
    bias: Fact | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Shape:
    if isinstance(padding, str):
        window = Window(stride, dilation, auto_pad="SAME_UPPER")
    else:
        window = Window(stride, dilation, (*padding, *padding))
    return convolution(_images(x), weight.dims, _shape(bias), groups, window)[-x.rank :]


@rule("max_pool2d avg_pool2d")
def _pool2d(
    x: Fact,
    *,
    kernel_size: tuple[int, ...],
    stride: Sequence[int] | None,
    padding: Sequence[int],
    ceil_mode: bool,
) -> Shape:
    pads = (*padding, *padding)
    window = Window(stride or kernel_size, pads=pads, ceil_mode=ceil_mode)
    return window.slide(_images(x), kernel_size)[-x.rank :]


@rule("batch_norm batch_norm2d")
def _batch_norm(x: Fact, *parameters: Fact | None, op: str) -> Shape:
    if op == "batch_norm2d":
        rules.require_rank(x.dims, "the input", 4)
    rules.require_per_channel(x.dims, *map(_shape, parameters))
    return x.dims


@rule("layer_norm")
def _layer_norm(x: Fact, *parameters: Fact | None, normalized_shape: Shape | None) -> Shape:
    for shape in filter(None, (normalized_shape, *map(_shape, parameters))):
        rules.require_shape(x.dims[-len(shape) :], shape, "the input's last axes")
    return x.dims


@rule("cross_entropy")
def _cross_entropy(
    logits: Fact, target: Fact, weight: Fact | None = None, *, reduction: str
) -> Shape:
    axis = 1 if logits.rank > 1 else 0
    losses = rules.reduce(logits.dims, [axis], keep=False)
    if weight is not None and weight.shape is not None:
        rules.require_shape(weight.shape, (logits.dims[axis],), "the weight")
    if target.dtype is not None and target.shape is not None:
        wanted = losses if target.dtype in dtypes.INTEGERS else logits.dims
        rules.require_shape(target.shape, wanted, "the target")
    return losses if reduction == "none" else ()


@rule("mse_loss")
def _mse_loss(x: Fact, target: Fact, *, reduction: str) -> Shape:
    losses = _elementwise(x, target)
    return losses if reduction == "none" else ()


@rule("bce_loss")
def _bce_loss(x: Fact, target: Fact, *, reduction: str) -> Shape:
    losses = rules.require_shape(target.dims, x.dims, "the target")
    return losses if reduction == "none" else ()
