"""What a primitive takes, read from its kernel's signature."""

import inspect
from collections.abc import Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

import numpy as np

from ...tracing.tensor import Primitive

_DESCRIPTIONS: dict[Any, str] = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a word or a string",
    NoneType: "none",
    np.dtype: "a dtype",
    np.ndarray: "a literal such as float32([1, 2])",
}


@cache
def keywords(primitive: Primitive) -> dict[str, inspect.Parameter]:
    """A primitive's keyword parameters, by name. One that takes any keyword has the entry `**`."""
    if not inspect.isfunction(primitive.kernel):
        return {}
    parameters = inspect.signature(primitive.kernel, eval_str=True).parameters.values()
    return {
        param.name if param.kind == param.KEYWORD_ONLY else "**": param
        for param in parameters
        if param.kind >= param.KEYWORD_ONLY
    }


def operand_counts(primitive: Primitive) -> tuple[int, int | None]:
    """The fewest and the most operands that a primitive takes. None for any number."""
    if not inspect.isfunction(primitive.kernel):
        return primitive.arity or 0, primitive.arity
    kernel = inspect.unwrap(primitive.kernel)
    return kernel.__code__.co_argcount - len(kernel.__defaults__ or ()), primitive.arity


def suits(value: Any, annotation: Any) -> bool:
    """Whether a value fits a kernel's annotation. One that is not understood admits anything."""
    kind, parts = _taken_apart(annotation)
    if kind is Union:
        return any(suits(value, part) for part in parts)
    if kind is Literal:
        return isinstance(value, str | int) and value in parts
    if kind is Sequence:
        return isinstance(value, tuple) and all(suits(item, parts[0]) for item in value)
    if kind is tuple and ... not in parts:
        fits = isinstance(value, tuple) and len(value) == len(parts)
        return fits and all(map(suits, value, parts))
    if kind is bool:
        return isinstance(value, int) and value in (0, 1)
    if kind is float:
        return isinstance(value, int | float)
    return kind not in _DESCRIPTIONS or isinstance(value, kind)


def describe_annotation(annotation: Any) -> str:
    kind, parts = _taken_apart(annotation)
    if kind is Union:
        return " or ".join(map(describe_annotation, parts))
    if kind is Literal:
        return " or ".join(map(str, parts))
    if kind is Sequence:
        return f"a list (each item {describe_annotation(parts[0])})"
    if kind is tuple and ... not in parts:
        return f"a list of {len(parts)} (each item {describe_annotation(parts[0])})"
    return _DESCRIPTIONS.get(kind, "any value")


@cache
def _taken_apart(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    kind = get_origin(annotation) or annotation
    if hasattr(kind, "__value__"):  # An alias, as NDArray is in some versions of NumPy.
        return _taken_apart(kind.__value__)
    return Union if kind is UnionType else kind, get_args(annotation)
