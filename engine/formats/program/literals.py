"""Reads types, literals and the values of parameters."""

import math
from typing import Any

import numpy as np

from ... import dtypes
from ...errors import did_you_mean
from ...ir.graph import MAX_NESTING, ValueType
from ...values import Array, Dim, Value, format_shape, freeze
from .syntax import WORD_VALUES
from .tokens import NUMBER, Tokens


class _Bits(int):
    """A number in hexadecimal. As a float's data it is the bit pattern."""


def parse_type(tokens: Tokens) -> ValueType:
    optional = tokens.accept("optional")
    if tokens.accept("map"):
        return ValueType(kind="map", optional=optional)
    is_sequence = tokens.accept("sequence")
    if is_sequence:
        tokens.expect("of")
    dtype = None if tokens.accept("?") else _dtype(tokens)
    shape = None if dtype is None else ()
    if tokens.accept("["):
        shape = _shape(tokens)
    return ValueType(dtype, shape, "sequence" if is_sequence else "tensor", optional)


def _dtype(tokens: Tokens) -> dtypes.DType:
    name = tokens.name("a dtype")
    if name.lower() not in dtypes.BY_NAME:
        raise tokens.fault(f"unknown dtype {name}{did_you_mean(name, dtypes.BY_NAME)}")
    return dtypes.BY_NAME[name.lower()]


def _shape(tokens: Tokens) -> tuple[Dim, ...] | None:
    def dim() -> Dim:
        if tokens.peek()[:1].isdecimal():
            return tokens.integer("a size")
        return None if tokens.accept("?") else tokens.name("a size, a symbol or ?")

    if tokens.accept("..."):
        tokens.expect("]")
        return None
    return tuple(tokens.until("]", dim))


def at_literal(tokens: Tokens) -> bool:
    return tokens.peek().isidentifier() and tokens.peek(1) in ("(", "[")


def parse_literal(tokens: Tokens) -> Value:
    """`float32(0.5)`, `int64([[1, 2], [3, 4]])`, `int64[2, 2]([1, 2, 3, 4])` or `none()`."""
    if tokens.accept("none"):
        tokens.expect("(")
        tokens.expect(")")
        return None
    dtype = _dtype(tokens)
    shape = tokens.until("]", lambda: tokens.integer("a size")) if tokens.accept("[") else None
    tokens.expect("(")
    if tokens.peek() == "...":
        raise tokens.fault("the listing left out this constant's data; `lower` writes it in full")
    data = parse_param(tokens, MAX_NESTING // 2)
    tokens.expect(")")
    try:
        return freeze(_array(data, dtype, shape))
    except (ValueError, OverflowError) as error:
        declared = dtypes.name_of(dtype) + ("" if shape is None else format_shape(shape))
        raise tokens.fault(f"the constant's data does not fit {declared}: {error}") from None


def _array(data: Any, dtype: dtypes.DType, shape: list[int] | None) -> Array:
    found, items = [], [data]
    while any(isinstance(item, tuple) for item in items):
        if len({len(item) if isinstance(item, tuple) else None for item in items}) > 1:
            raise ValueError("its rows differ in length")
        found.append(len(items[0]))
        items = [element for item in items for element in item]
    if shape is not None and found not in (shape, [math.prod(shape)]):
        raise ValueError(f"it has {len(items)} elements, in the shape {format_shape(found)}")
    array = np.empty(len(items), dtype)
    with np.errstate(all="ignore"):
        for at, item in enumerate(items):
            if not _store(array[at, ...], item):
                raise ValueError(f"{str(item)[:40]} is not a value of that type")
    return array.reshape(found if shape is None else shape)


def _store(element: Array, item: Any) -> bool:
    """Writes an item into an element. False if that would do more than round it."""
    dtype = element.dtype
    if not isinstance(item, str if dtype == dtypes.STRING else int | float | complex):
        return False
    if isinstance(item, complex) and dtype not in dtypes.COMPLEX:
        return False
    given: Any = item
    if dtype in dtypes.FLOATS and isinstance(item, _Bits):
        element.view(f"u{dtype.itemsize}")[...] = int(item)
    elif dtype in dtypes.INEXACT:
        exact = np.array(given, np.complex128 if dtype in dtypes.COMPLEX else np.float64)
        element[...] = exact.astype(dtype)
        return bool(np.isfinite(element) == np.isfinite(exact))
    elif dtype == dtypes.STRING:
        element[...] = item
    else:
        lowest, highest = dtypes.finite_range(dtype)
        if not lowest <= given <= highest or given != int(given):
            return False
        element[...] = int(given)
    return True


def parse_param(tokens: Tokens, room: int = MAX_NESTING) -> Any:
    """Reads a parameter's value. Lists become tuples, and may nest `room` levels deeper."""
    if room < 0:
        raise tokens.fault("the brackets are nested too deep")
    token = tokens.peek()
    if tokens.accept("["):
        return tuple(tokens.until("]", lambda: parse_param(tokens, room - 1)))
    if tokens.accept("("):
        return dict(tokens.until(")", lambda: parse_assignment(tokens, room - 1)))
    if NUMBER.fullmatch(token):
        return _number(tokens)
    if token.startswith('"'):
        return tokens.quoted()
    if at_literal(tokens):
        if room <= MAX_NESTING // 2:
            raise tokens.unexpected("a number")
        return parse_literal(tokens)
    word = tokens.name("a value")
    return WORD_VALUES.get(word.lower(), dtypes.BY_NAME.get(word.lower(), word))


def parse_assignment(tokens: Tokens, room: int = MAX_NESTING) -> tuple[str, Any]:
    name = tokens.name("a parameter's name")
    tokens.expect("=")
    return name, parse_param(tokens, room)


def _number(tokens: Tokens) -> complex:
    text = tokens.take().lower()
    if len(text) > 400:
        raise tokens.fault(f"a number has {len(text)} digits; the limit is 400")
    if "x" in text:
        return _Bits(text, 16)
    if text.lstrip("+-").isdecimal() and text != "-0":
        return int(text)
    return complex(text) if text.endswith("j") else float(text)
