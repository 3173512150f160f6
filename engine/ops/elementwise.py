"""Arithmetic, logic and comparisons, element by element."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from .. import dtypes
from ..primitives import elementwise as each
from ..primitives.checks import checked_axis, checked_choice, of_kind, require_same_dtype
from ..tracing.tensor import Tensor
from .registry import op
from .shape import as_scalar


def _only(kind: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*[of_kind(kind, operand) for operand in operands])


def _unary(name: str, function: Callable[[Tensor], Tensor], **traits: Any) -> None:
    @op(name, **{"fusion": "joins"} | traits)
    def unary(x: Tensor) -> Tensor:
        return function(x)


def _binary(name: str, function: Callable[[Tensor, Tensor], Tensor], **traits: Any) -> None:
    @op(name, 7, **{"fusion": "joins"} | traits)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)

    @op(name, 1, 6)
    def binary_1(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None:
            b = b.reshape((*b.shape, *[1] * (a.ndim - checked_axis(axis, a.ndim) - b.ndim)))
        return function(a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the base's dtype, whatever the exponent's."""
    if base.dtype == exponent.dtype:
        return each.pow_(base, exponent)
    if base.dtype in dtypes.INTEGERS:
        working = dtypes.INT64 if exponent.dtype in dtypes.INTEGERS else dtypes.FLOAT64
    else:
        working = (
            dtypes.FLOAT64 if dtypes.FLOAT64 in (base.dtype, exponent.dtype) else dtypes.FLOAT32
        )
    return each.pow_(base.astype(working), exponent.astype(working)).astype(base.dtype)


_unary("Abs", each.abs_)
_unary("Acos", each.acos)
_unary("Acosh", each.acosh)
_unary("Asin", each.asin)
_unary("Asinh", each.asinh)
_unary("Atan", each.atan)
_unary("Atanh", each.atanh)
_unary("BitwiseNot", _only("integer", each.not_), fusion=None)
_unary("Ceil", each.ceil)
_unary("Cos", each.cos)
_unary("Cosh", each.cosh)
_unary("Exp", each.exp, takes_mask=True)
_unary("Expm1", each.expm1)
_unary("Floor", each.floor)
_unary("Log", each.log, infinite_at_zero=0, takes_logarithm=True)
_unary("Log1p", each.log1p)
_unary("Neg", each.negate)
_unary("Not", _only("bool", each.not_))
_unary("Round", each.round_nearest_even)
_unary("Sign", each.sign)
_unary("Sin", each.sin)
_unary("Sinh", each.sinh)
_unary("Sqrt", each.sqrt, takes_root=True)
_unary("Tan", each.tan)
_unary("Tanh", each.tanh)

_binary("Add", each.add, guards="adding")
_binary("Sub", each.subtract)
_binary("Mul", each.multiply)
_binary("Div", each.divide, infinite_at_zero=1)
_binary("Pow", power, takes_root=True)
_binary("And", _only("bool", each.and_))
_binary("Or", _only("bool", each.or_))
_binary("Xor", _only("bool", each.xor))
_binary("BitwiseAnd", _only("integer", each.and_), fusion=None)
_binary("BitwiseOr", _only("integer", each.or_), fusion=None)
_binary("BitwiseXor", _only("integer", each.xor), fusion=None)
_binary("Equal", Tensor.equals)
_binary("Less", Tensor.__lt__)
_binary("LessOrEqual", Tensor.__le__)
_binary("Greater", Tensor.__gt__)
_binary("GreaterOrEqual", Tensor.__ge__)


@op("Erf", fusion="joins")
def erf(x: Tensor) -> Tensor:
    if x.dtype in dtypes.INTEGERS:  # Allowed before opset 13.
        return each.erf(x.astype(dtypes.FLOAT64)).astype(x.dtype)
    return each.erf(x)


@op("Reciprocal", fusion="joins", infinite_at_zero=0)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / of_kind("floating-point", x)


@op("Mod", fusion="joins")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder has the sign of b or, with `fmod`, of a."""
    rest = each.remainder(a, b)
    if fmod or a.dtype.kind == "u":
        return rest
    floored = each.select((rest < 0) ^ (b < 0), rest + b, rest)
    # A float's zero has a sign too.
    return each.select(rest.equals(0), each.sign(b) * 0 if a.dtype in dtypes.FLOATS else 0, floored)


@op("BitShift")
def bit_shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": each.shift_left, "RIGHT": each.shift_right}
    return checked_choice("direction", direction, shifts)(x, places)


@op("Max", fusion="joins", guards="clamping")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(each.maximum, others, first)


@op("Min", fusion="joins")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(each.minimum, others, first)


def _wide_sum(*terms: Tensor) -> Tensor:
    require_same_dtype(*terms)
    return reduce(each.add, [term.widened() for term in terms])


@op("Sum", fusion="joins")
def sum_(first: Tensor, *others: Tensor) -> Tensor:
    return _wide_sum(first, *others).astype(first.dtype)


@op("Mean", fusion="joins")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return (_wide_sum(first, *others) / (1 + len(others))).astype(first.dtype)


@op("Clip", 11, fusion="joins", guards="clamping")
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    """An omitted bound is the dtype's last finite value, so no infinity gets through."""
    lowest, highest = dtypes.finite_range(x.dtype)
    return each.clamp(
        lowest if low is None else as_scalar("min", low),
        x,
        highest if high is None else as_scalar("max", high),
    )


@op("Clip", 1, 10)
def _clip_1(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    lowest, highest = dtypes.finite_range(x.dtype)
    return each.clamp(lowest if min is None else min, x, highest if max is None else max)


@op("Where", fusion="joins")
def where(condition: Tensor, on_true: Tensor, on_false: Tensor) -> Tensor:
    return each.select(condition, on_true, on_false)


@op("IsNaN", fusion="joins")
def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


@op("IsInf", fusion="joins")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = of_kind(
        "floating-point", x
    ).widened()  # Most float8 types have no infinity to compare with.
    if detect_negative and detect_positive:
        return each.abs_(x).equals(math.inf)
    if detect_negative or detect_positive:
        return x.equals(math.inf if detect_positive else -math.inf)
    return x > math.inf


@op("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    return a + b
