"""On which side a decoder needs the padding of a batch, and how to move it there."""

from collections.abc import Collection, Mapping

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
    """Those values that have an element for each token, reordered; or none, if in order."""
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


def rows_alone(
    values: Mapping[str, Value], mask: Array, by_token: Collection[str | None]
) -> list[dict[str, Value]]:
    """Each row as a batch of one. The inputs that go `by_token` lose their padding."""

    def own(name: str, value: Value, row: int) -> Value:
        if name in by_token and value.shape[-2:] == mask.shape:
            return value[..., row : row + 1, mask[row] != 0]
        return value[row : row + 1] if np.shape(value)[:1] == mask.shape[:1] else value

    rows = range(len(mask))
    return [{name: own(name, value, row) for name, value in values.items()} for row in rows]
