"""One running graph: where it stands and the values that are still needed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from ..ir.control import Unwind
from ..ir.graph import Graph, Node
from ..values import Value

MAX_DEPTH = 2000
END = -1

# For each frame, outermost first: its node's index (or END), and which pass over the graph it is.
# Unlike a count of steps, a place keeps its meaning when an edit changes the path taken before it.
Place: TypeAlias = tuple[tuple[int, int], ...]


@dataclass(slots=True)
class Frame:
    graph: Graph
    values: dict[str, Value]
    born: int  # The clock when it was entered.
    state: Any = None  # Belongs to the control that entered it.
    iteration: int | None = None
    position: int = 0
    laps: int = 0  # Backward jumps taken.
    unwinding: Unwind | None = None

    @property
    def node(self) -> Node | None:
        nodes = self.graph.nodes
        return nodes[self.position] if self.position < len(nodes) else None

    @property
    def place(self) -> tuple[int, int]:
        node = self.node
        return END if node is None else node.index, (self.iteration or 0) + self.laps

    def copy(self) -> Frame:
        return Frame(
            self.graph,
            self.values.copy(),
            self.born,
            self.state,
            self.iteration,
            self.position,
            self.laps,
            self.unwinding,
        )
