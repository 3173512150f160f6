"""How a format makes a file of some of its nodes, for an engine to run."""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..values import Array, Value
from .graph import Graph, Model, Node
from .scheduling import build_graph

REPRODUCER_MARK = "graphdbg repro"  # A reproducer's model holds these words.


@dataclass(frozen=True, eq=False)
class Cut:
    """Some nodes of one graph, in order, with the values that cross the edge."""

    nodes: Sequence[Node]
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]  # None for one that is not known.
    # Only for nodes of a body, or of an edited run: the weights that are not the main graph's own.
    weights: Mapping[str, Value] | None = None
    omitted: Collection[str] = ()  # What they read, and a function's caller has left out.


class Cutter:
    """Writes the parts of one model. Where a method takes a cut, None stands for the whole."""

    suffix = ""  # Of the files that it writes.
    # Whether only the format's own engine reads them, which then runs the whole model around them.
    runs_in_place = False

    def __init__(self, model: Model) -> None:
        self.model = model

    def own_file(self) -> Path | None:
        """The user's file, if an engine can run it as it is and gives our names."""
        return None

    def code_for_whole(self) -> str:
        """Python for what an engine opens, where there is no such file."""
        return repr(str(self.model.files[0]))

    def is_weight(self, node: Node) -> bool:
        """Whether an engine takes its result for a constant, so that it goes with its readers."""
        return node.is_constant

    def makers_of_weights(self, readers: Sequence[Node]) -> set[Node]:
        """The nodes that come along with these."""
        makers = [
            maker
            for node in readers
            for name in node.reads
            for maker in node.graph.producers.get(name, ())
            if self.is_weight(maker)
        ]
        return {*makers, *self.makers_of_weights(makers)} if makers else set()

    def write(self, cut: Cut | None, file: Path) -> None:
        """Files in one folder may share their weights."""
        raise NotImplementedError

    def write_reproducer(
        self, cut: Cut | None, file: Path, inputs: Mapping[str, Value]
    ) -> Mapping[str, Value]:
        """A file that holds `REPRODUCER_MARK`. Returns the inputs that it still needs."""
        raise NotImplementedError

    def load(self, cut: Cut) -> Model:
        """The part as a model that graphdbg can run. It shares the whole's weights."""
        whole, source, nodes = self.model, cut.nodes[0].graph, list(map(_copied_node, cut.nodes))
        layers: Any = cut.weights, source.constants
        constants, types = ChainMap(*layers) if cut.weights else source.constants, source.types
        graph = build_graph("part", list(cut.inputs), list(cut.outputs), nodes, constants, types)
        graph.packed = {} if cut.weights else source.packed
        return Model(graph, whole.format, whole.files, parsed=whole.parsed)

    def listing(self, cut: Cut | None) -> str:
        """The nodes as text, for a report."""
        return "\n".join(
            f"{', '.join(node.outputs)} = {node.op}({', '.join(node.inputs)})"
            for node in (cut or self.model.graph).nodes
        )

    def probe(self, weight: Array | None = None) -> Model | None:
        """A model of the same versions that gives `y = x @ weight`, or else the scalar `y = x`."""
        return None


def cutter_of(model: Model) -> Cutter:
    """For a format that cannot be cut, one that knows only the whole."""
    return model.format.cutter(model) or Cutter(model)


def _copied_node(node: Node) -> Node:
    """A model numbers its nodes, so two cannot share one."""
    bodies = {key: _copied_graph(body) for key, body in node.bodies.items()}
    return replace(node, bodies=bodies, frees=())


def _copied_graph(graph: Graph) -> Graph:
    return replace(graph, nodes=list(map(_copied_node, graph.nodes)))
