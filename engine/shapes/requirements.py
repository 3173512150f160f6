"""What a rule asks of sizes. What cannot hold raises OpError; what may not is recorded."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ..errors import OpError
from ..sizes.arithmetic import (
    UNKNOWN,
    Size,
    Unknown,
    at_most,
    below,
    differ,
    in_lowest_terms,
    is_named,
    maximum,
    same,
)

# Makes the message of a fault, and is called only if there is one.
Why: TypeAlias = Callable[[], str]
Relation: TypeAlias = Literal["equal", "at most", "divisible", "broadcastable"]


@dataclass(frozen=True, slots=True)
class Requirement:
    relation: Relation
    left: Size
    right: Size

    def __str__(self) -> str:
        is_choice = self.relation == "broadcastable" and isinstance(self.right, int)
        return f"{self.left} is 1 or {self.right}" if is_choice else self.condition()

    def condition(self) -> str:
        """The requirement as text, as a graph file would declare it."""
        a, b = self.left, self.right
        match self.relation:
            case "equal":
                return f"{b} == {a}" if isinstance(a, int) else f"{a} == {b}"
            case "at most":
                return f"{b} >= {a}" if isinstance(a, int) else f"{a} <= {b}"
            case "divisible":
                return f"{_grouped(a)} % {_grouped(b)} == 0"
            case "broadcastable":
                return f"broadcastable({a}, {b})"

    def symbols(self) -> list[str]:
        sides = [side for side in (self.left, self.right) if isinstance(side, Unknown)]
        return list(dict.fromkeys(name for side in sides for name in side.symbols()))

    def is_broken(self, sizes: Mapping[str, int]) -> bool:
        a, b = (
            side if isinstance(side, int) else side.substitute(sizes)
            for side in (self.left, self.right)
        )
        if not isinstance(a, int) or not isinstance(b, int):
            return False
        match self.relation:
            case "equal":
                return a != b
            case "at most":
                return a > b
            case "divisible":
                return b == 0 or a % b != 0
            case "broadcastable":
                return a != b and 1 not in (a, b)


def _grouped(size: Size) -> str:
    return f"({size})" if " " in str(size) else str(size)


RECORDED: ContextVar[list[Requirement]] = ContextVar("recorded")


def _record(relation: Relation, a: Size, b: Size) -> None:
    if is_named(a) and is_named(b):
        RECORDED.get().append(Requirement(relation, a, b))


def require_equal(a: Size, b: Size, why: Why) -> Size:
    """Requires that a == b. Returns the one of which more is known."""
    if same(a, b):
        return a
    if differ(a, b):
        raise OpError(why())
    if (size := _equal_within_limits(a, b)) is not None:
        return size
    _record("equal", *in_lowest_terms(a, b))
    return max(a, b, key=lambda size: (isinstance(size, int), is_named(size), size is not UNKNOWN))


def require_at_most(a: Size, b: Size, why: Why) -> None:
    if below(b, a):
        raise OpError(why())
    if not at_most(a, b):
        _record("at most", a, b)


def require_divisible(a: Size, b: Size, why: Why) -> Size:
    """Requires that b divides a. Returns the quotient."""
    if b == 0 or differ(remainder := a % b, 0):
        raise OpError(why())
    if remainder != 0:
        _record("divisible", *in_lowest_terms(a, b))
    return a // b


def require_broadcastable(a: Size, b: Size, why: Why) -> Size:
    """Requires that two sizes broadcast. Returns the size of the result."""
    if same(a, b) or b == 1:
        return a
    if a == 1:
        return b
    if differ(a, b) and differ(a, 1) and differ(b, 1):
        raise OpError(why())
    if (size := _equal_within_limits(a, b)) is not None:
        return size
    a, b = (b, a) if isinstance(a, int) else (a, b)
    _record("broadcastable", a, b)
    if isinstance(b, int):
        return b
    return maximum(a, b) if is_named(a) and is_named(b) else UNKNOWN


def _equal_within_limits(a: Size, b: Size) -> Size | None:
    """Handles `min(n, 512) == n`, as from slicing a table: it requires n <= 512, and returns n."""
    for clamped, other in ((a, b), (b, a)):
        if isinstance(clamped, Unknown) and isinstance(other, Unknown):
            size, limits = clamped.unclamped()
            if same(size, other):
                for part, limit in limits:
                    _record("at most", part, limit)
                return other
    return None
