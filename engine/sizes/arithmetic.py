"""The length of an axis: an int, a formula over symbols, or unknown.

All three take `+ - * // %`. A formula starts from a symbol, which `symbols` makes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from ..values import Dim

LARGEST = 2**63


class Unknown:
    """A size of which nothing is known. `Formula` extends it with what can be known."""

    __slots__ = ()

    is_named = False  # Whether it is written in the model's own symbols alone.

    def combine(self, operation: str, left: Size, right: Size) -> Size:
        return UNKNOWN

    def cancel(self, top: Size, bottom: Size) -> tuple[Size, Size]:
        return top, bottom

    def is_nonnegative(self, smallest_symbol: int) -> bool:
        return False

    def upper_bound(self) -> Size:
        return self

    def unclamped(self) -> tuple[Size, list[tuple[Size, int]]]:
        """The size with each `min(size, number)` replaced by `size`, and the pairs it replaced."""
        return self, []

    def substitute(self, sizes: Mapping[str, int]) -> Size:
        return self

    def symbols(self) -> list[str]:
        return []

    def __str__(self) -> str:
        return "?"

    def __add__(self, other: Size) -> Size:
        return self.combine("+", self, other)

    def __radd__(self, other: Size) -> Size:
        return self.combine("+", other, self)

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return other + self * -1

    def __mul__(self, other: Size) -> Size:
        return self.combine("*", self, other)

    def __rmul__(self, other: Size) -> Size:
        return self.combine("*", other, self)

    def __floordiv__(self, other: Size) -> Size:
        return self.combine("//", self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return self.combine("//", other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self


UNKNOWN = Unknown()

Size: TypeAlias = int | Unknown
Shape: TypeAlias = tuple[Size, ...]


def is_named(size: Size) -> bool:
    return isinstance(size, int) or size.is_named


def as_dim(size: Size) -> Dim:
    if isinstance(size, int):
        return size
    return str(size) if size.is_named else None


def same(a: Size, b: Size) -> bool:
    return a is not UNKNOWN and a == b


def at_most(a: Size, b: Size, smallest_symbol: int = 1) -> bool:
    """Whether a <= b is certain. By default no symbol is taken to be 0, to keep formulas short."""
    gap = b - a
    return gap >= 0 if isinstance(gap, int) else gap.is_nonnegative(smallest_symbol)


def below(a: Size, b: Size) -> bool:
    """Whether a < b is certain even if symbols are 0, as it must be to report a fault."""
    return at_most(a + 1, b, smallest_symbol=0)


def differ(a: Size, b: Size) -> bool:
    return a != b and (below(a, b) or below(b, a))


def minimum(a: Size, b: Size) -> Size:
    return a if at_most(a, b) else b if at_most(b, a) else _undecided("min", a, b)


def maximum(a: Size, b: Size) -> Size:
    return b if at_most(a, b) else a if at_most(b, a) else _undecided("max", a, b)


def _undecided(operation: str, a: Size, b: Size) -> Size:
    return next(size for size in (a, b) if isinstance(size, Unknown)).combine(operation, a, b)


def ceil_divide(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def in_lowest_terms(a: Size, b: Size) -> tuple[Size, Size]:
    """Divides both sizes by their common factors, if either is a formula."""
    formula = next((size for size in (a, b) if isinstance(size, Unknown)), UNKNOWN)
    return (a, b) if UNKNOWN in (a, b) or 0 in (a, b) else formula.cancel(a, b)
