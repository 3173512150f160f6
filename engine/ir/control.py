"""How a node steers the machine: it enters a body, jumps, or unwinds. None of this recurses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..values import Value
from .graph import Graph, Node


@dataclass(frozen=True, slots=True)
class Enter:
    """Run `graph` in a new frame, then call `resume` with `state`, which must never change."""

    graph: Graph
    arguments: Sequence[Value]
    state: Any = None
    iteration: int | None = None


@dataclass(frozen=True, slots=True)
class Jump:
    """Go on at another position of the same graph."""

    position: int


@dataclass(frozen=True, slots=True)
class Unwind:
    """Leave frames up to the nearest whose control catches `signal`, with `values` as results.

    When none does the run ends, and `values` are the model's outputs.
    """

    signal: str
    values: tuple[Value, ...]


# A tuple is the node's outputs: it is done.
Outcome: TypeAlias = tuple[Value, ...] | Enter | Jump | Unwind


class Control:
    """The meaning of a node with bodies or jumps. Both methods are pure."""

    catches: frozenset[str] = frozenset()

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        raise NotImplementedError

    def resume(
        self, node: Node, state: Any, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        """A body has ended: normally, or by a signal that this control catches."""
        return results


class Call(Control):
    """Runs the node's `body` once on its inputs."""

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        body = node.bodies["body"]
        omitted = [None] * (len(body.inputs) - len(inputs))
        return Enter(body, [*inputs, *omitted])


@dataclass(frozen=True, slots=True)
class Collected:
    """The values of each iteration so far, linked so that a checkpoint shares them."""

    values: tuple[Value, ...]
    earlier: Collected | None

    def rows(self) -> list[tuple[Value, ...]]:
        rows, link = [], self
        while link is not None:
            rows.append(link.values)
            link = link.earlier
        return rows[::-1]
