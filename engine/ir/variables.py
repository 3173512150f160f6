"""What the variables of a recorded Python program held, in terms of the graph's tensors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

# One of the classes here, a number, a string, None, an array, or a list or a dict of such.
Held: TypeAlias = Any


class Version(NamedTuple):
    name: str  # Of a tensor of the graph.
    writes: int  # How many of the writes to its memory that has seen.


class ViewOf(NamedTuple):
    """How to take a view again. Without a node, it is its base, element for element."""

    base: HeldTensor
    node: Any  # The node that first took it, or None.
    input: int = 0  # The base's position among that node's inputs.
    output: int = 0


@dataclass(eq=False, slots=True)
class HeldTensor:
    """One tensor object. A write gives it a new version, as does an op that returns it as it is."""

    versions: list[Version]
    view: ViewOf | None = None
    is_named: bool = False  # Some variable leads to it.

    @property
    def root(self) -> HeldTensor:
        """The owner of its memory."""
        owner = self
        while owner.view:
            owner = owner.view.base
        return owner


class HeldTuple(list[Held]):
    """A named tuple."""

    fields: tuple[str, ...] = ()


@dataclass(eq=False, slots=True)
class HeldModule:
    """Both lists are in order of time. An entry holds after its node; with None, from the start."""

    description: str  # Such as `a Linear`.
    attributes: list[tuple[Any, dict[str, Held]]] = field(default_factory=list)
    results: list[tuple[Any, Held]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Unrecorded:
    """Any other object."""

    description: str  # Such as `a DynamicCache`.


def tensors_in(held: Held) -> Iterator[HeldTensor]:
    if isinstance(held, HeldTensor):
        yield held
    elif isinstance(held, list | dict):
        for item in held.values() if isinstance(held, dict) else held:
            yield from tensors_in(item)
