"""Layers and losses, with the operands and attributes of `torch.nn.functional`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ... import dtypes
from ...errors import OpError
from ...ir.definition import OpFunction
from ...ops import convolution, normalization, pooling, random
from ...ops.activations import log_softmax
from ...ops.channels import require_rank
from ...ops.constants import full
from ...ops.indexing import from_zero
from ...ops.shape import along_axis, unsqueeze
from ...primitives.checks import require_same_dtype
from ...primitives.elementwise import log, log1p, maximum, select
from ...primitives.indexing import take, take_along_axis
from ...primitives.reductions import reduce_sum
from ...tracing.tensor import Tensor, literal
from ...values import format_shape
from .promotion import promoted, require_float


def _on_images(function: OpFunction, x: Tensor, *others: Tensor | None, **attrs: Any) -> Tensor:
    if x.ndim == 4:
        return function(x, *others, **attrs)
    if x.ndim != 3:
        raise OpError(f"the input must be [N, C, H, W] or [C, H, W], not {format_shape(x.shape)}")
    y = function(unsqueeze(x, axes=(0,)), *others, **attrs)
    return y.reshape(y.shape[1:])


def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    edges = {"auto_pad": "SAME_UPPER"} if padding == "same" else {"pads": (*padding, *padding)}
    return _on_images(
        convolution.conv, x, weight, bias, strides=stride, dilations=dilation, group=groups, **edges
    )


def _pool2d(function: OpFunction) -> OpFunction:
    def run(
        x: Tensor,
        *,
        kernel_size: Sequence[int],
        stride: Sequence[int] | None,
        padding: Sequence[int],
        ceil_mode: bool,
    ) -> Tensor:
        stride = stride or kernel_size
        for size, kernel, step, pad in zip(x.shape[-2:], kernel_size, stride, padding):
            if 2 * pad > kernel:
                raise OpError(f"the padding {pad} is more than half of the window of {kernel}")
            if kernel > size + 2 * pad + (step - 1) * ceil_mode:
                raise OpError(f"a window of {kernel} does not fit in {size + 2 * pad}")
        window = {"kernel_shape": kernel_size, "strides": stride}
        return _on_images(function, x, pads=(*padding, *padding), ceil_mode=ceil_mode, **window)

    return run


def _batch_norm(
    x: Tensor,
    mean: Tensor | None = None,
    var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float,
) -> Tensor:
    require_rank("the input", require_float(x), 2)
    if (mean is None) != (var is None):
        raise OpError("the mean and the variance go together: give both or neither")
    operands = [
        full(x.shape[1:2], neutral, x.dtype) if given is None else given
        for given, neutral in ((weight, 1), (bias, 0), (mean, 0), (var, 1))
    ]
    y, *_ = normalization.batch_normalization(x, *operands, epsilon=eps, training_mode=mean is None)
    return y


def _batch_norm2d(x: Tensor, *others: Tensor | None, eps: float) -> Tensor:
    if x.ndim != 4:
        raise OpError(f"the input must be [N, C, H, W], not {format_shape(x.shape)}")
    return _batch_norm(x, *others, eps=eps)


def _layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    eps: float,
    normalized_shape: tuple[int, ...] | None,
) -> Tensor:
    require_rank("the input", require_float(x), 1)
    given = {"normalized_shape": normalized_shape} if normalized_shape else {}
    given |= {role: t.shape for role, t in (("weight", weight), ("bias", bias)) if t is not None}
    last = x.shape[-len(next(iter(given.values()), ())) or -1 :]
    for role, sizes in given.items():
        if sizes != last:
            raise OpError(
                f"{role} is {format_shape(sizes)}, but the input {format_shape(x.shape)} "
                f"is normalised over {format_shape(last)}"
            )
    scale = literal(1, x.dtype) if weight is None else weight
    return normalization.layer_normalization(x, scale, bias, axis=-len(last), epsilon=eps)[0]


def _dropout(x: Tensor, *, p: float, training: bool) -> Tensor:
    if not training or p == 0:
        return x
    return random.dropout(x, literal(p, dtypes.FLOAT64), literal(True, dtypes.BOOL))[0]


def _total(x: Tensor) -> Tensor:
    return reduce_sum(x, axes=tuple(range(x.ndim)))


def _reduced(losses: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    if reduction == "none":
        return losses
    if reduction == "sum":
        return _total(losses)
    return _total(losses) / (losses.size if weights is None else _total(weights))


def _cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str,
    ignore_index: int,
) -> Tensor:
    require_rank("the logits", require_float(logits), 1)
    axis = min(logits.ndim - 1, 1)
    classes = logits.shape[axis]
    if weight is not None and weight.shape != (classes,):
        raise OpError(
            f"the weight is {format_shape(weight.shape)}, but there are {classes} classes"
        )
    are_indices = target.dtype in dtypes.INTEGERS
    wanted = logits.shape[:axis] + logits.shape[axis + are_indices :]
    if target.shape != wanted:
        raise OpError(
            f"the logits {format_shape(logits.shape)} need {format_shape(wanted)} "
            f"{'class indices' if are_indices else 'probabilities'}, "
            f"but the target is {format_shape(target.shape)}"
        )
    surprise = -log_softmax(logits.widened(), axis=axis)
    weight = None if weight is None else weight.astype(surprise.dtype)
    if are_indices:
        losses, weights = _class_losses(surprise, target, weight, axis, ignore_index)
        return _reduced(losses, reduction, weights).astype(logits.dtype)
    if weight is not None:
        surprise = surprise * along_axis(weight, axis, logits.ndim)
    losses = reduce_sum(surprise * require_float(target).astype(surprise.dtype), axes=(axis,))
    return _reduced(losses, reduction).astype(logits.dtype)


def _class_losses(
    surprise: Tensor, target: Tensor, weight: Tensor | None, axis: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """The loss of each target, and its share in the mean."""
    target = target.astype(dtypes.INT64)
    counted = target.differs(ignore_index)
    classes = select(counted, target, 0)
    with from_zero(unsqueeze(classes, axes=(axis,)), surprise) as index:
        losses = take_along_axis(surprise, index, axis=axis).reshape(target.shape)
    if weight is None:
        return select(counted, losses, 0), counted.astype(losses.dtype)
    weights = select(counted, take(weight, classes, axis=0), 0)
    return select(counted, losses * weights, 0), weights


def _mse_loss(x: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    x, target = promoted(x, target)
    error = require_float(x).widened() - target.widened()
    return _reduced(error * error, reduction).astype(x.dtype)


def _bce_loss(x: Tensor, target: Tensor, *, reduction: str) -> Tensor:
    require_same_dtype(require_float(x), target)
    if x.shape != target.shape:
        raise OpError(
            f"the input is {format_shape(x.shape)}, but the target {format_shape(target.shape)}"
        )
    chance, truth = x.widened(), target.widened()
    losses = (truth - 1) * maximum(log1p(-chance), -100) - truth * maximum(log(chance), -100)
    return _reduced(losses, reduction).astype(x.dtype)


FUNCTIONS: dict[str, OpFunction] = {
    "conv2d": _conv2d,
    "max_pool2d": _pool2d(pooling.max_pool),
    "avg_pool2d": _pool2d(partial(pooling.average_pool, count_include_pad=1)),
    "batch_norm": _batch_norm,
    "batch_norm2d": _batch_norm2d,
    "layer_norm": _layer_norm,
    "dropout": _dropout,
    "cross_entropy": _cross_entropy,
    "mse_loss": _mse_loss,
    "bce_loss": _bce_loss,
}
