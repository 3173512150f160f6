"""What `info` reports."""

from dataclasses import field
from typing import Any

from ...engine.fusion.memory_plan import MemoryPlan
from ...engine.host.threads import Runtime
from ...engine.ir.definition import RunsOn
from ...engine.ir.origin import Source
from ...engine.records import record
from .common import VOLATILE
from .notebook import Displayed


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


@record
class Setup(Displayed):
    backend: str
    provider: str | None = field(metadata=VOLATILE)
    fuse: bool
    runtime: Runtime = field(metadata=VOLATILE)
