"""Follows an input into the graph, to learn which values its readers accept."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..ir.graph import Graph, Model, Node, ValueType


def readers(model: Model, name: str) -> Iterator[tuple[Node, int]]:
    """Each node that gets the input's values unchanged, and at which of its inputs."""
    pending = [(model.graph, name)]
    seen = set(pending)
    for graph, value in pending:
        for node in graph.consumers.get(value, ()):
            reached = [(body, value) for body in node.bodies.values() if value in body.captures]
            for position in [at for at, operand in enumerate(node.inputs) if operand == value]:
                yield node, position
                if node.traits.moves == "all" or (node.traits.moves == "first" and position == 0):
                    reached += [(graph, output) for output in node.outputs]
                for body in node.bodies.values():
                    reached += [(body, inner) for inner in body.inputs[position : position + 1]]
            pending += [place for place in reached if place not in seen]
            seen.update(reached)


def known_shape(model: Model, graph: Graph, name: str) -> tuple[int | None, ...]:
    """The sizes that the file states for a value or the weight it is decoded from; () if none."""
    graph = graph if graph.defines(name) else model.graph
    while (declared := graph.types.get(name, ValueType()).shape) is None:
        producer = graph.producers.get(name, [None])[0]
        if producer is None or not graph.in_order:
            return ()
        if not producer.traits.recodes or not producer.inputs:
            value = producer.attrs.get("value") if producer.is_constant else None
            return value.shape if isinstance(value, np.ndarray) else ()
        name = producer.inputs[0]
    return tuple(size if isinstance(size, int) else None for size in declared)


def index_limit(model: Model, name: str, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    """The size of the smallest table that the input indexes, taking an unknown one as 1."""
    limits = []
    for node, position in readers(model, name):
        index = next((index for index in node.traits.indices if index.position == position), None)
        if index is None or index.table >= len(node.inputs):
            continue
        table = node.inputs[index.table]
        shape = shapes.get(table) or known_shape(model, node.graph, table)
        axis = node.attrs.get("axis", node.attrs.get("dim", index.axis))
        if index.axis is None:
            limits.append(min((size or 1 for size in shape), default=1))
        else:
            is_known = isinstance(axis, int) and -len(shape) <= axis < len(shape)
            limits.append((shape[axis] if is_known else None) or 1)
    return min(limits, default=None)
