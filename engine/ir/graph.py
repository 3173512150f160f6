"""The one in-memory form that every model loads into, and what a file format supplies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeAlias

from .. import dtypes
from ..errors import GraphdbgError, LoadError
from ..values import Dim, Value, format_shape
from .definition import Definition
from .flaws import Inquiry, Verdict
from .lines import Lines
from .listing import Listing
from .modules import ModuleFacts
from .origin import NodeOrigin
from .quantisation import Quantisation
from .tokenizer import Tokenizer
from .traits import NO_TRAITS, Traits
from .variables import HeldModule

MAX_NODES = 2_000_000
MAX_NESTING = 64
_UNKNOWN_ORIGIN = NodeOrigin()


@dataclass(frozen=True, slots=True)
class ValueType:
    """A type as the file declares it. For a sequence, dtype and shape are its elements'."""

    dtype: dtypes.DType | None = None
    shape: tuple[Dim, ...] | None = None
    kind: Literal["tensor", "sequence", "map"] = "tensor"
    optional: bool = False
    map_values: dtypes.DType | None = field(default=None, compare=False)
    # Set where the file gives a tensor a scale. The machine holds the codes, of `dtype`.
    quantisation: Quantisation | None = field(default=None, compare=False)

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
    origin: NodeOrigin = _UNKNOWN_ORIGIN
    definition: Definition | None = None  # Set by a loader that knows what the node means.
    op_traits: Traits = field(default=NO_TRAITS, repr=False)  # For a node with no definition.
    parsed: Any = field(default=None, repr=False)  # As read from the file; only for its format.
    frees: tuple[str, ...] = ()  # The values that nothing reads after this node.
    saved_outputs: int = 0  # How many of its last outputs only its own gradient needs.
    position: int = field(init=False)  # In its graph's execution order.
    graph: Graph = field(init=False, repr=False)

    @property
    def label(self) -> str:
        return self.name or f"@{self.index}"

    @property
    def qualified_op(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def traits(self) -> Traits:
        """What tools may assume about its op, whoever runs it."""
        return self.definition.traits if self.definition else self.op_traits

    @property
    def variable(self) -> str | None:
        """The Python variable that holds its first result, if one does."""
        named = self.graph.lines.variable_of if self.origin.line_run else {}
        return next((named[name] for name in self.outputs if name in named), None)

    @property
    def is_constant(self) -> bool:
        return self.traits.constant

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
    # For an input that has a default, the type that a value given in its place must have.
    override_types: dict[str, ValueType] = field(default_factory=dict, kw_only=True)
    # Works out the types of outputs that the file leaves open. It may be slow.
    infer_outputs: Callable[[], Mapping[str, ValueType]] = field(default=dict, kw_only=True)
    literals: frozenset[str] = frozenset()  # The constants that a program writes as operands.
    # Weights as the file packs them. The nodes that read one give the same bits on it as on the
    # constant of that name, which is unpacked each time that it is asked for, and never kept.
    packed: dict[str, Value] = field(default_factory=dict, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        self.constants_read: dict[str, Value] = {}  # `constants` may be lazy, and so slow to ask.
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

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.nodes, self.position_of)

    def position_of(self, tensor: str) -> int | None:
        """That of its first producer, or -1 for an input or a weight."""
        if producers := self.producers.get(tensor):
            return producers[0].position
        return -1 if self.defines(tensor) else None

    @property
    def weights(self) -> list[str]:
        return [name for name in self.constants if name not in self.literals]

    def quantisation_of(self, name: str) -> Quantisation | None:
        declared = self.types.get(name)
        return declared and declared.quantisation

    def stored(self, name: str) -> Value:
        """A constant, which stays packed if the file packs it."""
        return self.packed[name] if name in self.packed else self.constants[name]

    def numbers(self, name: str, value: Value) -> Value:
        """A tensor's value as users see it: codes become the numbers that they stand for."""
        how = self.quantisation_of(name)
        is_coded = how is not None and getattr(value, "dtype", None) == how.zero_point.dtype
        return how.numbers(value) if how and is_coded else value

    def defines(self, name: str) -> bool:
        return name in self.producers or name in self.constants or name in self.inputs

    def names(self) -> Iterator[str]:
        yield from self.inputs
        yield from self.constants
        yield from self.producers


# Gives the code that runs a node, or None if there is none.
Runners: TypeAlias = "Callable[[Node], Definition | None]"


class Format:
    """All that differs from one kind of model file to another. Nothing else asks which it is.

    A format needs only a name and `load`; the rest has defaults.
    """

    name = ""  # As `info graph` shows it.
    noun = "a graph"  # For messages.
    own_kernels = ""  # The library that runs all its nodes, whatever the backend.
    engine = ""  # The name of the engine that its models are made for.
    mending = ""  # What to do in place of `fix`, which writes only ONNX.
    runs_on_onnxruntime = False  # As a backend.
    channels_last = False  # Its convolutions take pictures so.
    may_reorder = False  # No node jumps or leaves, so any order that respects the data will do.
    is_exported_from = False  # Models of other formats are made from it, under other names.
    has_size_formulas = False  # A dimension such as `2 * n` is a formula that inputs must meet.
    nodes_are_instructions = False  # There is nothing inside a node, and no custom op replaces one.

    def load(self, path: Path) -> Model:
        """Raises LoadError for a bad file."""
        raise NotImplementedError

    def as_run(
        self,
        model: Model,
        inputs: Callable[[], Mapping[str, Value]],
        seed: int,
        backward: bool,
        loss: str | None = None,
    ) -> Model:
        """The model to debug. It is the loaded one, unless its graph comes from running it."""
        if backward:
            raise LoadError(f"--backward needs a PyTorch model, and this is {self.noun}")
        return model

    def with_cache(self, model: Model) -> Model:
        """The model for `--generate` to loop over, where a single run has no cache to hand on."""
        return model

    def conversion(self, model: Model) -> Any:
        """Its Conversion. None unless its files hold only the weights and settings of a model."""
        return None

    def module_facts(self, model: Model) -> ModuleFacts | None:
        """None unless its graph is a recorded run of a live module."""
        return None

    def runners(self, model: Model, backend: str, provider: str | None) -> Runners:
        """By default a node runs the definition that its loader gave it."""
        return lambda node: node.definition

    def runtime_provider(self, provider: str | None) -> str:
        """The full name of the onnxruntime provider that would run such a model."""
        raise GraphdbgError(
            f"onnxruntime runs only ONNX models, and this is {self.noun}; use the numpy backend"
        )

    def cutter(self, model: Model) -> Any:
        """The Cutter that writes parts of the model for an engine. None if it has no engine."""
        return None

    def shape_walker(self) -> Any:
        """The ShapeWalker class that infers its shapes. With None, the declared types stand."""
        return None

    def check(self, model: Model, inquiry: Inquiry) -> Verdict:
        """What `validate` reports, beyond what `load` refuses and shape inference predicts."""
        return Verdict()

    def is_plainly_sound(self, model: Model) -> bool:
        """A quick look, for the banner. False means only that `check` is worth its time."""
        return True

    def listing(self, model: Model, graph: Graph) -> Listing | None:
        """The graph as `disasm` shows it. With None, it shows the instructions inside one node."""
        return None


@dataclass(eq=False)
class Model:
    """A main graph with its bodies, and what the file says about the whole."""

    graph: Graph
    format: Format = field(default_factory=Format)
    files: tuple[Path, ...] = ()  # Its own file, then those of its weights. None, if from memory.
    constraints: tuple[str, ...] = ()  # Declared conditions on symbolic dimensions.
    description: str = ""
    opsets: dict[str, int] = field(default_factory=dict)
    parsed: Any = field(default=None, repr=False)  # As read from the file; only for its format.
    # The inputs that come with it, for when the user gives none.
    samples: Mapping[str, Value] = field(default_factory=dict, kw_only=True, repr=False)
    notes: Sequence[str] = field(default=(), kw_only=True)  # For the banner.
    # Other names for its inputs and outputs, such as a signature's, each with the tensor's own.
    aliases: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    tokenizer: Tokenizer | None = field(default=None, kw_only=True, repr=False)  # The file's own.
    # For each tensor whose name is too long to read, one that the terminal shows and takes.
    short_names: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    # The rest is for a recorded run.
    edit_caveat: str = field(default="", kw_only=True)  # What an edit cannot change.
    root_module: HeldModule | None = field(default=None, kw_only=True, repr=False)
    # The tensors that Python has looked at, and may have branched on. A large one has None.
    read_by_python: Mapping[str, Value] = field(default_factory=dict, kw_only=True, repr=False)
    loss: str | None = field(default=None, kw_only=True)  # The scalar that is differentiated.
    # For each output that is a gradient, the weight or the input that it belongs to.
    gradients: Mapping[str, str] = field(default_factory=dict, kw_only=True, repr=False)
    # Runs the program without the recorder, on the same inputs, and gives its outputs by name.
    # Given a number, it makes so many calls in a row. It raises OpError if one fails.
    run_for_real: Callable[..., dict[str, Value]] | None = field(default=None, kw_only=True)
    # The same for any inputs, with its compiler on. None if nothing in it is compiled.
    as_shipped: Callable[[Mapping[str, Value]], dict[str, Value]] | None = field(
        default=None, kw_only=True
    )
    graphs: list[Graph] = field(init=False, repr=False)  # The main graph, then every body, once.
    nodes: list[Node] = field(init=False, repr=False)  # By index.

    def own_name(self, given: str) -> str:
        return self.aliases.get(given, given)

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
