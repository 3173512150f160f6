"""Keeps from one run to the next the results that follow from weights and sizes alone."""

from collections.abc import Set
from operator import is_

import numpy as np

from ..ir.graph import Graph, Node
from ..primitives.finite import is_surely_finite, note_result
from ..values import Value, buffer_of
from .recipes import Recipes
from .unrolling import Cooked

_SMALL = 1 << 10  # Bytes.
_MOST_WEIGHTS = 1 << 26  # As float32, half of the default history, which would hold as many.


class Kept:
    """Takes the place of a node's recipes. It answers while the inputs are the very same arrays."""

    def __init__(self, recipes: Recipes, node: Node, *, at_any_size: bool) -> None:
        self._recipes, self._at_any_size = recipes, at_any_size
        self._by_shape = node.traits.reads_only == "shape"
        self._given: list[Value] = []
        self._cooked: Cooked | None = None
        self._is_finite = False

    def cook(self, inputs: list[Value]) -> Cooked | None:
        given = [getattr(x, "shape", None) for x in inputs] if self._by_shape else inputs
        if (kept := self._cooked) and (
            given == self._given if self._by_shape else all(map(is_, given, self._given))
        ):
            if self._is_finite:
                note_result(kept[0][0], 0)
            return kept
        self._given, self._cooked = [], None
        cooked = self._recipes.cook(inputs)
        held = [] if self._by_shape else inputs
        if cooked and (self._at_any_size or all(map(_costs_little, [*held, *cooked[0]]))):
            self._given, self._cooked = given, (cooked[0], [(name, 0.0) for name, _ in cooked[1]])
            self._is_finite = self._at_any_size and is_surely_finite(cooked[0][0])
        return cooked


def _costs_little(x: Value) -> bool:
    """To hold on to. A weight is there anyway."""
    if not isinstance(x, np.ndarray):
        return x is None
    return (buffer := buffer_of(x)).nbytes <= _SMALL or not buffer.flags.writeable


def dequantised_together(graph: Graph) -> Set[Node]:
    """The nodes that dequantise a weight before any such result is read, as quantisers order them.

    Their results are all live at once in any case. Keeping only so many leaves room for the
    history to grow as the others are freed.
    """
    nodes, results, room = set(), set(), _MOST_WEIGHTS
    for node in graph.nodes:
        if not results.isdisjoint(node.inputs):
            break
        is_on_weights = node.inputs and all(name in graph.constants for name in node.inputs if name)
        if node.traits.recodes == "dequantise" and is_on_weights:
            results.update(node.outputs)
            if (size := getattr(graph.constants.get(node.inputs[0]), "size", room + 1)) <= room:
                nodes.add(node)
                room -= size
    return nodes
