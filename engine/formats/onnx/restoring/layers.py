"""Finds the nodes of the original that hold its weights, and lists the ways to quantise each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from math import gcd, prod
from typing import Literal, TypeAlias

from ....ir.graph import Node
from ....pairing.pairing import Named
from ....pairing.sides import Side
from ....pairing.structure import CLAMPS
from ....values import Array

_FEWEST_WEIGHTS = 4096  # A smaller matrix or table is not worth any error.
_LEAST_BLOCK = 16
_MINOR_SHARE = 0.1  # Of the arithmetic. Convolutions that do less may as well do it in float.
_MINOR_TABLE = 0.02  # Of the weights. Such a table, as of positions, saves too little in int8.


class Cure(Enum):
    """How a layer holds its weights, and computes."""

    DYNAMIC = "dynamic int8 by channel"
    WIDE_BLOCKS = "int8 in wide blocks"
    BLOCKS = "int8 in narrow blocks"
    STATIC = "int8 by channel, with new ranges"
    UNSIGNED = "uint8 by channel, with new ranges"
    ROWS = "int8 with a scale for each row"
    STORED = "int8 weights, and float arithmetic"
    HALVED = "float16 weights, and float arithmetic"
    FLOAT = "float weights and arithmetic"


BLOCK_SIZES = {Cure.WIDE_BLOCKS: 128, Cure.BLOCKS: 32}
ON_CODES = (Cure.STATIC, Cure.UNSIGNED)  # These take 8 bits in, and give 8 bits out.
_BLOCKED = {"op": "MatMulNBits", "bits": 8, "is_symmetric": True, "accuracy_level": 4}
# In the words of onnxruntime's quantisers, where they have any.
SETTINGS: dict[Cure, dict[str, object]] = {
    Cure.DYNAMIC: {"op": "MatMulInteger", "weight_type": "QInt8", "per_channel": True},
    Cure.WIDE_BLOCKS: _BLOCKED,
    Cure.BLOCKS: _BLOCKED,
    Cure.STATIC: {"op": "QLinearConv", "weight_type": "QInt8", "per_channel": True},
    Cure.UNSIGNED: {"op": "QLinearConv", "weight_type": "QUInt8", "per_channel": True},
    Cure.ROWS: {"op": "Gather", "weight_type": "QInt8", "per_channel": True},
    Cure.STORED: {"stored_as": "int8"},
    Cure.HALVED: {"stored_as": "float16"},
    Cure.FLOAT: {"stored_as": "float32"},
}

# For each kind of layer, from the cheapest on onnxruntime to the most exact. They climb in step.
_LAST = Cure.HALVED, Cure.FLOAT
_LADDERS = {
    "product": (Cure.DYNAMIC, Cure.WIDE_BLOCKS, Cure.BLOCKS, Cure.STORED, *_LAST),
    "convolution": (*ON_CODES, Cure.STORED, Cure.STORED, *_LAST),
    "table": (*[Cure.ROWS] * 4, *_LAST),
}
RUNGS = len(_LADDERS["product"])
SMALL_RUNGS = RUNGS - len(_LAST)  # Those with 8 bits for each weight.


@dataclass(eq=False, slots=True)
class Layer:
    kind: Literal["product", "convolution", "table"]
    node: Node
    weight: Named
    source: str  # What it reads: activations, or a table's indices.
    result: str
    size: int  # The number of weights.
    work: int  # Multiplications, on the first sample.
    is_transposed: bool = False  # Whether the weight holds a column for each output channel.
    clamped: str = ""  # A convolution's result after any clamp, whose work its codes' range can do.
    ladder: tuple[Cure, ...] = ()

    def block_size(self, cure: Cure) -> int:
        """One that the rows can be cut into, if there is any."""
        width = self.rows().shape[1]
        return max(_LEAST_BLOCK, gcd(width, BLOCK_SIZES[cure]))

    def rows(self) -> Array:
        """The weight as a matrix, with a row for each output channel or index."""
        stored = self.weight.graph.constants[self.weight.name]
        return stored.T if self.is_transposed else stored.reshape(len(stored), -1)


Plan: TypeAlias = tuple[tuple[Layer, Cure], ...]


def find_layers(side: Side) -> list[Layer]:
    """Those of the main graph that have float32 weights, and that a run has shown."""
    layers = [layer for node in side.model.graph.nodes for layer in _as_layer(side, node)]
    convolving = sum(layer.work for layer in layers if layer.kind == "convolution")
    is_minor = convolving < _MINOR_SHARE * sum(layer.work for layer in layers)
    total = sum(layer.size for layer in layers)
    for layer in layers:
        instead: dict[Cure, Cure] = dict.fromkeys(ON_CODES * is_minor, Cure.STORED)
        if layer.size < _MINOR_TABLE * total:
            instead[Cure.ROWS] = Cure.HALVED
        layer.ladder = tuple(instead.get(cure) or cure for cure in _LADDERS[layer.kind])
    return layers


def _as_layer(side: Side, node: Node) -> Iterator[Layer]:
    if node.domain or node.op not in ("MatMul", "Gemm", "Conv", "Gather"):
        return
    source, weight = side.inputs[node][:2][:: -1 if node.op == "Gather" else 1]
    result, is_transposed = side.outputs[node][0], not node.attrs.get("transB")
    maker = weight and side.computer(weight)
    turns = maker and maker.op == "Transpose" and list(maker.attrs.get("perm", (1, 0))) == [1, 0]
    if maker and turns and node.op == "MatMul":  # As when it is tied to a table.
        weight, is_transposed = side.inputs[maker][0], False
    if not (source and weight and result and result in side.seen) or source in side.fixed:
        return
    graph = weight.graph
    if weight.name not in graph.constants or side.type_name(weight) != "float32":
        return
    shape, given = [*(side.seen[weight].shape or ())], prod(side.seen[result].shape or ())
    size, names = prod(shape), (source.name, result.name)
    if not (size and given):
        return
    if node.op == "Conv":
        bias = side.inputs[node][2:]
        if all(b is None or b.name in graph.constants for b in bias):
            work, clamped = given * size // shape[0], after_clamp(side, result).name
            yield Layer("convolution", node, weight, *names, size, work, clamped=clamped)
    elif len(shape) == 2 and size >= _FEWEST_WEIGHTS and _is_plain(node.attrs):
        if node.op == "Gather":
            yield Layer("table", node, weight, *names, size, 0)
        else:
            work = given * shape[0 if is_transposed else 1]
            yield Layer("product", node, weight, *names, size, work, is_transposed)


def _is_plain(attrs: Mapping[str, object]) -> bool:
    defaults = {"axis": 0, "transA": 0, "alpha": 1, "beta": 1}
    return all(attrs.get(key, value) == value for key, value in defaults.items())


def after_clamp(side: Side, tensor: Named) -> Named:
    """The result of a Relu or Clip that alone reads it, or else itself."""
    readers = side.readers[tensor]
    if len(readers) != 1 or readers[0].op not in CLAMPS or tensor.name in tensor.graph.outputs:
        return tensor
    result = side.outputs[readers[0]][0]
    return result if result and result.graph is tensor.graph else tensor
