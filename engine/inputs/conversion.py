"""Brings a given value to its input's type, where that changes nothing beyond float rounding."""

from typing import Any

import ml_dtypes
import numpy as np

from .. import dtypes
from ..errors import InputError
from ..ir.graph import ValueType
from ..ir.quantisation import Quantisation
from ..values import Array, Value, describe, freeze

_NON_FINITE = ("nan", "inf", "-inf")


class _Misfit(Exception):
    """Why a value does not suit its input."""


def conformed(name: str, given: Any, declared: ValueType, notes: list[str]) -> Value:
    """Our own frozen copy of the value. Appends a note if its dtype had to change."""
    if given is None and declared.optional:
        return None
    if declared.kind == "map" and isinstance(given, dict):
        return dict(given)
    if declared.kind == "tensor" and given is not None:
        return _tensor(name, given, declared, notes)
    if declared.kind == "sequence" and isinstance(given, list | tuple):
        element = ValueType(declared.dtype, declared.shape)
        return [_tensor(f"{name}[{at}]", item, element, notes) for at, item in enumerate(given)]
    got = describe(given) if given is None or isinstance(given, np.ndarray) else repr(given)[:80]
    raise InputError(f"input {name} is {got}, but the model wants {declared}")


def _tensor(name: str, given: Any, declared: ValueType, notes: list[str]) -> Array:
    has_dtype = hasattr(given, "dtype")
    got = "not a tensor"
    try:
        array = _as_array(given, declared.dtype)
        got = describe(array)
        _check_shape(array, declared)
        if (how := declared.quantisation) and (array.dtype in dtypes.FLOATS or not has_dtype):
            return _quantised(name, array, how, notes)
        dtype = declared.dtype
        if dtype is None:
            is_plain_float = not has_dtype and array.dtype == dtypes.FLOAT64
            dtype = dtypes.FLOAT32 if is_plain_float else array.dtype
        with np.errstate(all="ignore"):
            result = _converted(array, dtype)
    except _Misfit as misfit:
        raise InputError(
            f"input {name} is {got}, but the model wants {declared}: {misfit}"
        ) from None
    if has_dtype and array.dtype != dtype:
        change = f"{dtypes.name_of(array.dtype)} to {dtypes.name_of(dtype)}"
        notes.append(f"input {name} is converted from {change}" + ", as codes" * bool(how))
    return freeze(result)


def _quantised(name: str, given: Array, how: Quantisation, notes: list[str]) -> Array:
    """Floats and typed numbers are what the codes stand for. An array of integers is the codes."""
    with np.errstate(all="ignore"):
        numbers = _converted(given, dtypes.FLOAT32)
    _require(~np.isnan(numbers), numbers, "has no code")
    notes.append(f"input {name} is quantised to {how.zero_point.dtype} with {how}")
    if saturated := how.saturated(numbers):
        notes.append(
            f"warning: {saturated} of the {numbers.size} values of input {name} saturate: "
            f"they run from {numbers.min():.4g} to {numbers.max():.4g}"
        )
    return freeze(how.codes(numbers))


def _as_array(given: Any, wanted: dtypes.DType | None) -> Array:
    """An array of one of our dtypes, in this machine's byte order."""
    try:
        array = np.asarray(given)
        if array.dtype.kind == "U" and wanted != dtypes.STRING and not hasattr(given, "dtype"):
            array = np.asarray(_with_non_finite_numbers(given))
    except (ValueError, TypeError, RuntimeError) as error:
        is_ragged = "inhomogeneous" in str(error)
        raise _Misfit("its rows differ in length" if is_ragged else error) from None
    if array.dtype.kind in "OSUT":
        return _strings(array)
    if array.dtype == "V2" and wanted == dtypes.BFLOAT16:
        return array.view(dtypes.BFLOAT16)  # What np.save makes of bfloat16.
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    if array.dtype not in dtypes.ONNX_CODE:
        raise _Misfit(f"{array.dtype} is not a tensor's dtype")
    return array


def _with_non_finite_numbers(given: Any) -> Any:
    """Turns strings such as "nan" into numbers. Strict JSON, ours included, writes them so."""
    if isinstance(given, list | tuple):
        return [_with_non_finite_numbers(item) for item in given]
    return float(given) if isinstance(given, str) and given.lower() in _NON_FINITE else given


def _strings(array: Array) -> Array:
    items = array.ravel().tolist()
    for item in items:
        if isinstance(item, int) and item.bit_length() > 64:
            raise _Misfit("it holds an integer of more than 64 bits")
        if not isinstance(item, str | bytes | int | float):
            raise _Misfit(f"it holds {repr(item)[:80]}")
    try:
        texts = [item if isinstance(item, str) else str(item, "utf-8") for item in items]
    except (UnicodeDecodeError, TypeError):
        raise _Misfit("it holds objects that are not UTF-8 strings") from None
    return np.array(texts, dtypes.STRING).reshape(array.shape)


def _check_shape(array: Array, declared: ValueType) -> None:
    if declared.shape is None:
        return
    if array.ndim != len(declared.shape):
        raise _Misfit(f"the rank is {array.ndim}, not {len(declared.shape)}")
    for axis, (size, wanted) in enumerate(zip(array.shape, declared.shape)):
        if isinstance(wanted, int) and size != wanted:
            is_batch = (axis, wanted) == (0, 1) and array.ndim > 1 and size > 1
            advice = "; it takes no batch, so give one row at a time" * is_batch
            raise _Misfit(f"axis {axis} is {size}, not {wanted}{advice}")


def _converted(array: Array, dtype: dtypes.DType) -> Array:
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, order="C")
    if dtypes.STRING in (array.dtype, dtype):
        raise _Misfit("strings and numbers do not convert")
    wide = array.astype(dtypes.native(array.dtype), copy=False)
    if wide.dtype.kind == "c" and dtype not in dtypes.COMPLEX:
        _require(np.imag(wide) == 0, wide, "is not a real number")
        wide = np.real(wide)
    if dtype in dtypes.INEXACT:
        result, limits = wide.astype(dtype, order="C"), ml_dtypes.finfo(dtype)
        back = result.astype(np.promote_types(dtypes.native(dtype), dtypes.FLOAT64))
        tolerance = float(limits.eps), float(limits.smallest_subnormal)
        kept = np.isclose(back, wide.astype(back.dtype), *tolerance, equal_nan=True)
        _require(kept, wide, f"is beyond {dtype.name}, which ends at {float(limits.max):g}")
        return result
    if wide.dtype.kind == "f":
        _require(np.isfinite(wide) & (wide == np.trunc(wide)), wide, "is not a whole number")
    elif wide.dtype == dtypes.BOOL:
        wide = wide.astype(np.uint8)
    low, high = map(int, dtypes.finite_range(dtype))
    # A float holds high + 1 exactly, as it is a power of two.
    _require((wide >= low) & (wide < high + 1), wide, f"is outside {low} to {high}")
    return wide.astype(dtype, order="C")


def _require(holds: Any, array: Array, complaint: str) -> None:
    if not np.all(holds):
        position = np.unravel_index(np.argmin(holds), array.shape)
        where = f" at position {list(map(int, position))}" if position else ""
        raise _Misfit(f"{array[position]!s}{where} {complaint}")
