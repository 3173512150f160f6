"""Pairs the tensors that have the same name, and the bodies of nodes that do the same job."""

from collections.abc import Iterator

from ..ir.graph import Graph, Node
from .pairing import Named, Pairing


class ByName(Pairing):
    def __init__(self, ours: Graph, theirs: Graph) -> None:
        super().__init__()
        waiting = [(ours, theirs)]
        for graph, twin in waiting:
            self.graphs[twin] = graph
            # A program's slots are numbered, not named: only its outputs mean anything.
            offered = set(twin.names() if twin.in_order else twin.outputs)
            for name in offered.intersection(graph.names() if graph.in_order else graph.outputs):
                self.meanings[Named(graph, name)] = Named(twin, name)
            for node, match in _controls(graph, twin) if graph.in_order and twin.in_order else ():
                self.twins[match] = node
                for key in node.bodies.keys() & match.bodies.keys():
                    if self.graphs.get(match.bodies[key]) is not node.bodies[key]:
                        self.graphs[match.bodies[key]] = node.bodies[key]
                        waiting.append((node.bodies[key], match.bodies[key]))


def _controls(graph: Graph, twin: Graph) -> Iterator[tuple[Node, Node]]:
    """The nodes with bodies that share an output, or else a name."""
    theirs = [node for node in twin.nodes if node.bodies]
    by_output = {name: node for node in theirs for name in node.outputs if name}
    by_name = {node.name: node for node in theirs if node.name}
    for node in graph.nodes:
        candidates = [*map(by_output.get, node.outputs), by_name.get(node.name)]
        match = next(filter(None, candidates), None)
        if node.bodies and match and _feed_alike(node, match):
            yield node, match


def _feed_alike(node: Node, twin: Node) -> bool:
    """A body is not to blame for arguments that are swapped, or scanned another way."""
    captured = {name for body in node.bodies.values() for name in body.captures}
    pairs = zip(node.inputs, twin.inputs)
    moved = {(ours, theirs) for ours, theirs in pairs if ours != theirs and ours not in captured}
    is_swapped = any((theirs, ours) in moved for ours, theirs in moved)
    return not is_swapped and all(
        list(node.attrs.get(key, ())) == list(twin.attrs.get(key, ()))
        for key in ("scan_input_axes", "scan_input_directions")
    )
