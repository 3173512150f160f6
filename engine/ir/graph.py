"""The one in-memory form that every file format loads into."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from .. import dtypes
from ..errors import LoadError
from ..values import Dim, Value, format_shape

if TYPE_CHECKING:
    from ..formats.program.syntax import Program
    from .definition import Definition

MAX_NODES = 2_000_000
MAX_NESTING = 64


@dataclass(frozen=True, slots=True)
class ValueType:
    """A type as the file declares it. For a sequence, dtype and shape are its elements'."""

    dtype: dtypes.DType | None = None
    shape: tuple[Dim, ...] | None = None
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, ValueType)
            and (self.dtype is None) == (other.dtype is None)  # To NumPy, float64 equals None.
            and self.dtype == other.dtype
            and (self.shape, self.kind, self.optional) == (other.shape, other.kind, other.optional)
        )

    def __str__(self) -> str:
        text = "?" if self.dtype is None else dtypes.name_of(self.dtype)
        text += "[...]" if self.shape is None else format_shape(self.shape)
        text = {"tensor": text, "sequence": f"sequence of {text}", "map": "map"}[self.kind]
        return f"optional {text}" if self.optional else text


@dataclass(eq=False, slots=True)
class Node:
    """One operation. An omitted input or output has the empty name."""

    index: int  # A loader gives the place in its graph's file order; Model makes it unique.
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: dict[str, Any] = field(default_factory=dict)
    domain: str = ""
    opset: int = 0
    bodies: dict[str, Graph] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    definition: Definition | None = None  # Set by a loader that knows what the node means.
    proto: Any = field(default=None, repr=False)  # The NodeProto, for ONNX nodes.
    frees: tuple[str, ...] = ()  # The values that nothing reads after this node.
    position: int = field(init=False)  # In its graph's execution order.
    graph: Graph = field(init=False, repr=False)

    @property
    def label(self) -> str:
        return self.name or f"@{self.index}"

    @property
    def qualified_op(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def is_constant(self) -> bool:
        return self.op == "Constant" or (self.op == "constant" and self.graph.in_order)

    @property
    def reads(self) -> tuple[str, ...]:
        """Its inputs, and the outer values that its bodies use."""
        if not self.bodies and "" not in self.inputs:
            return self.inputs
        captured = [name for body in self.bodies.values() for name in body.captures]
        return tuple(name for name in (*self.inputs, *captured) if name)


@dataclass(eq=False)
class Graph:
    """A main graph, a body or a function, with its nodes in execution order."""

    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    nodes: list[Node]
    # Weights, frozen. An input that is also here has a default.
    constants: Mapping[str, Value] = field(default_factory=dict)
    types: dict[str, ValueType] = field(default_factory=dict)  # Has every constant's type.
    captures: tuple[str, ...] = ()  # Names that belong to an enclosing graph.
    in_order: bool = True  # False for a program's function, which may jump.
    literals: frozenset[str] = frozenset()  # The constants that a program writes as operands.

    def __post_init__(self) -> None:
        for position, node in enumerate(self.nodes):
            node.position, node.graph = position, self

    @cached_property
    def producers(self) -> dict[str, list[Node]]:
        """The nodes that write each value: one, except in programs."""
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in filter(None, node.outputs):
                found.setdefault(name, []).append(node)
        return found

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                found.setdefault(name, []).append(node)
        return found

    @property
    def weights(self) -> list[str]:
        return [name for name in self.constants if name not in self.literals]

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.constants or name in self.inputs

    def names(self) -> Iterator[str]:
        yield from self.inputs
        yield from self.constants
        yield from self.producers


@dataclass(eq=False)
class Model:
    """A loaded file."""

    graph: Graph
    format: Literal["onnx", "native", "program"]
    files: tuple[Path, ...] = ()  # The model's own file, then the files its weights are in.
    constraints: tuple[str, ...] = ()  # Declared conditions on symbolic dimensions.
    description: str = ""
    proto: Any = field(default=None, repr=False)  # The ModelProto, less its large weights' data.
    program: Program | None = field(default=None, repr=False)  # A program as it is written.
    graphs: list[Graph] = field(init=False, repr=False)  # The main graph, then every body, once.
    nodes: list[Node] = field(init=False, repr=False)  # By index.

    def __post_init__(self) -> None:
        self.graphs, self.nodes = [self.graph], []
        seen = {self.graph}
        for graph in self.graphs:
            for node in sorted(graph.nodes, key=lambda node: node.index):
                node.index = len(self.nodes)
                self.nodes.append(node)
                for body in node.bodies.values():
                    if body not in seen:
                        seen.add(body)
                        self.graphs.append(body)
        if len(self.nodes) > MAX_NODES:
            raise LoadError(f"it has {len(self.nodes)} nodes; the limit is {MAX_NODES}")
