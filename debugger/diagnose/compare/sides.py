"""The other side of one comparison, whatever it is, and the values that it gives."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from ....engine import dtypes
from ....engine.errors import OpError
from ....engine.execution.dispatch import Dispatcher
from ....engine.ir.graph import Graph, Model, Node
from ....engine.ops.quantization import dequantize_linear
from ....engine.runtimes.base import Engine
from ....engine.tracing.tape import Tape
from ....engine.values import Value, is_numeric


@dataclass(frozen=True, slots=True)
class Produced:
    """A value, and where it came from if a node made it."""

    value: Value
    node: Node | None = None
    inputs: list[Value] = field(default_factory=list)

    def dequantised(self) -> Value:
        """The real numbers that a quantised result stands for, or None."""
        node = self.node
        if node is None or node.traits.scale_at is None or not is_numeric(self.value):
            return None
        operands = [self.value, *self.inputs[node.traits.scale_at :][:2]]
        attrs = {key: node.attrs[key] for key in ("axis", "block_size") if key in node.attrs}
        try:
            (real,) = Tape().run(dequantize_linear, operands, attrs)
        except OpError:  # The shadow's value may have another shape.
            return None
        return None if real is None else real.value


@np.errstate(all="ignore")
def converted(value: Value, like: Value) -> Value:
    """The value in the dtype of `like`; None if that would do more than round it."""
    if not (is_numeric(value) and is_numeric(like)) or value.dtype == like.dtype:
        return value
    if value.dtype in dtypes.COMPLEX and like.dtype not in dtypes.COMPLEX:
        return None
    wide = value.astype(dtypes.native(value.dtype), copy=False)
    result = wide.astype(like.dtype)
    is_kept = like.dtype in dtypes.INEXACT or np.array_equal(result, wide)
    return result if is_kept else None


@dataclass(frozen=True, slots=True)
class Other:
    """What we compare with. A file of tensors is a model that has only weights."""

    name: str
    dispatcher: Dispatcher
    inputs: Mapping[str, Value]
    offered: tuple[str, ...] = ()  # What the user expects to be compared: keys, or outputs.
    keys: Mapping[str, list[str]] | None = None  # A file's keys for each tensor of ours.
    engine: Engine | None = None  # If it is our own model on an engine.
    rounded: Container[str] = ()  # The tensors that differ only by that engine's way of rounding.

    @property
    def is_file(self) -> bool:
        return self.keys is not None

    def keys_for(self, name: str) -> list[str]:
        return (self.keys or {}).get(name, [name])


def of_tensors(name: str, tensors: Mapping[str, Value]) -> Other:
    """Values for our tensors, by our names."""
    return Other(name, Dispatcher(Model(Graph(name, (), (), [], tensors))), {}, keys={})
