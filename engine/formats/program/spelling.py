"""Writes names, values, types and instructions so that the parser reads back the same."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from ... import dtypes
from ...ir.graph import ValueType
from ...tracing.tensor import PRIMITIVES, Primitive
from ...values import Array, Dim, Value, format_shape
from .parameters import keywords
from .syntax import UNTYPED, WORD, WORD_VALUES, Function, Statement

# In elements: what a listing shows, and what `lower` keeps out of the file of weights.
LONGEST_LITERAL = 1000
LONGEST_INLINE = 16
_WORD = re.compile(WORD)
_NOT_TEXT = {*WORD_VALUES, *dtypes.BY_NAME, "inf", "infj", "nan", "nanj", "free"}


def quoted(text: str, mark: str = '"') -> str:
    def escaped(character: str) -> str:
        if character in (mark, "\\"):
            return f"\\{character}"
        return character if character.isprintable() else character.encode("unicode_escape").decode()

    return mark + "".join(map(escaped, text)) + mark


def spell_name(name: str) -> str:
    is_plain = _WORD.fullmatch(name) and name.lower() not in _NOT_TEXT
    return name if is_plain else quoted(name, "`")


def spell_operand(operand: str) -> str:
    return f"${spell_name(operand[1:])}" if operand.startswith("$") else operand


def type_of(value: Value) -> ValueType:
    if isinstance(value, np.ndarray):
        return ValueType(value.dtype, value.shape)
    if value is None:
        return ValueType(optional=True)
    return ValueType(kind="map" if isinstance(value, dict) else "sequence")


def spell_type(declared: ValueType) -> str:
    text = "?" if declared.dtype is None else dtypes.name_of(declared.dtype)
    if declared.shape is not None:
        text += format_shape([_spell_dim(size) for size in declared.shape])
    elif declared.dtype is not None:
        text += "[...]"
    text = {"tensor": text, "sequence": f"sequence of {text}", "map": "map"}[declared.kind]
    return f"optional {text}" if declared.optional else text


def _spell_dim(size: Dim) -> Dim:
    return spell_name(size) if isinstance(size, str) else size


def spell_literal(value: Value) -> str:
    if value is None:
        return "none()"
    if not isinstance(value, np.ndarray):
        return _placeholder(value)
    name = dtypes.name_of(value.dtype)
    if value.size == 0 or value.size > LONGEST_LITERAL:
        return f"{name}{format_shape(value.shape)}({'...' if value.size else '[]'})"
    return f"{name}({_spell_data(value)})"


def fits_in_line(value: Value) -> bool:
    if isinstance(value, np.ndarray):
        return value.size <= LONGEST_INLINE and value.flags.c_contiguous
    return value is None


def _spell_data(array: Array) -> str:
    if array.ndim:
        return _listed(_spell_data(array[at, ...]) for at in range(len(array)))
    if array.dtype in dtypes.COMPLEX:
        real, imaginary = _spell_float(np.real(array)), _spell_float(np.imag(array))
        return f"{real}{'' if imaginary.startswith('-') else '+'}{imaginary}j"
    if array.dtype in dtypes.FLOATS:
        text = _spell_float(array)
        bits = array.view(f"u{array.itemsize}")
        return text if _reads_as(text, array) else hex(bits.item())
    if array.dtype == dtypes.STRING:
        return quoted(str(array.item()))
    return str(array.item()).lower()


def _spell_float(scalar: Array) -> str:
    """A float in the fewest digits that read back the same, even by way of float64."""
    exact = float(scalar)
    if math.isnan(exact):
        return "-nan" if math.copysign(1, exact) < 0 else "nan"
    short = str(scalar[()])
    return short if _reads_as(short, scalar) else repr(exact)


def _reads_as(text: str, scalar: Array) -> bool:
    return np.array(float(text)).astype(scalar.dtype).tobytes() == scalar.tobytes()


def spell_param(value: Any) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case None | bool() | int() | float():
            return repr(value).lower()
        case str():
            return value if spell_name(value) == value else quoted(value)
        case np.dtype():
            return dtypes.name_of(value)
        case np.ndarray():
            return spell_literal(value)
        case list() | tuple() | range():
            return _listed(map(spell_param, value))
        case dict():
            return f"({', '.join(_assignments(value))})"
    return _placeholder(value)


def is_spellable(value: Any) -> bool:
    match value:
        case np.ndarray():
            return value.size <= LONGEST_LITERAL
        case list() | tuple():
            return all(map(is_spellable, value))
        case dict():
            return all(map(is_spellable, value.values()))
    return spell_param(value) != _placeholder(value)


def _placeholder(value: object) -> str:
    """Text for a value that a program cannot hold. The parser refuses it."""
    return f"<{type(value).__name__}>"


def _listed(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def _assignments(params: Mapping[str, Any]) -> list[str]:
    return [f"{spell_name(str(name))}={spell_param(value)}" for name, value in params.items()]


@cache
def _defaults(primitive: str) -> dict[str, str]:
    parameters = keywords(PRIMITIVES[primitive]).values()
    return {
        param.name: spell_param(param.default)
        for param in parameters
        if param.default is not param.empty
    }


def without_defaults(primitive: Primitive, params: Mapping[str, Any]) -> dict[str, Any]:
    defaults = _defaults(primitive.name)
    return {
        name: value
        for name, value in params.items()
        if name not in defaults or defaults[name] != spell_param(value)
    }


def spell_statement(statement: Statement) -> str:
    operands = [spell_operand(operand) for operand in statement.operands]
    targets = [spell_name(target) for target in statement.targets]
    if statement.primitive == "call":
        arguments = f"{targets[0]}({', '.join(operands)})"
    else:
        arguments = ", ".join([*operands, *targets, *_assignments(statement.params)])
    parts = [f"{', '.join(statement.results)} ="] if statement.results else []
    parts += [statement.primitive, arguments]
    if statement.types:
        parts += [":", ", ".join(map(spell_type, statement.types))]
    if statement.frees:
        parts += ["free", ", ".join(map(spell_operand, statement.frees))]
    return " ".join(filter(None, parts))


def spell_heading(function: Function) -> str:
    parameters = _declarations("$", function.parameters)
    outputs = f" -> {_declarations('', function.outputs)}" if function.outputs else ""
    return f"func {spell_name(function.name)}{parameters}{outputs} {{"


def _declarations(sigil: str, named: Mapping[str, ValueType]) -> str:
    entries = [
        sigil + spell_name(name) + ("" if declared == UNTYPED else f": {spell_type(declared)}")
        for name, declared in named.items()
    ]
    return f"({', '.join(entries)})"


def spell_function(function: Function) -> Iterator[str]:
    """The lines of a function. An instruction that came from a file keeps its text."""
    yield spell_heading(function)
    for statement in function.statements:
        if statement.label:
            yield f"{spell_name(statement.label)}:"
        if statement.remark:
            yield f"  # {statement.remark}"
        yield f"  {statement.text or spell_statement(statement)}"
    yield "}"
