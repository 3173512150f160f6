"""Puts each node in a module, such as `blk.5` or `blk.5.attn_q`, by its weights and its name."""

import re
from collections.abc import Container, Sequence

from ...ir.graph import Node
from ...ir.origin import NodeOrigin

_LAYER = re.compile(r"(?:\w+\.)?blk\.\d+")
_LAYER_IN_NAME = re.compile(r"(?:-|^cache_\w+?_l)(\d+)(?:_|$)")


def assign_modules(nodes: Sequence[Node], weights: Container[str]) -> None:
    modules: dict[str, str] = {}
    by_name, layer, prefix = {node.name: node for node in nodes}, "", ""
    for node in nodes:
        # Shared by all layers, as the factors of ROPE are, a weight has no say inside one.
        weight = next((name for name in node.inputs if name in weights), "")
        module, numbered = weight.rpartition(".")[0], _LAYER_IN_NAME.search(node.name)
        if in_layer := _LAYER.match(module):
            layer, prefix = in_layer[0], in_layer[0].rpartition("blk.")[0]
        elif numbered:  # A node may be named after a result of the layer before.
            number = max(int(numbered[1]), int(layer.rpartition(".")[2] or 0))
            module = layer = f"{prefix}blk.{number}"
        elif node.name.startswith("result_") and module.startswith("token_embd"):
            module, layer = "output", ""  # The two share one weight.
        elif module or node.name.startswith("result_"):
            layer = ""
        else:
            module = "" if node.domain else layer
        modules[node.name] = module
        source = by_name.get(node.inputs[0]) if weight and node.inputs else None
        if source and source.traits.normalises:
            modules[source.name] = module
    origins = {module: NodeOrigin(module) for module in modules.values()}
    for node in nodes:
        node.origin = origins[modules[node.name]]
