"""ggml's ops that work element by element, or along rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ....ops import activations
from ....ops.reductions import reduce_mean
from ....primitives import elementwise as prim
from ....primitives.indexing import take
from ....primitives.reductions import cumsum, reduce_sum
from ....tracing.tensor import Tensor
from .layout import cut, repeat
from .registry import op, with_rank

Activation = Callable[[Tensor], Tensor]


def _binary(name: str, primitive: Callable[..., Tensor], **traits: Any) -> None:
    @op(name, fusion="joins", **traits)
    def combine(x: Tensor, y: Tensor) -> Tensor:
        """y is repeated to fill x."""
        if any(own not in (1, size) for own, size in zip(y.shape[::-1], x.shape[::-1])):
            y = repeat(y, shape=x.shape)
        return primitive(x.widened(), y.widened()).astype(x.dtype)


_binary("ADD", prim.add, guards="adding")
_binary("SUB", prim.subtract)
_binary("MUL", prim.multiply)
_binary("DIV", prim.divide, divides=True, infinite_at_zero=1)


def _unary(name: str, function: Activation, parameters: str = "_", **traits: Any) -> None:
    """For most of them, the first parameter only says which function it is."""

    @op(name, parameters, fusion="joins", **traits)
    def apply(x: Tensor) -> Tensor:
        return function(x.widened()).astype(x.dtype)


_gelu, _gelu_erf = partial(activations.gelu, approximate="tanh"), activations.gelu
_gelu_quick = partial(activations.swish, alpha=1.702)

_unary("SQR", lambda x: x * x, "")
_unary("SQRT", prim.sqrt, "", takes_root=True)
_unary("LOG", prim.log, "", infinite_at_zero=0, takes_logarithm=True)
_unary("SIN", prim.sin, "")
_unary("COS", prim.cos, "")
_unary("ABS", prim.abs_)
_unary("SGN", prim.sign)
_unary("NEG", prim.negate)
_unary("STEP", lambda x: (x > 0).astype(x.dtype))
_unary("TANH", prim.tanh)
_unary("ELU", activations.elu)
_unary("RELU", activations.relu)
_unary("SIGMOID", prim.logistic)
_unary("GELU", _gelu)
_unary("GELU_ERF", _gelu_erf)
_unary("GELU_QUICK", _gelu_quick)
_unary("SILU", activations.swish)
_unary("HARDSWISH", activations.hard_swish)
_unary("HARDSIGMOID", partial(activations.hard_sigmoid, alpha=1 / 6))
_unary("EXP", prim.exp, takes_mask=True)
_unary("EXPM1", prim.expm1)
_unary("SOFTPLUS", activations.softplus)
_unary("FLOOR", prim.floor, rounds=True)
_unary("CEIL", prim.ceil, rounds=True)


@op("LEAKY_RELU", "slope:f", fusion="joins")
def leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    return activations.leaky_relu(x, alpha=slope)


@op("SCALE", "scale:f bias:f", fusion="joins")
def scale_(x: Tensor, *, scale: float, bias: float = 0.0) -> Tensor:
    return x * scale + bias if bias else x * scale


@op("CLAMP", "min:f max:f", fusion="joins", guards="clamping")
def clamp(x: Tensor, *, min: float, max: float) -> Tensor:
    return prim.clamp(min, x, max)


@op("ADD_ID")
def add_id(x: Tensor, biases: Tensor, experts: Tensor) -> Tensor:
    return x + take(with_rank(biases, 2), experts, axis=0)


def _gate_and_value(x: Tensor, y: Tensor | None, swapped: int) -> tuple[Tensor, Tensor]:
    """With one input, they are the halves of its rows."""
    if y is not None:
        return x.widened(), y.widened()
    half = x.shape[-1] // 2
    first, second = cut(x, 0, half).widened(), cut(x, half, 2 * half).widened()
    return (second, first) if swapped else (first, second)


def _gated(name: str, activation: Activation) -> None:
    @op(name, "_ swapped:i")
    def glu(x: Tensor, y: Tensor | None = None, *, swapped: int = 0) -> Tensor:
        gate, value = _gate_and_value(x, y, swapped)
        return (activation(gate) * value).astype(x.dtype)


_gated("REGLU", activations.relu)
_gated("GEGLU", _gelu)
_gated("GEGLU_ERF", _gelu_erf)
_gated("GEGLU_QUICK", _gelu_quick)
_gated("SWIGLU", activations.swish)


@op("SWIGLU_OAI", "_ swapped:i alpha:f limit:f")
def swiglu_oai(
    x: Tensor, y: Tensor | None = None, *, swapped: int = 0, alpha: float, limit: float
) -> Tensor:
    gate, value = _gate_and_value(x, y, swapped)
    activated = activations.swish(prim.minimum(gate, limit), alpha=alpha)
    return activated * (prim.clamp(-limit, value, limit) + 1)


@op("SWIGLU_CLAMP", "_ swapped:i _ limit:f")
def swiglu_clamp(x: Tensor, y: Tensor | None = None, *, swapped: int = 0, limit: float) -> Tensor:
    gate, value = _gate_and_value(x, y, swapped)
    return activations.swish(prim.minimum(gate, limit)) * prim.clamp(-limit, value, limit)


def _row_mean(x: Tensor) -> Tensor:
    return reduce_mean(x, (x.ndim - 1,), True)


op("MEAN")(_row_mean)


@op("SUM_ROWS", sums=True)
def sum_rows(x: Tensor) -> Tensor:
    return reduce_sum(x, axes=(x.ndim - 1,), keepdims=True)


@op("SUM", sums=True)
def sum_all(x: Tensor) -> Tensor:
    return reduce_sum(x, axes=tuple(range(x.ndim)), keepdims=True)


@op("CUMSUM")
def running_sum(x: Tensor) -> Tensor:
    return cumsum(x, axis=x.ndim - 1)


@op("RMS_NORM", "eps:f", normalises=True)
def rms_norm(x: Tensor, *, eps: float) -> Tensor:
    return x * prim.rsqrt(_row_mean(x * x) + eps)


@op("NORM", "eps:f", normalises=True)
def norm(x: Tensor, *, eps: float) -> Tensor:
    return rms_norm(x - _row_mean(x), eps=eps)


@op("L2_NORM", "eps:f", normalises=True)
def l2_norm(x: Tensor, *, eps: float) -> Tensor:
    return x / prim.maximum(prim.sqrt(sum_rows(x * x)), eps)
