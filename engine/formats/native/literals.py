"""Turns the values written in a graph file into arrays. Nothing is cut to fit its dtype."""

import math
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from ... import dtypes
from ...errors import LoadError, did_you_mean
from ...values import Array, format_shape
from .validation import excerpt

MAX_RANK = 64

_TORCH_NAMES = {
    "half": dtypes.FLOAT16,
    "float": dtypes.FLOAT32,
    "double": dtypes.FLOAT64,
    "int": dtypes.INT32,
    "long": dtypes.INT64,
}
_COMPLEX64 = dtypes.BY_NAME["complex64"]
# The numbers that JSON has no syntax for.
_NUMBER_IN_A_STRING = re.compile(r"[-+]?(nan|inf|infinity)|[-+(]?\d[-+.e\d]*j\)?", re.IGNORECASE)


def dtype_named(name: str) -> dtypes.DType:
    known = dtypes.BY_NAME | _TORCH_NAMES
    if name.lower() not in known:
        hint = did_you_mean(name, dtypes.BY_NAME) or "; write a name such as float32 or int64"
        raise LoadError(f"unknown dtype {name}{hint}")
    return known[name.lower()]


def to_array(data: Any, dtype: dtypes.DType | None, shape: tuple[int, ...] | None) -> Array:
    """Makes an array of `data`, which is nested like `shape`, or flat, or one value for all."""
    items, nesting = _flatten(data)
    array = _vector(items, _inferred_dtype(items) if dtype is None else dtype)
    if shape is None or shape == nesting:
        return array.reshape(nesting)
    if not nesting:
        return np.full(shape, array[0], array.dtype)
    if array.dtype in dtypes.COMPLEX and nesting == (*shape, 2) and not np.imag(array).any():
        return (
            np.real(array).copy().view(array.dtype).reshape(shape)
        )  # Pairs of real and imaginary.
    if len(nesting) > 1 or len(items) != math.prod(shape):
        raise LoadError(
            f"it has the shape {format_shape(nesting)} ({len(items)} values), but the declared "
            f"shape is {format_shape(shape)} ({math.prod(shape)} values)"
        )
    return array.reshape(shape)


def _flatten(data: Any) -> tuple[list[Any], tuple[int, ...]]:
    items, nesting = [data], []
    while list in map(type, items):
        lengths = {len(item) if isinstance(item, list) else -1 for item in items}
        if -1 in lengths:
            raise LoadError(f"it mixes lists and single values at depth {len(nesting)}")
        if len(lengths) > 1:
            raise LoadError(f"its rows differ in length: {min(lengths)} and {max(lengths)}")
        if len(nesting) == MAX_RANK:
            raise LoadError(f"it has more than {MAX_RANK} axes, which is the limit")
        nesting += lengths
        items = list(chain.from_iterable(items))
    return items, tuple(nesting)


def _inferred_dtype(items: Sequence[Any]) -> dtypes.DType:
    if set(map(type, items)) == {str} and not all(map(_NUMBER_IN_A_STRING.fullmatch, items)):
        return dtypes.STRING
    types = {type(_number(item)) for item in items}
    by_rank = ((complex, _COMPLEX64), (float, dtypes.FLOAT32), (int, dtypes.INT64))
    lowest = dtypes.BOOL if items else dtypes.FLOAT32
    return next((dtype for kind, dtype in by_rank if kind in types), lowest)


def _number(item: Any) -> Any:
    if isinstance(item, int | float):
        return item
    if isinstance(item, dict) and item.keys() == {"real", "imag"}:
        return complex(*_vector([item["real"], item["imag"]], dtypes.FLOAT64))
    if isinstance(item, str):
        for kind in (int, float, complex):
            with suppress(ValueError):
                return kind(item)
    raise LoadError(f"{excerpt(item)} is not a number")


def _vector(items: list[Any], dtype: dtypes.DType) -> Array:
    if dtype == dtypes.STRING:
        for item in items:
            if not isinstance(item, str):
                raise LoadError(f"{excerpt(item)} is not a string")
        return np.array(items, dtype)
    numbers, fits = [_number(item) for item in items], _fit_test(dtype)
    for item, number in zip(items, numbers):
        if not fits(number):
            raise LoadError(f"{excerpt(item)} does not fit the dtype {dtype.name}")
    widest = dtypes.FLOAT64 if dtype in dtypes.FLOATS else dtypes.native(dtype)
    with np.errstate(all="ignore"):
        return np.array(numbers, widest).astype(dtype)


def _fit_test(dtype: dtypes.DType) -> Callable[[Any], bool]:
    if dtype in dtypes.INEXACT:
        kinds = float | complex if dtype in dtypes.COMPLEX else float
        return lambda x: (
            abs(x) <= sys.float_info.max if isinstance(x, int) else isinstance(x, kinds)
        )
    low, high = dtypes.finite_range(dtype)
    return lambda x: not isinstance(x, complex) and low <= x <= high and x == int(x)
