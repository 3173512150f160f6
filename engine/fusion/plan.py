"""Finds the runs of nodes that can be computed in one go."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from ..execution.dispatch import Dispatcher
from ..execution.recipes import Recipes
from ..ir.graph import Graph, Node
from ..ops.registry import own_definition
from .recipes import GroupRecipes

# A breakpoint takes its whole group apart, so groups stay short.
MAX_SPAN = 64


@dataclass(frozen=True, eq=False)
class Group:
    """Neighbours in execution order. Only the last one's result is read outside them."""

    number: int  # From 1.
    span: tuple[Node, ...]  # With the constants that stand between them.
    plan: "Plan"

    @cached_property
    def recipes(self) -> GroupRecipes:
        return GroupRecipes(self.plan.dispatcher, self.span, self.plan.recipes_by_kind)

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.span if not node.is_constant]

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.op for node in self.nodes)


class Plan:
    """A model's groups, in every body too. Only our own definitions are fused."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        self.recipes_by_kind: dict[Hashable, Recipes] = {}
        graphs = dispatcher.model.graphs if dispatcher.backend == "numpy" else []
        spans = [span for graph in graphs if graph.in_order for span in self._spans(graph)]
        self.groups = [Group(number, span, self) for number, span in enumerate(spans, 1)]
        self.group_of = {node: group for group in self.groups for node in group.span}
        self.starting_at = {group.span[0]: group for group in self.groups}

    def _spans(self, graph: Graph) -> Iterator[tuple[Node, ...]]:
        nodes = graph.nodes
        joins = [node.is_constant or self._fuses(node, "joins") for node in nodes]
        last_reads = _last_reads(graph)
        end = -1
        for start, node in enumerate(nodes):
            if start > end and (self._fuses(node, "joins") or self._fuses(node, "starts")):
                end = _longest_run(nodes, start, joins, last_reads)
                if end > start:
                    yield tuple(nodes[start : end + 1])

    def _fuses(self, node: Node, role: str) -> bool:
        """Whether the node has this role in a group, and our own definition is what runs it."""
        if node.traits.fusion != role or len(node.outputs) != 1:
            return False
        if node in self.dispatcher.dequantisers:  # A group would compute it again.
            return False
        return self.dispatcher.definition(node) is own_definition(node)


def _last_reads(graph: Graph) -> dict[str, int]:
    """The position of each value's last reader. Outputs and unread values are left out."""
    return {
        name: node.position
        for node in graph.nodes
        for name in node.frees
        if name not in node.outputs
    }


def _longest_run(
    nodes: list[Node], start: int, joins: list[bool], last_reads: dict[str, int]
) -> int:
    """Where the longest group from `start` ends: only its last result may be read after it."""
    limit = min(start + MAX_SPAN, len(nodes))
    end = start
    needed_until = last_reads.get(nodes[start].outputs[0], math.inf)
    for at in range(start + 1, limit):
        if needed_until >= limit or not joins[at]:
            break
        if not nodes[at].is_constant:
            end = at if needed_until == at else end
            needed_until = max(needed_until, last_reads.get(nodes[at].outputs[0], math.inf))
    return end
