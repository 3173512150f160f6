"""Which of a graph's tensors count as parameters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...engine import dtypes
from ...engine.ir.graph import Graph, Node


class Weight(NamedTuple):
    name: str
    elements: int
    nbytes: int


def weights_of(graph: Graph) -> Iterator[Weight]:
    """Its initializers, from their types alone, and the weights that Constant nodes hold."""
    for name in graph.weights:
        declared = graph.types[name]
        count = math.prod(size for size in declared.shape or () if isinstance(size, int))
        size = count * (0 if declared.dtype is None else declared.dtype.itemsize)
        yield Weight(name, count, graph.packed[name].nbytes if name in graph.packed else size)
    for node in graph.nodes:
        if node.is_constant and node.outputs:
            yield from _held_by(node)


def _held_by(node: Node) -> Iterator[Weight]:
    """Scalars, and the int64 lists that are shapes and axes, are operands and not weights."""
    for key, held in node.attrs.items():
        value = np.asarray(held, dtypes.FLOAT32) if key == "value_floats" else held
        if isinstance(value, np.ndarray) and value.ndim > (value.dtype == dtypes.INT64):
            yield Weight(node.outputs[0], value.size, value.nbytes)
