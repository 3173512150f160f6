"""Arithmetic, logic, activations and changes of type."""

import math
from collections.abc import Callable
from typing import Any

from .... import dtypes
from ....errors import OpError
from ....ops import activations, elementwise
from ....ops.constants import full
from ....ops.shape import along_axis
from ....primitives import elementwise as prim
from ....primitives.reductions import reduce_max
from ....tracing.tensor import Tensor
from .registry import ACTIVATIONS, op


def _unary(name: str, like: str, function: Callable[[Tensor], Tensor], **traits: Any) -> None:
    op(name, like=like, **traits)(lambda x: function(x))


def _binary(name: str, like: str, function: Callable[..., Tensor], **traits: Any) -> None:
    op(name, like=like, **traits)(lambda a, b: function(a, b))


def _squared(x: Tensor) -> Tensor:
    return x * x


def _refuse_any(faults: Tensor, reason: str) -> None:
    if faults.size and reduce_max(faults.astype(dtypes.INT32), axes=(*range(faults.ndim),)).item():
        raise OpError(reason)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype not in dtypes.FLOATS:
        return (a - elementwise.mod(a, b)) / b
    _refuse_any(b.equals(0), "division by zero, which LiteRT refuses in this op even in float")
    return prim.floor(a / b)


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype in dtypes.INTEGERS:
        _refuse_any(exponent < 0, "LiteRT raises no integer to a negative power")
    return elementwise.power(base, exponent)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = prim.atan(prim.select(y.equals(0), y, y / x))
    return prim.select(x < 0, prim.select(y < 0, angle - math.pi, angle + math.pi), angle)


for _name, _function in ACTIVATIONS.items():
    _unary(_name, "Relu", _function)
_unary("ABS", "Abs", prim.abs_)
_unary("CEIL", "Ceil", prim.ceil)
_unary("COS", "Cos", prim.cos)
_unary("ELU", "Elu", activations.elu)
_unary("EXP", "Exp", prim.exp)
_unary("FLOOR", "Floor", prim.floor)
_unary("HARD_SWISH", "HardSwish", activations.hard_swish)
_unary("LOG", "Log", prim.log)
_unary("LOGICAL_NOT", "Not", prim.not_)
_unary("LOGISTIC", "Sigmoid", activations.sigmoid)
_unary("NEG", "Neg", prim.negate)
_unary("ROUND", "Round", prim.round_nearest_even)
_unary("RSQRT", "Sqrt", prim.rsqrt, infinite_at_zero=0)
_unary("SIGN", "Sign", prim.sign)
_unary("SIN", "Sin", prim.sin)
_unary("SQRT", "Sqrt", prim.sqrt)
_unary("SQUARE", "Mul", _squared)
_unary("ZEROS_LIKE", "", lambda x: full(x.shape, 0, x.dtype), reads_only="shape")

# What is put around every op does all the work of these.
_unary("CAST", "Cast", lambda x: x, on_codes=True)
_unary("DENSIFY", "Identity", lambda x: x, on_codes=True)
_unary("DEQUANTIZE", "DequantizeLinear", lambda x: x)
_unary("QUANTIZE", "QuantizeLinear", lambda x: x, scale_at=None)

_binary("ADD", "Add", prim.add)
_binary("SUB", "Sub", prim.subtract)
_binary("MUL", "Mul", prim.multiply)
_binary("DIV", "Div", prim.divide)
_binary("POW", "Pow", _power)
_binary("ATAN2", "", atan2)
_binary("FLOOR_DIV", "Div", _floor_divide)
_binary("FLOOR_MOD", "Mod", elementwise.mod)
_binary("SQUARED_DIFFERENCE", "Sub", lambda a, b: _squared(a - b))
_binary("PRELU", "PRelu", activations.prelu)
_binary("MAXIMUM", "Max", prim.maximum, on_codes=True)
_binary("MINIMUM", "Min", prim.minimum, on_codes=True)
_binary("LOGICAL_AND", "And", prim.and_)
_binary("LOGICAL_OR", "Or", prim.or_)
_binary("BITWISE_XOR", "BitwiseXor", prim.xor)
_binary("RIGHT_SHIFT", "BitShift", prim.shift_right)
_binary("EQUAL", "Equal", Tensor.equals)
_binary("NOT_EQUAL", "Equal", Tensor.differs)
_binary("LESS", "Less", Tensor.__lt__)
_binary("LESS_EQUAL", "LessOrEqual", Tensor.__le__)
_binary("GREATER", "Greater", Tensor.__gt__)
_binary("GREATER_EQUAL", "GreaterOrEqual", Tensor.__ge__)

op("ADD_N", like="Sum")(elementwise.sum_)
op("LEAKY_RELU", like="LeakyRelu")(activations.leaky_relu)
op("SELECT_V2", like="Where", on_codes=True)(elementwise.where)


@op("SELECT", like="Where", on_codes=True)
def select(condition: Tensor, on_true: Tensor, on_false: Tensor) -> Tensor:
    """A vector of conditions chooses whole rows."""
    if condition.ndim == 1 < on_true.ndim:
        condition = along_axis(condition, 0, on_true.ndim)
    return prim.select(condition, on_true, on_false)


@op("GELU", like="Gelu")
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    return activations.gelu(x, approximate="tanh" if approximate else "none")
