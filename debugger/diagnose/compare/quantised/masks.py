"""Finds an attention mask that the quantiser has lost: no scale holds its minus infinity."""

import numpy as np

from .....engine.ir.graph import Node
from .....engine.values import Value
from ..difference import Difference
from ..gradients import is_real
from ..relations import MASK

MASK_CURE = "keep it and its readers in float, or mask with a mild number such as -30"


def lost_constant(node: Node, name: str, ours: Value, theirs: Value) -> Difference | None:
    """For a constant of the node, given the other side's."""
    if node.graph.quantisation_of(name) and is_real(theirs) and theirs.min() <= MASK < ours.min():
        return _lost(node, f"its mask of {theirs.min():.3g} is quantised to {ours.min():.3g}")
    return None


def lost_choice(node: Node) -> Difference | None:
    """For a node that chooses between a mask and 0, which shows it without another side."""
    graph, choices = node.graph, node.inputs[1:]
    are_coded = [name in graph.constants and bool(graph.quantisation_of(name)) for name in choices]
    if are_coded != [True, True] or graph.types[node.inputs[0]].dtype != bool:
        return None
    first, second = (graph.numbers(name, graph.constants[name]) for name in choices)
    if not np.allclose(first, second, 0, 1e-6):
        return None
    return _lost(node, f"both constants that it chooses between are quantised to {first.min():.3g}")


def _lost(node: Node, what: str) -> Difference:
    text = f"a mask is lost, and hides nothing: {what}"
    likeness, title = ("mask", node), "A mask is lost"
    return Difference(
        text, node, None, cure=MASK_CURE, likeness=likeness, may_be_rounding=True, title=title
    )
