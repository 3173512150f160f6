"""Finds the runs of nodes that can be computed in one go."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ..execution.dispatch import Dispatcher
from ..ir.graph import Graph, Node
from ..ops.registry import find_op

# A breakpoint takes its whole group apart, so groups stay short.
MAX_SPAN = 64

_PRODUCTS = {
    "MatMul",
    "Gemm",
    "Conv",
    "ConvTranspose",
    "matmul",
    "batch_matmul",
    "linear",
    "conv2d",
}
# Ops of graph files say so themselves, by the trait `fusible`.
_ELEMENTWISE = {
    *("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "Clip", "Where"),
    *("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Reciprocal", "Sqrt", "Erf", "Cast"),
    *("Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan"),
    *("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh", "IsNaN", "IsInf"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
    *("Relu", "LeakyRelu", "PRelu", "ThresholdedRelu", "Elu", "Selu", "Celu", "Gelu", "Mish"),
    *("Sigmoid", "HardSigmoid", "Swish", "HardSwish", "Softplus", "Softsign", "Shrink"),
    *("BatchNormalization", "batch_norm", "batch_norm2d"),
}


@dataclass(frozen=True, slots=True, eq=False)
class Group:
    """Neighbours in execution order. Only the last one's result is read outside them."""

    number: int  # From 1.
    span: tuple[Node, ...]  # With the constants that stand between them.

    @property
    def nodes(self) -> list[Node]:
        return [node for node in self.span if not node.is_constant]

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.op for node in self.nodes)


class Plan:
    """A model's groups, in every body too. Only our own definitions are fused."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        graphs = dispatcher.model.graphs if dispatcher.backend == "numpy" else []
        spans = [span for graph in graphs if graph.in_order for span in self._spans(graph)]
        self.groups = [Group(number, span) for number, span in enumerate(spans, 1)]
        self.group_of = {node: group for group in self.groups for node in group.span}
        self.starting_at = {group.span[0]: group for group in self.groups}

    def _spans(self, graph: Graph) -> Iterator[tuple[Node, ...]]:
        nodes = graph.nodes
        joins = [node.is_constant or self._is_elementwise(node) for node in nodes]
        last_reads = _last_reads(graph)
        end = -1
        for start, node in enumerate(nodes):
            if start > end and not node.is_constant and (joins[start] or self._is_product(node)):
                end = _longest_run(nodes, start, joins, last_reads)
                if end > start:
                    yield tuple(nodes[start : end + 1])

    def _is_product(self, node: Node) -> bool:
        return node.op in _PRODUCTS and self._is_ours(node)

    def _is_elementwise(self, node: Node) -> bool:
        traits = node.definition.traits if node.definition else ()
        return (node.op in _ELEMENTWISE or "fusible" in traits) and self._is_ours(node)

    def _is_ours(self, node: Node) -> bool:
        if node.domain or len(node.outputs) != 1:
            return False
        own = node.definition or find_op(node.op, node.opset)
        return own is not None and own is self._dispatcher.definition(node)


def _last_reads(graph: Graph) -> dict[str, int]:
    """Positions by value. The graph's outputs, and values that nothing reads, are left out."""
    return {
        name: node.position
        for node in graph.nodes
        for name in node.frees
        if name not in node.outputs
    }


def _longest_run(
    nodes: list[Node], start: int, joins: list[bool], last_reads: dict[str, int]
) -> int:
    """The last position up to which every result is used up on the way."""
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
