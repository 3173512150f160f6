"""What `why` follows, an element or a size, and what a rule says about one."""

from __future__ import annotations

import cmath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ....engine.ir.quantisation import Quantisation
from ....engine.tracing.tensor import Tensor
from ....engine.values import Array, Value, format_shape
from ...results.scan import NonfiniteKind

Index: TypeAlias = tuple[int, ...]
Number: TypeAlias = Any  # A Python number or a string; None where there is no such part.


@dataclass(frozen=True, slots=True)
class Part:
    """The element at `index`, or the size of `axis`.

    `item` first picks from a sequence, and `key` then from a map.
    """

    index: Index = ()
    axis: int | None = None
    item: int | None = None
    key: int | str | None = None

    def array_in(self, value: Value) -> Array | None:
        if self.item is not None:
            value = value[self.item] if isinstance(value, list) and self.item < len(value) else None
        if isinstance(value, dict) and self.key in value:
            return np.asarray(value[self.key])
        return value if isinstance(value, np.ndarray) else None

    def number_in(self, value: Value) -> Number:
        array = self.array_in(value)
        if array is None:
            return None
        if self.axis is not None:
            return array.shape[self.axis] if self.axis < array.ndim else None
        fits = len(self.index) == array.ndim and all(map(int.__lt__, self.index, array.shape))
        return array.item(self.index) if fits else None

    def of(self, name: str) -> str:
        tensor = name if self.item is None else f"{name}[{self.item}]"
        if self.key is not None:
            return f"{tensor}[{self.key!r}]"
        if self.axis is not None:
            return f"{tensor}.shape[{self.axis}]"
        return tensor + format_shape(self.index) if self.index else tensor


class Read(NamedTuple):
    """A part of a tensor inside a node."""

    tensor: Tensor
    part: Part

    @property
    def number(self) -> Number:
        return self.part.number_in(self.tensor.value)


def element(tensor: Tensor, index: Iterable[Any]) -> Read:
    return Read(tensor, Part(tuple(map(int, index))))


def size(tensor: Tensor, axis: int) -> Read:
    return Read(tensor, Part(axis=axis % tensor.ndim))


class Cause(NamedTuple):
    """What made a part of an instruction's result.

    With no `text` the first read was only moved, and any others chose it. With no reads, the
    trail ends here.
    """

    reads: Sequence[Read] = ()
    text: str = ""
    is_guess: bool = False  # The read is in the right tensor, but may be another element of it.


def kind_of(number: Number) -> NonfiniteKind | None:
    if not isinstance(number, float | complex) or cmath.isfinite(number):
        return None
    return "nan" if cmath.isnan(number) else "inf"


def is_same(first: Number, second: Number) -> bool:
    return first == second or kind_of(first) == kind_of(second) == "nan"


def spell(number: Number) -> str:
    return f"{number:.6g}" if isinstance(number, float | complex) else repr(number)[:40]


def spell_stored(number: Number, part: Part, how: Quantisation | None) -> str:
    """A part of a named tensor, whose elements may be codes."""
    if how is None or part.axis is not None or type(number) is not int:
        return spell(number)
    return f"{spell(how.number_at(part.index, number))} (code {number})"


def severity(array: Array) -> Array:
    """2 for a NaN, 1 for an infinity and 0 for the rest."""
    if array.dtype.hasobject:
        return np.zeros(array.shape, np.int8)
    return np.isnan(array) * np.int8(2) + np.isinf(array)


def same_array(part: Part, value: Value, candidate: Value) -> Part | None:
    """The part as one of `candidate`, if that is the very same tensor or a sequence with it."""
    array = part.array_in(value)
    items = enumerate(candidate) if isinstance(candidate, list) else [(None, candidate)]
    return next((Part(part.index, part.axis, at) for at, each in items if each is array), None)
