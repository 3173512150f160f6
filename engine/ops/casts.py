"""Changes of dtype."""

import math

import ml_dtypes

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_choice, checked_dtype
from ..primitives.elementwise import bitcast, clamp, round_nearest_even, select
from ..tracing.tensor import Tensor
from .registry import op

_E8M0 = dtypes.BY_NAME["float8_e8m0fnu"]
_FLOAT8 = frozenset(dtype for name, dtype in dtypes.BY_NAME.items() if name.startswith("float8"))
# Added to a float64's bits, these carry into the exponent when the number is to round up.
_CARRIES = {"up": 2**52 - 1, "nearest": 2**51, "down": 0}


def cast_to(x: Tensor, dtype: dtypes.DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """Like `astype`, but with ONNX's rules for the float8 types and sub-byte integers."""
    if dtype in dtypes.SUB_BYTE_INTEGERS and x.dtype in dtypes.FLOATS:
        x = round_nearest_even(x.widened())
    if dtype not in _FLOAT8 or dtype == x.dtype:
        return x.astype(dtype)
    if dtype == _E8M0:
        return _to_power_of_two(x.astype(dtypes.FLOAT64), saturate, round_mode)
    wide = x.widened() if x.dtype in dtypes.FLOATS else x.astype(dtypes.FLOAT32)
    lowest, highest = dtypes.finite_range(dtype)
    return (clamp(lowest, wide, highest) if saturate else wide).astype(dtype)


def _to_power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    lowest, highest = dtypes.finite_range(_E8M0)
    in_range = clamp(lowest, x, highest)
    bits = bitcast(in_range, dtype=dtypes.INT64) + checked_choice(
        "round_mode", round_mode, _CARRIES
    )
    rounded = bitcast(bits & -(2**52), dtype=dtypes.FLOAT64)
    has_value = in_range.equals(in_range if saturate else x)
    return select(has_value, rounded, math.nan).astype(_E8M0)


@op("Cast", 6, fusion="joins", casts=True, moves="first", view="if_same_dtype", recodes="cast")
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(x, checked_dtype(to), saturate, round_mode)


@op("CastLike", casts=True, moves="first", view="if_same_dtype")
def cast_like(x: Tensor, target: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return cast_to(x, target.dtype, saturate, round_mode)


def _bit_width(dtype: dtypes.DType) -> int:
    if dtype in dtypes.FLOATS:
        return ml_dtypes.finfo(dtype).bits
    return ml_dtypes.iinfo(dtype).bits if dtype in dtypes.INTEGERS else 8 * dtype.itemsize


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = checked_dtype(to)
    if _bit_width(x.dtype) != _bit_width(dtype):
        raise OpError(
            f"{dtypes.name_of(x.dtype)} has {_bit_width(x.dtype)} bits, "
            f"but {dtypes.name_of(dtype)} has {_bit_width(dtype)}"
        )
    return bitcast(x, dtype=dtype)
