"""Ops that fold, normalise or order the elements along axes."""

from typing import Any

from .... import dtypes
from ....ops import activations, reductions
from ....ops.registry import ONNX_OPS
from ....primitives import reductions as fold
from ....primitives.checks import checked_axis
from ....primitives.elementwise import maximum
from ....tracing.tensor import Primitive, Tensor
from .registry import Coding, op


def _distinct(axes: Tensor, x: Tensor) -> tuple[int, ...]:
    return tuple(sorted({checked_axis(axis, x.ndim) for axis in axes.ints()})) if x.ndim else ()


def _reduction(name: str, like: str, function: reductions.Reduction, **keywords: Any) -> None:
    @op(name, like=like, **keywords)
    def reduce(x: Tensor, axes: Tensor, *, keep_dims: bool = False) -> Tensor:
        return function(x, _distinct(axes, x), keep_dims)


def _linear_reduction(name: str, like: str, function: reductions.Reduction) -> None:
    """Codes are summed before they are scaled, so that what cancels gives exactly zero."""

    @op(name, like=like)
    def reduce(x: Tensor, axes: Tensor, *, coding: Coding, keep_dims: bool = False) -> Tensor:
        if (how := coding.inputs[0]) is None:
            return function(x, _distinct(axes, x), keep_dims)
        steps = x.astype(dtypes.FLOAT32) - int(how.zero_point)
        return function(steps, _distinct(axes, x), keep_dims) * Tensor(how.scale)


_linear_reduction("SUM", "ReduceSum", reductions.reduce_sum)
_linear_reduction("MEAN", "ReduceMean", reductions.reduce_mean)
_reduction("REDUCE_PROD", "ReduceProd", reductions.reduce_prod)
_reduction("REDUCE_MAX", "ReduceMax", reductions.reduce_max, on_codes=True)
_reduction("REDUCE_MIN", "ReduceMin", reductions.reduce_min, on_codes=True)
_reduction("REDUCE_ANY", "ReduceMax", reductions.reduce_max)
_reduction("REDUCE_ALL", "ReduceMin", reductions.reduce_min)


def _position(name: str, primitive: Primitive) -> None:
    op(name, on_codes=True)(lambda x, axis: primitive(x, axis=checked_axis(axis.item(), x.ndim)))


_position("ARG_MAX", fold.argmax)
_position("ARG_MIN", fold.argmin)
op("CUMSUM", like="CumSum")(ONNX_OPS["CumSum"][0][1].run)


@op("TOPK_V2", like="TopK", on_codes=True)
def top_k(x: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    return reductions.top_k(x, k=k.item())


@op("SOFTMAX", like="Softmax")
def softmax(x: Tensor, *, beta: float = 1.0) -> Tensor:
    return activations.softmax(x if beta == 1 else x * beta)


op("LOG_SOFTMAX", like="LogSoftmax")(activations.log_softmax)


@op("L2_NORMALIZATION", normalises=True)
def l2_normalization(x: Tensor) -> Tensor:
    return x / maximum(reductions.reduce_l2(x, (x.ndim - 1,), True), 1e-6)
