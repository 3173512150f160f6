"""On which side a decoder needs the padding of a batch, and how to move it there."""

from collections.abc import Mapping

import numpy as np

from ..ir.graph import Graph
from ..values import Array, Value, freeze


def pads_last(graph: Graph, mask: str) -> bool:
    """Whether attention gets the mask as a length for each row, as in onnxruntime-genai's models.

    Such a model takes the first tokens of a row for the real ones, whatever the mask marks.
    """

    def is_counted(graph: Graph, from_mask: set[str]) -> bool:
        for node in graph.nodes:
            at = node.traits.lengths_at
            if at is not None and from_mask.intersection(node.inputs[at : at + 1]):
                return True
            if any(is_counted(body, from_mask) for body in node.bodies.values()):
                return True
            if not node.traits.reads_only and not from_mask.isdisjoint(node.reads):
                from_mask.update(node.outputs)
        return False

    return is_counted(graph, {mask})


def with_padding_moved(
    values: Mapping[str, Value], mask: Array, to_the_end: bool
) -> dict[str, Array]:
    """Those values that have an element for each token, reordered. None if it is there already."""
    is_real = mask != 0
    order = np.argsort(~is_real if to_the_end else is_real, axis=1, kind="stable")
    is_in_order = (order == np.arange(mask.shape[1])).all()
    if is_in_order or (is_real[:, -1].all() and not to_the_end):
        return {}
    return {
        name: freeze(np.take_along_axis(value, np.broadcast_to(order, value.shape), -1))
        for name, value in values.items()
        if isinstance(value, np.ndarray) and value.shape[-2:] == mask.shape
    }
