"""What is known of a value before the run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import dtypes
from ..ir.graph import ValueType
from ..sizes.arithmetic import UNKNOWN, Shape, Size
from ..values import Array, Value

# The elements of a tensor up to this size are followed: they may be sizes, axes or scales.
MAX_ELEMENTS = 256
MAX_RANK = 64


class NotKnown(Exception):
    """A rule needs what only the run will tell, so its results are unknown."""


@dataclass(frozen=True, slots=True)
class Fact:
    dtype: dtypes.DType | None = None
    shape: Shape | None = None
    data: tuple[Any, ...] | None = None  # Row by row: numbers, and formulas among integers.
    container: ValueType | None = None  # For a sequence, a map or an optional, which has no shape.
    doubtful: bool = False  # It rests on an exporter's declaration, which may be stale.

    @property
    def dims(self) -> Shape:
        if self.shape is None:
            raise NotKnown
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def is_concrete(self) -> bool:
        return self.data is not None and all(isinstance(item, int | float) for item in self.data)

    def elements(self) -> tuple[Any, ...]:
        """All the elements of a small tensor, of which any may be unknown."""
        if self.data is not None:
            return self.data
        return (UNKNOWN,) * math.prod(small_shape(self.shape))

    def numbers(self) -> tuple[Any, ...]:
        if self.shape is not None and 0 in self.shape:
            return ()
        if not self.is_concrete:
            raise NotKnown
        return self.elements()

    def array(self) -> Array:
        return np.array(self.numbers(), self.dtype).reshape(small_shape(self.shape))

    def scalar(self) -> Size:
        return self.data[0] if self.data is not None and len(self.data) == 1 else UNKNOWN

    def truth(self) -> bool | None:
        value = self.scalar()
        return bool(value) if isinstance(value, int | float) else None


NOTHING = Fact()


def small_shape(shape: Shape | None) -> tuple[int, ...]:
    """The shape as numbers. Raises NotKnown unless it is small enough to follow the elements."""
    numbers = tuple(size for size in shape or () if isinstance(size, int))
    if numbers != shape or math.prod(numbers) > MAX_ELEMENTS:
        raise NotKnown
    return numbers


def fact_of(value: Value, kinds: str = "biuf") -> Fact:
    """All that a real value shows. A small array keeps its elements if it is of one of `kinds`."""
    if not isinstance(value, np.ndarray):
        return NOTHING
    followed = value.size <= MAX_ELEMENTS and value.dtype.kind in kinds
    return Fact(value.dtype, value.shape, tuple(value.ravel().tolist()) if followed else None)


def join(a: Fact, b: Fact) -> Fact:
    """What is known of a value that may be either a or b."""
    if a is b:
        return a
    shape = None
    if a.shape is not None and b.shape is not None and len(a.shape) == len(b.shape):
        shape = tuple(one if one == other else UNKNOWN for one, other in zip(a.shape, b.shape))
    return Fact(
        a.dtype if a.dtype is not None and b.dtype is not None and a.dtype == b.dtype else None,
        shape,
        a.data if a.data == b.data and a.shape == b.shape else None,
        a.container if a.container == b.container else None,
        a.doubtful or b.doubtful,
    )


def join_all(alternatives: Sequence[Sequence[Fact]]) -> list[Fact]:
    """Joins lists of results, position by position."""
    joined = list(alternatives[0])
    for other in alternatives[1:]:
        joined = [join(a, b) for a, b in zip(joined, other, strict=True)]
    return joined
