"""A value during lowering: an operand of the program, with an example of what it will hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..formats.program.spelling import type_of
from ..ir.graph import ValueType
from ..tracing.tensor import Tensor
from ..values import Value, describe


class Placeholder(Tensor):
    """`source` is the operand. The flags say how much of the example holds for other inputs.

    `fixed`: its numbers, which come from shapes and constants alone. `sized`: its shape.
    `optional`: not even that it is there, since it is none on some path.
    """

    __slots__ = ("fixed", "optional", "sized")

    def __init__(
        self,
        value: Value,
        source: str | None,
        *,
        fixed: bool = False,
        sized: bool = True,
        optional: bool = False,
    ) -> None:
        super().__init__(value, source)
        self.fixed, self.sized, self.optional = fixed, sized, optional

    @property
    def shape(self) -> tuple[int, ...]:
        self._require_sized()
        return self.value.shape

    @property
    def size(self) -> int:
        self._require_sized()
        return self.value.size

    @property
    def dtype(self) -> dtypes.DType:
        # Every primitive asks a symbol for it, also those that take sequences.
        return getattr(self.value, "dtype", dtypes.STRING)

    def _require_sized(self) -> None:
        if not self.sized:
            raise OpError("it needs the shape of a value whose shape depends on the input data")

    @property
    def declared(self) -> ValueType:
        declared = type_of(self.value)
        if not self.sized:
            declared = replace(declared, shape=None)
        return replace(declared, optional=True) if self.optional else declared

    def at(self, source: str | None, **changes: bool) -> Placeholder:
        """The same value as another operand."""
        flags = {"fixed": self.fixed, "sized": self.sized, "optional": self.optional} | changes
        return Placeholder(self.value, source, **flags)


def known(tensor: Tensor | None) -> Placeholder:
    """A tensor as a placeholder. One that is not a placeholder yet becomes a literal."""
    if isinstance(tensor, Placeholder):
        return tensor
    return Placeholder(None if tensor is None else tensor.value, None, fixed=True)


def layout(value: Value) -> Any:
    """A value's dtypes and shapes.

    If two values agree in these, the same instructions suit both.
    """
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape
    return [layout(item) for item in value] if isinstance(value, list) else type(value)


def either(choices: Sequence[Placeholder]) -> Placeholder:
    """What is known of a value that comes by one of several paths. It is no operand yet."""
    present = [choice for choice in choices if choice.value is not None]
    if len(choices) == 1 or not present:
        return choices[0].at(None)
    first = present[0].value
    for choice in present:
        if _kind(choice.value) != _kind(first):
            raise OpError(
                f"a result is {describe(first)} on one path and {describe(choice.value)} on another"
            )
    sized = all(choice.sized and layout(choice.value) == layout(first) for choice in present)
    optional = any(choice.optional or choice.value is None for choice in choices)
    return Placeholder(first, None, sized=sized, optional=optional)


def _kind(value: Value) -> object:
    return (value.dtype, value.ndim) if isinstance(value, np.ndarray) else type(value)
