"""Which steps give tensors their values, so that a search of the past knows where to look."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable
from typing import TypeAlias

from ...engine.ir.control import Enter, Outcome
from ...engine.ir.graph import Graph, Node

# What gives values their names: a node as it completes, or a graph as it is entered.
Writer: TypeAlias = Node | Graph


def writer_of(node: Node, outcome: Outcome) -> Writer:
    return outcome.graph if isinstance(outcome, Enter) else node


def writers_of(name: str, graphs: Iterable[Graph]) -> set[Writer]:
    writers: set[Writer] = set()
    for graph in graphs:
        writers.update(graph.producers.get(name, ()), [graph] * (name in graph.inputs))
    return writers


class Writes:
    """The clocks of each writer's first and last step, of all the steps ever taken."""

    def __init__(self) -> None:
        self._first: dict[Writer, int] = {}
        self._last: dict[Writer, int] = {}
        self.end = 0  # No step from this clock on is known.

    def note(self, writer: Writer, clock: int) -> None:
        """For a step that was not known."""
        self._first.setdefault(writer, clock)
        self._last[writer], self.end = clock, clock + 1

    def note_all(self, nodes: list[Node], clock: int) -> None:
        """For steps that follow each other from a clock on. The first may be known."""
        new, end = nodes[max(self.end - clock, 0) :], clock + len(nodes)
        clocks = range(end - len(new), end)
        deque(map(self._first.setdefault, new, clocks), maxlen=0)
        self._last.update(zip(new, clocks))
        self.end = max(self.end, end)

    def end_before(self, writers: Iterable[Writer], clock: int) -> int:
        """A clock from which on, up to the given one, none of them writes. 0 if none ever has."""
        ends = (self._last[one] + 1 for one in writers if self._first.get(one, clock) < clock)
        return min(max(ends, default=0), clock)

    def before(self, clock: int) -> Writes:
        """Without the steps from a clock on."""
        if clock >= self.end:
            return self
        kept = Writes()
        kept._first = {writer: at for writer, at in self._first.items() if at < clock}
        kept._last = {writer: min(self._last[writer], clock - 1) for writer in kept._first}
        kept.end = clock
        return kept
