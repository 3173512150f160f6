"""What two models have in common, however that was found."""

from typing import NamedTuple

from ..ir.graph import Graph, Node
from .layouts import Layout


class Named(NamedTuple):
    """A tensor, by the graph that defines it: bodies may reuse a name."""

    graph: Graph
    name: str


class Pairing:
    def __init__(self) -> None:
        self.meanings: dict[Named, Named] = {}  # Their tensor for each of ours.
        self.layouts: dict[Named, Layout | None] = {}  # What brings theirs to our shape.
        self.sources: dict[Named, Named] = {}  # For a tensor of ours that only recodes one: that.
        self.twins: dict[Node, Node] = {}  # Our node for one of theirs.
        self.graphs: dict[Graph, Graph] = {}  # Our graph for one of theirs.

    def their_name(self, graph: Graph, name: str) -> str | None:
        meaning = self.meanings.get(Named(graph, name))
        return meaning and meaning.name
