"""Activations. Each keeps NaN, and overflows only where the true function does."""

import math
from collections.abc import Callable

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_axis, checked_choice, of_kind, require_same_dtype
from ..primitives.elementwise import (
    abs_,
    clamp,
    erf,
    exp,
    expm1,
    floor,
    log1p,
    logistic,
    maximum,
    minimum,
    select,
    tanh,
)
from ..primitives.reductions import argmax, reduce_max, reduce_sum
from ..primitives.structure import iota
from ..tracing.tensor import Tensor
from ..values import format_shape
from .registry import op
from .shape import along_axis, flatten


@op("Relu", fusion="joins")
def relu(x: Tensor) -> Tensor:
    return maximum(x, 0)


@op("LeakyRelu", fusion="joins")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    wide = of_kind("floating-point", x).widened()
    scaled = wide * alpha
    # maximum is several times faster than select.
    return (maximum(wide, scaled) if 0 < alpha <= 1 else select(wide < 0, scaled, wide)).astype(
        x.dtype
    )


@op("PRelu", 7, fusion="joins")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return select(x < 0, x * slope, x)


@op("ThresholdedRelu", fusion="joins")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return select(x.widened() <= alpha, 0, x)


@op("Shrink", fusion="joins")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = x.astype(dtypes.FLOAT64) if x.dtype in dtypes.INTEGERS else x.widened()
    return select(wide < -lambd, wide + bias, select(wide <= lambd, 0, wide - bias)).astype(x.dtype)


@op("Elu", fusion="joins")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    wide = x.widened()
    return (relu(wide) + alpha * expm1(minimum(wide, 0))).astype(x.dtype)


@op("Selu", 6, fusion="joins")
def selu(
    x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875
) -> Tensor:
    return (gamma * elu(x.widened(), alpha=alpha)).astype(x.dtype)


@op("Celu", fusion="joins")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    wide = x.widened()
    return (relu(wide) + alpha * expm1(minimum(wide, 0) / alpha)).astype(x.dtype)


@op("Sigmoid", fusion="joins")
def sigmoid(x: Tensor) -> Tensor:
    return logistic(x.widened()).astype(x.dtype)


@op("HardSigmoid", fusion="joins")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return clamp(0, of_kind("floating-point", x).widened() * alpha + beta, 1).astype(x.dtype)


@op("HardSwish", fusion="joins")
def hard_swish(x: Tensor) -> Tensor:
    wide = x.widened()
    return (wide * hard_sigmoid(wide, alpha=1 / 6)).astype(x.dtype)


@op("Swish", fusion="joins")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    wide = x.widened()
    return (wide * logistic(wide if alpha == 1 else wide * alpha)).astype(x.dtype)


@op("Softplus", fusion="joins")
def softplus(x: Tensor) -> Tensor:
    wide = x.widened()
    return (relu(wide) + log1p(exp(-abs_(wide)))).astype(x.dtype)


@op("Softsign", fusion="joins")
def softsign(x: Tensor) -> Tensor:
    wide = of_kind("floating-point", x).widened()
    return (wide / (1 + abs_(wide))).astype(x.dtype)


@op("Mish", fusion="joins")
def mish(x: Tensor) -> Tensor:
    wide = x.widened()
    return (wide * tanh(softplus(wide))).astype(x.dtype)


@op("Gelu", fusion="joins")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    wide = x.widened()
    if checked_choice("approximate", approximate, {"none": False, "tanh": True}):
        gate = tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * (wide * wide * wide)))
    else:
        gate = erf(wide * math.sqrt(0.5))
    return (0.5 * wide * (1 + gate)).astype(x.dtype)


def _gated(activated: Tensor, a: Tensor, b: Tensor) -> Tensor:
    require_same_dtype(a, b)
    if a.shape != b.shape:
        raise OpError(f"the gate is {format_shape(a.shape)} but the value {format_shape(b.shape)}")
    return (activated * b.widened()).astype(a.dtype)


@op("SwiGLU")
def swiglu(a: Tensor, b: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _gated(swish(a.widened(), alpha=alpha), a, b)


@op("GeGLU")
def geglu(a: Tensor, b: Tensor, *, approximate: str = "none") -> Tensor:
    return _gated(gelu(a.widened(), approximate=approximate), a, b)


def _below_peak(x: Tensor, axes: tuple[int]) -> Tensor:
    wide = x.widened()
    return wide - reduce_max(wide, axes=axes, keepdims=True)


@op("Softmax", 13, takes_mask=True)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axes = (checked_axis(axis, x.ndim),)
    weights = exp(_below_peak(x, axes))
    return (weights / reduce_sum(weights, axes=axes, keepdims=True)).astype(x.dtype)


@op("LogSoftmax", 13, takes_mask=True)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axes = (checked_axis(axis, x.ndim),)
    shifted = _below_peak(x, axes)
    weights = exp(shifted)
    # Summed with the peak's weight of 1, small weights would be rounded away.
    peaks = floor(weights)
    ties = reduce_sum(peaks, axes=axes, keepdims=True) - 1
    rest = reduce_sum(weights - peaks, axes=axes, keepdims=True) + ties
    return (shifted - log1p(rest)).astype(x.dtype)


@op("Hardmax", 13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = checked_axis(axis, x.ndim)
    if x.size == 0:
        return x
    positions = along_axis(iota(length=x.shape[axis], dtype=dtypes.INT64), axis, x.ndim)
    return positions.equals(argmax(x, axis=axis, keepdims=True)).astype(x.dtype)


def _register_flattened(name: str, function: Callable[..., Tensor]) -> None:
    """Before opset 13 these ops work on all the axes from `axis` on, taken as one."""

    @op(name, 1, 12)
    def over_trailing_axes(x: Tensor, *, axis: int = 1) -> Tensor:
        if checked_axis(axis, x.ndim) == x.ndim - 1:
            return function(x)
        return function(flatten(x, axis=axis)).reshape(x.shape)


_register_flattened("Softmax", softmax)
_register_flattened("LogSoftmax", log_softmax)
_register_flattened("Hardmax", hardmax)
