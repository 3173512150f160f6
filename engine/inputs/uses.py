"""Follows an input into the graph, to learn which values its readers accept."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..ir.graph import Graph, Model, Node, ValueType

# Ops whose outputs hold only values of their first input. Native ops are spelled in lower case.
_MOVES = {"cast", "castlike", "concat", "expand", "flatten", "gather", "identity", "nop"}
_MOVES |= {"reshape", "slice", "split", "squeeze", "tile", "transpose", "unsqueeze"}
_KEEPS_SHAPE = {"Cast", "DequantizeLinear", "Identity", "QuantizeLinear"}

# By op and position of an input that is an index: the position of the table, and its usual axis.
_TABLES = {
    ("Gather", 1): (0, 0),
    ("GatherBlockQuantized", 1): (0, 0),
    ("GatherElements", 1): (0, 0),
    ("Scatter", 1): (0, 0),
    ("ScatterElements", 1): (0, 0),
    ("EmbedLayerNormalization", 0): (2, 0),
    ("EmbedLayerNormalization", 1): (4, 0),
    ("NegativeLogLikelihoodLoss", 1): (0, 1),
    ("SoftmaxCrossEntropyLoss", 1): (0, 1),
    ("cross_entropy", 1): (0, 1),
    ("gather", 1): (0, 0),
    ("scatter", 1): (0, 0),
}
# Their indices have one column for each axis.
_POINT_LOOKUPS = {("GatherND", 1), ("ScatterND", 1)}


def readers(model: Model, name: str) -> Iterator[tuple[Node, int]]:
    """Each node that gets the input's values unchanged, and at which of its inputs."""
    pending = [(model.graph, name)]
    seen = set(pending)
    for graph, value in pending:
        for node in graph.consumers.get(value, ()):
            reached = [(body, value) for body in node.bodies.values() if value in body.captures]
            for position in [at for at, each in enumerate(node.inputs) if each == value]:
                yield node, position
                if node.op.lower() in _MOVES and (position == 0 or node.op.lower() == "concat"):
                    reached += [(graph, output) for output in node.outputs]
                for body in node.bodies.values():
                    reached += [(body, each) for each in body.inputs[position : position + 1]]
            pending += [each for each in reached if each not in seen]
            seen.update(reached)


def known_shape(model: Model, graph: Graph, name: str) -> tuple[int | None, ...]:
    """The sizes that the file states for a value or the weight it is decoded from; () if none."""
    graph = graph if graph.defines(name) else model.graph
    while (declared := graph.types.get(name, ValueType()).shape) is None:
        producer = graph.producers.get(name, [None])[0]
        if producer is None or not graph.in_order:
            return ()
        if producer.op not in _KEEPS_SHAPE or not producer.inputs:
            value = producer.attrs.get("value") if producer.is_constant else None
            return value.shape if isinstance(value, np.ndarray) else ()
        name = producer.inputs[0]
    return tuple(size if isinstance(size, int) else None for size in declared)


def index_limit(model: Model, name: str, shapes: Mapping[str, tuple[int, ...]]) -> int | None:
    """The size of the smallest table that the input indexes, taking an unknown one as 1."""
    limits = []
    for node, position in readers(model, name):
        key = node.op, position
        table, axis = _TABLES.get(key, (0, 0))
        if (key not in _TABLES and key not in _POINT_LOOKUPS) or table >= len(node.inputs):
            continue
        shape = shapes.get(node.inputs[table]) or known_shape(model, node.graph, node.inputs[table])
        axis = node.attrs.get("axis", node.attrs.get("dim", axis))
        if key in _POINT_LOOKUPS:
            limits.append(min((size or 1 for size in shape), default=1))
        else:
            is_known = isinstance(axis, int) and -len(shape) <= axis < len(shape)
            limits.append((shape[axis] if is_known else None) or 1)
    return min(limits, default=None)
