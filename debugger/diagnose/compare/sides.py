"""The runs that a comparison steps: ours, its shadow, and the other side."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError, InputError, OpError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.machine import Machine, key_at
from ....engine.execution.walk import Observer, last_evaluation
from ....engine.formats import load_model, with_example
from ....engine.inputs import bind_inputs
from ....engine.ir.graph import Model, Node
from ....engine.ops.quantization import dequantize_linear
from ....engine.tracing.tape import Tape
from ....engine.values import Value, is_numeric
from ....sample_graphs import find_model
from .pairing import Pairing, twin_indices

RUNTIME = "onnxruntime"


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
class Level:
    """A frame that both sides are in."""

    pairing: Pairing
    depth: int
    held: dict[str, Produced] = field(default_factory=dict)  # Theirs, until ours catches up.
    unrounded: dict[str, Value] = field(default_factory=dict)  # For the shadow's dequantisers.
    too_large: set[str] = field(default_factory=set)  # Theirs overflowed on its way to the shadow.


@dataclass(frozen=True, slots=True)
class Other:
    """What we compare with. A file of tensors is a model that has only weights."""

    name: str
    dispatcher: Dispatcher
    inputs: Mapping[str, Value]
    offered: tuple[str, ...] = ()  # What the user expects to be compared: keys, or outputs.
    keys: Mapping[str, list[str]] | None = None  # A file's keys for each tensor of ours.
    our_inputs: Mapping[str, Value] | None = None  # Its examples, in place of generated inputs.

    @property
    def is_file(self) -> bool:
        return self.keys is not None

    def keys_for(self, name: str) -> list[str]:
        return (self.keys or {}).get(name, [name])


def open_other(other: object, ours: Machine, *, prefers_examples: bool = False) -> Other:
    """From the word `onnxruntime`, a model's path, or a model in memory.

    With `prefers_examples`, both sides run on the other's example inputs, if it has them.
    """
    if isinstance(other, str) and other.lower() == RUNTIME:
        is_there = ours.dispatcher.backend == RUNTIME
        backend = "numpy" if is_there else RUNTIME
        return Other(
            backend, Dispatcher(ours.model, backend, ours.dispatcher.provider), ours.inputs
        )
    our_inputs, inputs, name = None, None, _name_of(other)

    def inputs_for(model: Model) -> dict[str, Value]:
        """Bound once: a recorded model asks while it loads, and any other after."""
        nonlocal inputs
        inputs = bind(model) if inputs is None else inputs
        return inputs

    def bind(model: Model) -> dict[str, Value]:
        nonlocal our_inputs
        if prefers_examples and model.samples and not ours.model.samples:
            with suppress(GraphdbgError):  # The export may have other sizes than the examples.
                our_inputs = _inputs_for(ours.model, model, model.samples, name)
                return dict(model.samples)
        return _inputs_for(model, ours.model, ours.inputs, name)

    _, model = open_model(with_example(other, ours.inputs), inputs_for)
    backend, provider = ours.dispatcher.backend, ours.dispatcher.provider
    has_backends = model.format.runs_on_onnxruntime
    dispatcher = Dispatcher(model, backend, provider) if has_backends else Dispatcher(model)
    bound = inputs_for(model)
    return Other(name, dispatcher, bound, model.graph.outputs, our_inputs=our_inputs)


def open_model(
    source: object, inputs: Callable[[Model], Mapping[str, Value]] = lambda model: model.samples
) -> tuple[str, Model]:
    """From a path or from memory, with the name that a report calls it by."""
    is_path = isinstance(source, str | PathLike)
    return _name_of(source), load_model(find_model(source) if is_path else source, inputs)


def _name_of(source: object) -> str:
    return Path(source).name if isinstance(source, str | PathLike) else "the model in memory"


def _inputs_for(
    model: Model, giver: Model, values: Mapping[str, Value], name: str
) -> dict[str, Value]:
    """The giver's values by name; across an export, which may rename them, also by position."""
    wanted = model.graph.inputs
    given = {needed: values[needed] for needed in wanted if needed in values}
    missing = [needed for needed in wanted if needed not in {*given, *model.graph.constants}]
    if model.format.is_exported_from or giver.format.is_exported_from:
        given |= dict(zip(missing, [value for key, value in values.items() if key not in given]))
    for needed in missing:
        if needed not in given and needed not in model.samples:
            if needed not in giver.graph.constants:
                known = ", ".join(values) or "none"
                raise GraphdbgError(f"{name} needs the input {needed}; this model's are {known}")
            given[needed] = giver.graph.constants[needed]
    try:
        return bind_inputs(model, [given]).values
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


class Follower:
    """The other side's run, which goes only as far as ours needs it to."""

    def __init__(self, other: Other, ours: Machine, progress: Observer) -> None:
        our_index = twin_indices(ours.model, other.dispatcher.model)

        def our_key(machine: Machine) -> int:
            """By its place in our model, a random op draws the same numbers as ours."""
            place = tuple((our_index.get(index, index), lap) for index, lap in machine.place)
            return key_at(ours.seed, place)

        self.machine = Machine(other.dispatcher, other.inputs, ours.seed, random_key=our_key)
        self._progress = progress

    def take(self, name: str, level: Level) -> Produced | None:
        """None if this run leaves the graph without computing it. The name is ours."""
        frame, their_name = self.machine.frames[level.depth], level.pairing.names.get(name, name)
        is_computed = their_name in frame.graph.producers or not frame.graph.in_order
        while is_computed and name not in level.held and frame.node is not None:
            self._pass_node(level)
        try:
            return level.held.pop(name, None) or Produced(
                self.machine.read(their_name, level.depth)
            )
        except KeyError:
            return None

    def reach(self, node: Node | None, level: Level) -> bool:
        """Runs up to a node, or with None to the end of the graph. False if it is behind."""
        frame = self.machine.frames[level.depth]
        while frame.node is not None and (node is None or frame.position < node.position):
            self._pass_node(level)
        return frame.node is node

    def _pass_node(self, level: Level) -> None:
        node = self.machine.frames[level.depth].node
        assert node is not None
        evaluation = last_evaluation(self.machine, level.depth, self._progress)
        self.machine.step()
        self._progress.after(self.machine)
        if isinstance(evaluation.outcome, tuple) and node.graph.in_order:
            for name, value in zip(node.outputs, evaluation.outcome):
                for ours in level.pairing.our_names(name):
                    level.held[ours] = Produced(value, node, evaluation.inputs)
