"""Follows values through the graph. A node that reads only a shape passes nothing on."""

from collections.abc import Iterable

from .....engine.ir.graph import Graph, Model


def downstream(model: Model, names: Iterable[str]) -> set[str]:
    """These tensors, and all that are computed from their values, in bodies too."""
    reached = set(names)
    pending = [(model.graph, name) for name in reached]
    seen = set(pending)
    for graph, name in pending:
        for node in graph.consumers.get(name, ()):
            found = [] if node.traits.reads_only else [(graph, out) for out in node.outputs if out]
            for body in node.bodies.values():
                found += [(body, inner) for inner in (*body.inputs, name)]
            pending += [place for place in found if place not in seen]
            seen.update(found)
    return {name for _, name in seen}


def upstream(graph: Graph, names: Iterable[str]) -> set[str]:
    """These tensors, and all in their graph from whose values they are computed."""
    pending = list(names)
    reached = set(pending)
    for name in pending:
        for node in graph.producers.get(name, ()):
            found = set() if node.traits.reads_only else set(node.reads) - reached
            pending += found
            reached |= found
    return reached
