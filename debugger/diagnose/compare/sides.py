"""Opens the other side of a comparison, whatever it is."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError, InputError, OpError
from ....engine.execution.dispatch import Dispatcher
from ....engine.formats import holds_tensors, load_model, with_example
from ....engine.inputs import bind_inputs
from ....engine.ir.graph import Graph, Model, Node
from ....engine.ops.quantization import dequantize_linear
from ....engine.runtimes.base import Engine
from ....engine.tracing.tape import Tape
from ....engine.values import Value, is_numeric
from ....sample_graphs import find_model
from ...history.timeline import Reporter, Timeline
from ..parts.whole_run import every_tensor
from .expected import read_expected
from .hooks import match_modules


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
    our_inputs: Mapping[str, Value] | None = None  # Its examples, in place of generated inputs.
    engine: Engine | None = None  # If it is our own model on an engine.

    @property
    def is_file(self) -> bool:
        return self.keys is not None

    def keys_for(self, name: str) -> list[str]:
        return (self.keys or {}).get(name, [name])


def of_tensors(name: str, tensors: Mapping[str, Value]) -> Other:
    """Values for our tensors, by our names."""
    return Other(name, Dispatcher(Model(Graph(name, (), (), [], tensors))), {}, keys={})


def is_tensor_file(other: object) -> bool:
    return isinstance(other, str | PathLike) and holds_tensors(Path(other).expanduser())


def open_other(other: object, timeline: Timeline, *, prefers_examples: bool = False) -> Other:
    """From an engine, a file of tensors, a model's path, or a model in memory.

    With `prefers_examples`, both sides run on the other's example inputs, if it has them.
    """
    ours = timeline.now
    if isinstance(other, Other):
        return other
    if isinstance(other, Engine):
        if dispatcher := other.node_by_node(ours.dispatcher):
            return Other(dispatcher.backend, dispatcher, ours.inputs, engine=other)
        return replace(of_tensors(other.name, every_tensor(other, timeline)), engine=other)
    if is_tensor_file(other):
        path = Path(str(other)).expanduser()
        tensors = read_expected(path, ours.model.graph)
        keys = match_modules(tensors, ours.restarted(), Reporter(timeline, "matching"))
        ours_by_name = {name: tensors[first] for name, (first, *_) in keys.items()}
        return replace(of_tensors(path.name, ours_by_name), offered=tuple(tensors), keys=keys)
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
    """The giver's values by name, and the rest by position, as an export may rename them."""
    wanted = model.graph.inputs
    given = {needed: values[needed] for needed in wanted if needed in values}
    missing = [needed for needed in wanted if needed not in {*given, *model.graph.constants}]
    spare = [value for key, value in values.items() if key not in given]
    if len(spare) == len(missing) or model.format.is_exported_from or giver.format.is_exported_from:
        given |= dict(zip(missing, spare))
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
