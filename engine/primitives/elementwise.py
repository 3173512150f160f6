"""Primitives that work element by element, with NumPy's broadcasting and no change of dtype."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import Computation, Primitive, define_primitive, primitive, staged
from ..values import Array, describe
from . import chains, special
from .checks import broadcast_shape, checked_choice, require_same_dtype
from .halves import cast, prepare_cast
from .numerals import format_numbers, parse_numbers

_HARDWARE_FLOATS = frozenset({dtypes.FLOAT32, dtypes.FLOAT64})
_COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _check_pair(x: Array, y: Array) -> None:
    if x.dtype != y.dtype:
        require_same_dtype(x, y)
    if y.ndim and x.shape != y.shape:
        _check_shapes(x, y)


def _check_shapes(*operands: Array) -> None:
    ensure_fits(_common_shape(*[operand.shape for operand in operands]), operands[-1].dtype)


@lru_cache(maxsize=1024)
def _common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """Empty if there is nothing to broadcast, and so nothing that could be too large."""
    distinct = dict.fromkeys(filter(None, shapes))
    return broadcast_shape(*distinct) if len(distinct) > 1 else ()


def _through_float32(function: Computation, *operands: Array) -> Computation:
    """Computes on narrow floats in float32, as NumPy does, but converting whole arrays at once."""
    dtype = operands[0].dtype
    widen_x, widen_y = (prepare_cast(operands[at], dtypes.FLOAT32) for at in (0, -1))
    if len(operands) == 1:
        return lambda x: cast(np.asarray(function(widen_x(x))), dtype)
    return lambda x, y: cast(np.asarray(function(widen_x(x), widen_y(y))), dtype)


def _giving(dtype: dtypes.DType, function: Computation) -> Computation:
    return lambda x, y: np.asarray(function(x, y), dtype)


def _unary(name: str, function: Callable[[Array], Any], summary: str, **traits: Any) -> Primitive:
    return define_primitive(name, "elementwise", 1, function, summary, **traits)


def _floating(name: str, function: Computation, summary: str, **traits: Any) -> Primitive:
    operation = chains.OPERATIONS.get(name)

    @staged
    def kernel(x: Array) -> Computation:
        dtype = x.dtype
        if dtype not in dtypes.INEXACT:
            raise OpError(f"{name} needs floating-point values, not {describe(x)}")
        on_numpy = _through_float32(function, x) if dtype in dtypes.NARROW_FLOATS else function
        if operation and x.size >= chains.FEWEST_ELEMENTS.get(dtype, math.inf):
            return chains.prepare_unary(operation, dtype, on_numpy)
        return on_numpy

    return _unary(name, kernel, summary, **traits)


def _binary(name: str, function: Computation, summary: str, **traits: Any) -> Primitive:
    operation = chains.OPERATIONS.get(name)

    @staged
    def kernel(x: Array, y: Array) -> Computation:
        _check_pair(x, y)
        dtype = x.dtype
        if dtype in dtypes.NARROW_FLOATS:
            on_numpy = _through_float32(function, x, y)
        elif dtype in _HARDWARE_FLOATS:
            on_numpy = function
        else:
            on_numpy = _giving(dtype, function)
        return chains.prepare_step(operation, (x, y), on_numpy) if operation else on_numpy

    return define_primitive(name, "elementwise", 2, kernel, summary, **traits)


def _require_nonzero(divisor: Array) -> None:
    if not divisor.all():
        position = [int(at) for at in np.argwhere(divisor == 0)[0]]
        raise OpError(f"integer division by zero{f' at position {position}' if position else ''}")


def _divide(x: Array, y: Array) -> Array:
    if x.dtype in dtypes.INEXACT:
        return np.divide(x, y)
    _require_nonzero(y)
    return (x - np.fmod(x, y)) // y


def _remainder(x: Array, y: Array) -> Array:
    if x.dtype not in dtypes.INEXACT:
        _require_nonzero(y)
    return np.fmod(x, y)


def _power(x: Array, y: Array) -> Array:
    if x.dtype not in dtypes.INEXACT:
        # A negative power truncates to zero, unless the base is 1 or -1.
        whole = np.power(x, np.abs(y))
        return np.where((y < 0) & (np.abs(x) != 1), 0, whole)
    if not (operation := chains.power_operation(y, x.ndim)):
        power = np.power(x, y)
        if x.dtype not in dtypes.COMPLEX and np.any(is_root := y == 0.5):
            # NumPy may take a square root here, which is NaN at -inf and keeps the sign of -0.
            return np.where(is_root & (x == -np.inf), np.inf, np.where(is_root, abs(power), power))
        return power
    # Many times faster than the general routine.
    return chains.prepare_step(operation, (x,), _square if y.item() == 2 else _cube)(x)


def _square(x: Array) -> Array:
    return x * x


def _cube(x: Array) -> Array:
    cube = x * x
    cube *= x
    return cube


def _maximum(x: Array, y: Array) -> Array:
    # Against one number, as in Relu, clip is three times faster.
    return x.clip(y, np.inf) if not y.ndim and x.dtype in _HARDWARE_FLOATS else np.maximum(x, y)


add = _binary("add", np.add, "x + y", guards="adding")
subtract = _binary("subtract", np.subtract, "x - y")
multiply = _binary("multiply", np.multiply, "x * y")
divide = _binary("divide", _divide, "x / y; integers truncate towards zero", infinite_at_zero=1)
remainder = _binary("remainder", _remainder, "The remainder of x / y, with the sign of x")
pow_ = _binary("pow", _power, "x to the power y", takes_root=True)
maximum = _binary("maximum", _maximum, "The larger of x and y; NaN wins", guards="clamping")
minimum = _binary("minimum", np.minimum, "The smaller of x and y; NaN wins")
and_ = _binary("and", np.bitwise_and, "Logical or bitwise and")
or_ = _binary("or", np.bitwise_or, "Logical or bitwise or")
xor = _binary("xor", np.bitwise_xor, "Logical or bitwise exclusive or")
shift_left = _binary("shift_left", np.left_shift, "The bits of x, moved y places up")
shift_right = _binary(
    "shift_right", np.right_shift, "The bits of x, moved y places down; keeps the sign"
)

not_ = _unary("not", np.invert, "Logical or bitwise not")
negate = _unary("negate", np.negative, "-x")
conj = _unary("conj", lambda x: x.conj(), "The complex conjugate")
abs_ = _unary("abs", np.abs, "The magnitude")
sign = _unary("sign", np.sign, "-1, 0 or 1; NaN stays NaN")

exp = _floating("exp", np.exp, "e to the power x", takes_mask=True)
expm1 = _floating("expm1", np.expm1, "exp(x) - 1, accurate near zero")
log = _floating("log", np.log, "The natural logarithm", infinite_at_zero=0, takes_logarithm=True)
log1p = _floating("log1p", np.log1p, "log(1 + x), accurate near zero")
sin = _floating("sin", np.sin, "The sine")
cos = _floating("cos", np.cos, "The cosine")
tan = _floating("tan", np.tan, "The tangent")
asin = _floating("asin", np.arcsin, "The inverse sine")
acos = _floating("acos", np.arccos, "The inverse cosine")
atan = _floating("atan", np.arctan, "The inverse tangent")
sinh = _floating("sinh", np.sinh, "The hyperbolic sine")
cosh = _floating("cosh", np.cosh, "The hyperbolic cosine")
tanh = _floating("tanh", np.tanh, "The hyperbolic tangent")
asinh = _floating("asinh", np.arcsinh, "The inverse hyperbolic sine")
acosh = _floating("acosh", np.arccosh, "The inverse hyperbolic cosine")
atanh = _floating("atanh", np.arctanh, "The inverse hyperbolic tangent")
sqrt = _floating("sqrt", np.sqrt, "The square root", takes_root=True)
rsqrt = _floating("rsqrt", lambda x: np.reciprocal(np.sqrt(x)), "1 / sqrt(x)", infinite_at_zero=0)
logistic = _floating("logistic", special.logistic, "1 / (1 + exp(-x)), without overflow")
erf = _floating("erf", special.erf, "The error function")
floor = _floating("floor", np.floor, "Rounds down")
ceil = _floating("ceil", np.ceil, "Rounds up")
round_nearest_even = _floating("round_nearest_even", np.rint, "Rounds, ties to even")


@primitive("elementwise")
def compare(x: Array, y: Array, *, direction: str) -> Array:
    """Compares by EQ, NE, LT, LE, GT or GE"""
    _check_pair(x, y)
    return checked_choice("the direction", direction, _COMPARISONS)(x, y)


@primitive("elementwise")
@staged
def select(condition: Array, on_true: Array, on_false: Array) -> Computation:
    """Takes each element from one side or the other"""
    if condition.dtype != dtypes.BOOL:
        raise OpError(f"the condition must be bool, not {describe(condition)}")
    require_same_dtype(on_true, on_false)
    _check_shapes(condition, on_true, on_false)
    operands = condition, on_true, on_false
    is_whole = condition.shape == chains.common_shape(*[x.shape for x in operands])
    if is_whole and on_true.dtype == dtypes.FLOAT32:  # NumPy would branch on each element.
        return chains.prepare_step(chains.OPERATIONS["select"], operands, np.where)
    return np.where


@primitive("elementwise", guards="clamping")
@staged
def clamp(low: Array, x: Array, high: Array) -> Computation:
    """min(max(x, low), high)"""
    require_same_dtype(low, x, high)
    _check_shapes(low, x, high)
    return chains.prepare_step(chains.OPERATIONS["clamp"], (low, x, high), _clamp)


def _clamp(low: Array, x: Array, high: Array) -> Array:
    if x.dtype in _HARDWARE_FLOATS and not (low.ndim or high.ndim):
        return x.clip(low, high)
    return np.minimum(np.maximum(x, low), high)


@primitive("elementwise", casts=True)
@staged
def convert(x: Array, *, dtype: dtypes.DType) -> Computation:
    """Changes the dtype; floats truncate to integers"""
    ensure_fits(x.shape, dtype)
    if x.dtype.kind in "biuf" and dtype.kind in "biuf" and np.can_cast(x.dtype, dtype, "unsafe"):
        return prepare_cast(x, dtype)
    return lambda x: _convert_unusual(x, dtype)


def _convert_unusual(x: Array, dtype: dtypes.DType) -> Array:
    if x.dtype in dtypes.COMPLEX and dtype not in dtypes.COMPLEX:
        x = np.real(x)
    if x.dtype == dtypes.STRING != dtype:
        x = parse_numbers(x, dtype)
    elif dtype == dtypes.STRING != x.dtype:
        return format_numbers(x)
    if not np.can_cast(x.dtype, dtype, "unsafe"):  # Not every pair of small types has a cast.
        x = x.astype(dtypes.native(x.dtype))
    return cast(x, dtype)


@primitive("elementwise")
def bitcast(x: Array, *, dtype: dtypes.DType) -> Array:
    """Reads the same bits as another dtype; a last axis is added or used up if the widths differ"""
    if dtypes.STRING in (x.dtype, dtype):
        raise OpError("strings have no bits to reinterpret")
    if dtype.itemsize == x.dtype.itemsize:
        return x.view(dtype)
    if dtype.itemsize < x.dtype.itemsize:
        return x[..., None].copy().view(dtype)
    parts = dtype.itemsize // x.dtype.itemsize
    if x.shape[-1:] != (parts,):
        raise OpError(f"{describe(x)} needs a last axis of {parts} to make {dtype.name}")
    return np.ascontiguousarray(x).view(dtype)[..., 0]
