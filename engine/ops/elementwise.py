"""Arithmetic, logic and comparisons, element by element."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from .. import dtypes
from ..primitives import elementwise as prim
from ..primitives.checks import checked_axis, checked_choice, of_kind, require_same_dtype
from ..tracing.tensor import Tensor
from .registry import op
from .shape import as_scalar


def _only(kind: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*[of_kind(kind, operand) for operand in operands])


def _unary(name: str, function: Callable, fusion: Any = "joins", **traits: Any) -> None:
    @op(name, fusion=fusion, **traits)
    def unary(x: Tensor) -> Tensor:
        return function(x)


def _binary(name: str, function: Callable, fusion: Any = "joins", **traits: Any) -> None:
    @op(name, 7, fusion=fusion, **traits)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)

    @op(name, 1, 6)
    def binary_1(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None:
            b = b.reshape((*b.shape, *[1] * (a.ndim - checked_axis(axis, a.ndim) - b.ndim)))
        return function(a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """Raises `base` to `exponent`. The result has the base's dtype, whatever the exponent's."""
    if base.dtype == exponent.dtype:
        return prim.pow_(base, exponent)
    if base.dtype in dtypes.INTEGERS:
        working = dtypes.INT64 if exponent.dtype in dtypes.INTEGERS else dtypes.FLOAT64
    else:
        working = (
            dtypes.FLOAT64 if dtypes.FLOAT64 in (base.dtype, exponent.dtype) else dtypes.FLOAT32
        )
    return prim.pow_(base.astype(working), exponent.astype(working)).astype(base.dtype)


_unary("Abs", prim.abs_)
_unary("Acos", prim.acos)
_unary("Acosh", prim.acosh)
_unary("Asin", prim.asin)
_unary("Asinh", prim.asinh)
_unary("Atan", prim.atan)
_unary("Atanh", prim.atanh)
_unary("BitwiseNot", _only("integer", prim.not_), fusion=None)
_unary("Ceil", prim.ceil, rounds=True)
_unary("Cos", prim.cos)
_unary("Cosh", prim.cosh)
_unary("Exp", prim.exp, takes_mask=True)
_unary("Expm1", prim.expm1)
_unary("Floor", prim.floor, rounds=True)
_unary("Log", prim.log, infinite_at_zero=0, takes_logarithm=True)
_unary("Log1p", prim.log1p)
_unary("Neg", prim.negate)
_unary("Not", _only("bool", prim.not_))
_unary("Round", prim.round_nearest_even, rounds=True)
_unary("Sign", prim.sign)
_unary("Sin", prim.sin)
_unary("Sinh", prim.sinh)
_unary("Sqrt", prim.sqrt, takes_root=True)
_unary("Tan", prim.tan)
_unary("Tanh", prim.tanh)

_binary("Add", prim.add, guards="adding")
_binary("Sub", prim.subtract)
_binary("Mul", prim.multiply)
_binary("Div", prim.divide, divides=True, infinite_at_zero=1)
_binary("Pow", power, takes_root=True)
_binary("And", _only("bool", prim.and_))
_binary("Or", _only("bool", prim.or_))
_binary("Xor", _only("bool", prim.xor))
_binary("BitwiseAnd", _only("integer", prim.and_), fusion=None)
_binary("BitwiseOr", _only("integer", prim.or_), fusion=None)
_binary("BitwiseXor", _only("integer", prim.xor), fusion=None)
_binary("Equal", Tensor.equals)
_binary("Less", Tensor.__lt__)
_binary("LessOrEqual", Tensor.__le__)
_binary("Greater", Tensor.__gt__)
_binary("GreaterOrEqual", Tensor.__ge__)


@op("Erf", fusion="joins")
def erf(x: Tensor) -> Tensor:
    if x.dtype in dtypes.INTEGERS:  # Allowed before opset 13.
        return prim.erf(x.astype(dtypes.FLOAT64)).astype(x.dtype)
    return prim.erf(x)


@op("Reciprocal", fusion="joins", infinite_at_zero=0)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / of_kind("floating-point", x)


@op("Mod", fusion="joins", divides=True)
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    """The remainder has the sign of b or, with `fmod`, of a."""
    rest = prim.remainder(a, b)
    if fmod or a.dtype.kind == "u":
        return rest
    floored = prim.select((rest < 0) ^ (b < 0), rest + b, rest)
    # A float's zero has a sign too.
    return prim.select(rest.equals(0), prim.sign(b) * 0 if a.dtype in dtypes.FLOATS else 0, floored)


@op("BitShift")
def bit_shift(x: Tensor, places: Tensor, *, direction: str) -> Tensor:
    shifts = {"LEFT": prim.shift_left, "RIGHT": prim.shift_right}
    return checked_choice("direction", direction, shifts)(x, places)


@op("Max", fusion="joins", guards="clamping")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(prim.maximum, others, first)


@op("Min", fusion="joins")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(prim.minimum, others, first)


def _wide_sum(*terms: Tensor) -> Tensor:
    require_same_dtype(*terms)
    return reduce(prim.add, [term.widened() for term in terms])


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
    return prim.clamp(
        lowest if low is None else as_scalar("min", low),
        x,
        highest if high is None else as_scalar("max", high),
    )


@op("Clip", 1, 10)
def _clip_1(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    lowest, highest = dtypes.finite_range(x.dtype)
    return prim.clamp(lowest if min is None else min, x, highest if max is None else max)


@op("Where", fusion="joins")
def where(condition: Tensor, on_true: Tensor, on_false: Tensor) -> Tensor:
    return prim.select(condition, on_true, on_false)


@op("IsNaN", fusion="joins", tests_finite=True)
def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


@op("IsInf", fusion="joins", tests_finite=True)
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    x = of_kind(
        "floating-point", x
    ).widened()  # Most float8 types have no infinity to compare with.
    if detect_negative and detect_positive:
        return prim.abs_(x).equals(math.inf)
    if detect_negative or detect_positive:
        return x.equals(math.inf if detect_positive else -math.inf)
    return x > math.inf


@op("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    return a + b
