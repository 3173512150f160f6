"""Arithmetic, logic and comparisons, element by element."""

import math
from collections.abc import Callable
from functools import reduce

from .. import dtypes
from ..primitives import elementwise as each
from ..primitives.checks import checked_axis, checked_choice, of_kind, require_same_dtype
from ..tracing.tensor import Tensor
from .registry import op
from .shape import as_scalar


def _only(kind: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: function(*[of_kind(kind, operand) for operand in operands])


_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": each.abs_,
    "Acos": each.acos,
    "Acosh": each.acosh,
    "Asin": each.asin,
    "Asinh": each.asinh,
    "Atan": each.atan,
    "Atanh": each.atanh,
    "BitwiseNot": _only("integer", each.not_),
    "Ceil": each.ceil,
    "Cos": each.cos,
    "Cosh": each.cosh,
    "Exp": each.exp,
    "Expm1": each.expm1,
    "Floor": each.floor,
    "Log": each.log,
    "Log1p": each.log1p,
    "Neg": each.negate,
    "Not": _only("bool", each.not_),
    "Round": each.round_nearest_even,
    "Sign": each.sign,
    "Sin": each.sin,
    "Sinh": each.sinh,
    "Sqrt": each.sqrt,
    "Tan": each.tan,
    "Tanh": each.tanh,
}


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


_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": each.add,
    "Sub": each.subtract,
    "Mul": each.multiply,
    "Div": each.divide,
    "Pow": power,
    "And": _only("bool", each.and_),
    "Or": _only("bool", each.or_),
    "Xor": _only("bool", each.xor),
    "BitwiseAnd": _only("integer", each.and_),
    "BitwiseOr": _only("integer", each.or_),
    "BitwiseXor": _only("integer", each.xor),
    "Equal": Tensor.equals,
    "Less": Tensor.__lt__,
    "LessOrEqual": Tensor.__le__,
    "Greater": Tensor.__gt__,
    "GreaterOrEqual": Tensor.__ge__,
}


def _register_unary(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @op(name)
    def unary(x: Tensor) -> Tensor:
        return function(x)


def _register_binary(name: str, function: Callable[[Tensor, Tensor], Tensor]) -> None:
    @op(name, 7)
    def binary(a: Tensor, b: Tensor) -> Tensor:
        return function(a, b)

    @op(name, 1, 6)
    def binary_1(a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Tensor:
        if broadcast and axis is not None:
            b = b.reshape((*b.shape, *[1] * (a.ndim - checked_axis(axis, a.ndim) - b.ndim)))
        return function(a, b)


for _name, _function in _UNARY.items():
    _register_unary(_name, _function)
for _name, _function in _BINARY.items():
    _register_binary(_name, _function)


@op("Erf")
def erf(x: Tensor) -> Tensor:
    if x.dtype in dtypes.INTEGERS:  # Allowed before opset 13.
        return each.erf(x.astype(dtypes.FLOAT64)).astype(x.dtype)
    return each.erf(x)


@op("Reciprocal")
def reciprocal(x: Tensor) -> Tensor:
    return 1 / of_kind("floating-point", x)


@op("Mod")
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


@op("Max")
def maximum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(each.maximum, others, first)


@op("Min")
def minimum(first: Tensor, *others: Tensor) -> Tensor:
    return reduce(each.minimum, others, first)


def _wide_sum(*terms: Tensor) -> Tensor:
    require_same_dtype(*terms)
    return reduce(each.add, [term.widened() for term in terms])


@op("Sum")
def sum_(first: Tensor, *others: Tensor) -> Tensor:
    return _wide_sum(first, *others).astype(first.dtype)


@op("Mean")
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return (_wide_sum(first, *others) / (1 + len(others))).astype(first.dtype)


@op("Clip", 11)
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


@op("Where")
def where(condition: Tensor, on_true: Tensor, on_false: Tensor) -> Tensor:
    return each.select(condition, on_true, on_false)


@op("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


@op("IsInf")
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
