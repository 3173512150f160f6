"""The activation of the feed-forward layers. No key sets it: it comes with the architecture."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...ir.conversion import Setting
from ...ir.graph import Graph, Node
from .ops.registry import OPS

ACTIVATION = "the activation"
_CONFIG_KEYS = "hidden_activation", "hidden_act", "activation_function"
# By transformers' names: ggml's op, and its gated form.
_OPS = {
    "silu": ("SILU", "SWIGLU"),
    "relu": ("RELU", "REGLU"),
    "gelu": ("GELU_ERF", "GEGLU_ERF"),
    "gelu_pytorch_tanh": ("GELU", "GEGLU"),
    "quick_gelu": ("GELU_QUICK", "GEGLU_QUICK"),
}
_NAMES = {op: name for name, ops in _OPS.items() for op in ops}
_SYNONYMS = {"swish": "silu", "gelu_new": "gelu_pytorch_tanh", "gelu_fast": "gelu_pytorch_tanh"}


def other_activation(graph: Graph, config: Mapping[str, Any]) -> Iterator[Setting]:
    """One GELU in place of another is no fault: llama.cpp approximates it."""
    stated = str(next(filter(None, map(config.get, _CONFIG_KEYS)), ""))
    right, used = _SYNONYMS.get(stated, stated), {_NAMES[x.op] for x in _activations(graph)}
    if right in _OPS and len(used) == 1 and (own := used.pop())[:4] != right[:4]:
        cure = f"no key sets it: convert the model to an architecture that has {right}"
        yield Setting(ACTIVATION, own, right, cure=f"{cure}, in place of {graph.name}")


def use_activation(graph: Graph, name: str) -> None:
    """For a graph that has just been loaded, as it changes its nodes."""
    for node in _activations(graph):
        node.op = _OPS[name]["GLU" in node.op]
        node.definition = OPS[node.op].definition


def _activations(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if node.op in _NAMES and node.name.startswith("ffn_")]
