"""The results that several commands share. A field's name is its key in JSON."""

from __future__ import annotations

from dataclasses import field
from functools import cached_property
from typing import TypedDict

from ...engine.execution.machine import Machine
from ...engine.ir.graph import Graph, Node
from ...engine.ir.origin import Source
from ...engine.records import record
from ...engine.values import Value, freeze, is_packed, read_only, unpacked
from .notebook import Displayed, tensor
from .summaries import Summary, summarise

# Marks for fields. UNLISTED is for Python and the screen, and stays out of JSON. VOLATILE is a
# timing, a size in memory or a wording, which a replay does not compare.
UNLISTED = {"unlisted": True}
VOLATILE = {"volatile": True}


@record
class Shown(Displayed):
    """A value under the name or expression that gave it. `value` is read-only."""

    name: str
    value: Value = None
    note: str | None = None  # Why there is no value, or something to know about it.
    available: bool = True
    quantised: str | None = None  # The dtype of the codes, if `value` is what they stand for.

    @staticmethod
    def from_held(graph: Graph, name: str, held: Value) -> Shown:
        """A tensor, from the value that the machine holds."""
        if is_packed(held):
            return _PackedWeight(name, held)
        value = graph.numbers(name, held)
        codes = None if value is held else held.dtype.name
        return Shown(name, read_only(value), available=bool(name), quantised=codes)

    @property
    def held(self) -> Value:
        """The value, without unpacking a weight."""
        return vars(self)["value"]

    @cached_property
    def summary(self) -> Summary | None:
        return summarise(self.held)

    def _repr_html_(self) -> str:
        return tensor(self.name, self.held, self.summary, self.note)


@record
class _PackedWeight(Shown):
    """It is unpacked only for one who asks for its `value`."""

    @property
    def value(self) -> Value:  # pyright: ignore[reportIncompatibleVariableOverride]
        return freeze(unpacked(self.held))

    @value.setter
    def value(self, blocks: Value) -> None:
        vars(self)["value"] = blocks


@record
class NodeInfo:
    node: str
    index: int
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    module: str
    source: Source | None = field(metadata=VOLATILE)
    text: str | None = field(metadata=VOLATILE)  # The instruction, in a program.
    gradient_of: str | None = None  # In a backward pass, the forward op.

    @staticmethod
    def of(node: Node) -> NodeInfo:
        return NodeInfo(
            node=node.name,
            index=node.index,
            op=node.op,
            inputs=node.inputs,
            outputs=node.outputs,
            module=node.origin.module,
            source=node.origin.source,
            text=node.origin.text,
            gradient_of=node.origin.gradient_of,
        )

    @property
    def label(self) -> str:
        return self.node or f"@{self.index}"


@record
class Caller:
    """An enclosing node. `iteration` counts from 0, and is None outside loops."""

    node: str
    index: int
    op: str
    iteration: int | None

    def __str__(self) -> str:
        text = f"{self.node or f'@{self.index}'} ({self.op})"
        return text if self.iteration is None else f"{text}, iteration {self.iteration}"


def callers_of(machine: Machine) -> tuple[Caller, ...]:
    return tuple(Caller(node.name, node.index, node.op, at) for node, at in machine.callers())


class NodePlace(TypedDict):
    """The fields by which a result names a node in a run."""

    node: str
    index: int
    op: str
    frames: tuple[Caller, ...]


def place_of(machine: Machine) -> NodePlace:
    node = machine.node
    assert node is not None
    return NodePlace(node=node.label, index=node.index, op=node.op, frames=callers_of(machine))


@record
class Failure:
    """A node that failed in a run of the whole graph."""

    node: str
    index: int
    op: str
    frames: tuple[Caller, ...]
    message: str = field(metadata=VOLATILE)
    source: Source | None = field(default=None, kw_only=True, metadata=VOLATILE)
