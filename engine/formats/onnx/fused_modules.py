"""Gives a module to the nodes that onnxruntime's tools made, whose own names tell none."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

import onnx

from ...ir.graph import Graph, Node
from ...ops.vendors import MICROSOFT, VENDOR_OPS
from .origins import origin_of


def place_fused_nodes(graph: Graph) -> None:
    for node in graph.nodes:
        is_fused = node.domain == MICROSOFT or (node.domain, node.op) in VENDOR_OPS
        if is_fused and not node.origin.module and node.inputs and node.outputs:
            module = _of_output(node) or _of_weights(node) or _of_neighbours(node)
            node.origin = replace(node.origin, module=module)


def _of_output(node: Node) -> str:
    """The output keeps the name that it got from the last node to be fused."""
    return origin_of(onnx.NodeProto(name=node.outputs[0])).module


def _of_weights(node: Node) -> str:
    weights = [name for name in node.inputs if name in node.graph.constants and "." in name]
    return _shared(name.rpartition(".")[0] for name in weights)


def _of_neighbours(node: Node) -> str:
    before = node.graph.producers.get(node.inputs[0], ())
    after = node.graph.consumers.get(node.outputs[0], ())
    return _shared(other.origin.module for other in (*before, *after)) if before and after else ""


def _shared(modules: Iterable[str]) -> str:
    """The innermost module that holds all of these."""
    levels = zip(*[module.split(".") for module in modules])
    return ".".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))
