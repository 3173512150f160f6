"""What `info` reports."""

from collections.abc import Iterator
from dataclasses import field
from typing import Any

from ...engine.fusion.memory_plan import MemoryPlan
from ...engine.host.threads import Runtime
from ...engine.ir.definition import RunsOn
from ...engine.ir.origin import Source
from ...engine.records import record
from ...engine.values import format_size
from .common import VOLATILE
from .notebook import Block, Code, Displayed, Table, Title
from .short_names import node_and_op


@record
class Port:
    name: str
    declared: str | None
    actual: str | None = field(metadata=VOLATILE)
    generated: bool = False
    alias: str | None = None  # Its name in the model's signature.
    quantisation: str | None = field(default=None, metadata=VOLATILE)


@record
class GraphInfo(Displayed):
    file: str = field(metadata=VOLATILE)
    name: str
    format: str
    description: str = field(metadata=VOLATILE)
    opsets: dict[str, int]
    nodes: int
    bodies: int
    parameters: int
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    dims: dict[str, int]
    constraints: tuple[str, ...]
    seed: int
    backend: str
    notes: tuple[str, ...] = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        yield Title(
            f"{self.file or self.name}: {self.nodes:,} nodes, {self.parameters:,} parameters"
        )
        yield from (
            "Inputs",
            Table(self.inputs),
            "Outputs",
            Table(self.outputs, "name declared actual"),
        )
        yield from self.notes


@record
class NodeDetails(Displayed):
    node: str
    index: int
    op: str
    domain: str
    opset: int
    runs_on: RunsOn = field(metadata=VOLATILE)
    traits: tuple[str, ...] = field(metadata=VOLATILE)
    attributes: dict[str, Any]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    bodies: tuple[str, ...]
    module: str
    stack: tuple[Source, ...]

    def _summary(self) -> Iterator[Block]:
        node = node_and_op(self.node or f"@{self.index}", self.op)
        yield Title(node + (self.module and f" in {self.module}"))
        yield from (Code(f"{frame}  {frame.code}") for frame in self.stack[-1:])
        yield Table(self.inputs + self.outputs, "name declared actual")


@record
class OpUse:
    op: str
    domain: str
    count: int
    runs_on: str = field(metadata=VOLATILE)


@record
class PrimitiveInfo:
    name: str
    kind: str
    arity: int | None
    summary: str


@record
class MemoryInfo(Displayed):
    """Sizes are in bytes. `peak` is of live values, and `allocations` counts nodes' results."""

    weights: int
    inputs: int
    live: int = field(metadata=VOLATILE)
    history: int = field(metadata=VOLATILE)
    history_limit: int = field(metadata=VOLATILE)
    checkpoints: int = field(metadata=VOLATILE)
    peak: int = field(metadata=VOLATILE)
    allocations: int = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        held = self.weights + self.inputs + self.live + self.history
        yield Title(f"{format_size(held)} in use")
        sizes = {"weights": self.weights, "inputs": self.inputs, "live values": self.live}
        sizes["kept for going back"] = self.history
        yield ", ".join(f"{name} {format_size(size)}" for name, size in sizes.items())


@record
class GroupInfo:
    number: int
    nodes: tuple[str, ...]  # `@17` stands for a node that has no name.
    indices: tuple[int, ...]
    ops: tuple[str, ...]


@record
class PlanInfo(Displayed):
    """The memory plans are the main graph's."""

    fuse: bool  # Whether the session runs this plan.
    backend: str
    groups: tuple[GroupInfo, ...] = field(metadata=VOLATILE)
    bodies: int
    fused: MemoryPlan = field(metadata=VOLATILE)
    unfused: MemoryPlan = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        peaks = f"{format_size(self.fused.peak)} at most, against {format_size(self.unfused.peak)}"
        yield Title(f"With fuse, {len(self.groups):,} groups of nodes each run at once: {peaks}")
        yield Table(self.groups, "number ops nodes")


@record
class Setup(Displayed):
    backend: str
    provider: str | None = field(metadata=VOLATILE)
    fuse: bool
    runtime: Runtime = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        yield Title(f"The {self.backend} backend; threads: {self.runtime.threads}")
