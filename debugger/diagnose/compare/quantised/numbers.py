"""A quantised model as one that holds real numbers, and the ways to run that: rounded or not."""

from collections.abc import Iterator, Mapping, Sequence, Set
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from .....engine import dtypes
from .....engine.execution.dispatch import Dispatcher
from .....engine.execution.edits import Edit, Edits
from .....engine.execution.machine import Machine
from .....engine.execution.runners import Operands, call
from .....engine.inputs import BoundInputs
from .....engine.ir.definition import Definition, OpFunction
from .....engine.ir.graph import Graph, Model, Node, ValueType
from .....engine.ir.quantisation import Quantisation
from .....engine.tracing.tape import Tape
from .....engine.tracing.tensor import Tensor
from .....engine.values import Value, freeze, is_numeric
from ..relations import MASK

_HIDES = -20  # After a softmax, nothing is left of such a score.


def is_quantised(model: Model) -> bool:
    return any(x.quantisation for graph in model.graphs for x in graph.types.values())


def rounded(graph: Graph, name: str, value: Value) -> Value:
    """As near as the tensor's codes can come to these numbers."""
    return graph.numbers(name, _encoded(graph, name, value))


def floored(value: Value, graph: Graph, name: str, twin: Value) -> Value:
    """With the twin's number for each -inf, where that is quantised and its lowest code will do.

    It does for the padding of a maximum, and for a mask if it is low enough to hide a score.
    """
    how = graph.quantisation_of(name)
    if how is None or np.shape(value) != np.shape(twin) or not (is_mask := value <= MASK).any():
        return value
    lowest, makers = how.limits()[0], graph.producers.get(name, ())
    if lowest > _HIDES and not any("pad" in node.op.lower() for node in makers):
        return value
    return np.where(is_mask & (twin <= lowest + how.scale.max()), twin, value)


def _encoded(graph: Graph, name: str, value: Value) -> Value:
    how = graph.quantisation_of(name)
    return how.codes(value) if how and is_numeric(value) else value


@dataclass(eq=False)
class InNumbers(Model):
    """It has the quantised model's nodes and names, with float32 for codes, and rounds nothing."""

    coded: Dispatcher = field(kw_only=True)  # That of the model as it is.


class Rounding(Dispatcher):
    """Runs an `InNumbers` to the numbers that the quantised model's codes stand for.

    An operand that has been replaced is used unrounded, so that the error of a tensor's scale
    counts once, for the node that makes it. That of an input counts for its readers.
    """

    model: InNumbers

    def __init__(self, model: InNumbers) -> None:
        super().__init__(model)
        self._rounding = {
            node: Definition(self._function(node), traits=node.traits)
            for node in model.nodes
            if is_coded(node)
        }

    def definition(self, node: Node) -> Definition:
        return self._rounding.get(node) or super().definition(node)

    def recipes(self, node: Node) -> Any | Literal[False]:
        return node not in self._rounding and super().recipes(node)

    def _function(self, node: Node) -> OpFunction:
        graph, coded, is_main = node.graph, self.model.coded, node.graph is self.model.graph

        def run(*operands: Tensor | None, **_: Any) -> Operands:
            given = [
                rounded(graph, name, value) if is_main and name in graph.inputs else value
                for name, value in zip(node.inputs, _values(operands))
            ]
            results = _on_codes(coded, node, given)
            near = [
                value if name in graph.constants else rounded(graph, name, value)
                for name, value in zip(node.inputs, given)
            ]
            if not all(a is b or np.array_equal(a, b) for a, b in zip(given, near)):
                exact = results_unrounded(node, near), results_unrounded(node, given)
                results = [_moved(graph, *each) for each in zip(node.outputs, results, *exact)]
            return [Tensor(np.asarray(value)) for value in results]

        return run


class PartlyFloat(Rounding):
    """The model as it would be if some nodes had not been quantised."""

    def __init__(self, model: InNumbers, in_float: Set[Node]) -> None:
        super().__init__(model)
        self._rounding = {node: how for node, how in self._rounding.items() if node not in in_float}

    def _function(self, node: Node) -> OpFunction:
        return _through_codes(self.model.coded, node)


def results_unrounded(node: Node, operands: Sequence[Value]) -> list[Value]:
    """For a node of an `InNumbers`."""
    definition = node.definition
    assert definition is not None
    return _values(Tape().run(lambda *given: call(definition, node, given), operands, {}))


def _moved(graph: Graph, name: str, result: Value, near: Value, wanted: Value) -> Value:
    """A kernel's result, had its operands not been rounded.

    `near` and `wanted` are the op's exact results with that rounding and without. Where the kernel
    strays from the op, as by ignoring a scale, that stays.
    """
    if result.dtype not in dtypes.FLOATS:
        return wanted
    held = rounded(graph, name, near)
    only_selects = np.array_equal(held, near) and np.ptp(near) > 0  # It has nothing to round.
    return result + ((wanted if only_selects else rounded(graph, name, wanted)) - held)


def is_coded(node: Node) -> bool:
    return not node.bodies and any(map(node.graph.quantisation_of, (*node.inputs, *node.outputs)))


def _values(tensors: Operands) -> list[Value]:
    return [None if tensor is None else tensor.value for tensor in tensors]


def _on_codes(coded: Dispatcher, node: Node, numbers: Sequence[Value]) -> list[Value]:
    """Runs the quantised model's own node, on the tape that is active."""
    graph, original = node.graph, coded.model.nodes[node.index]
    codes = [
        original.graph.constants[name]
        if name in graph.constants and value is graph.constants[name]
        else _encoded(graph, name, value)
        for name, value in zip(node.inputs, numbers)
    ]
    operands = [None if value is None else Tensor(value) for value in codes]
    results = _values(call(coded.definition(original), original, operands))
    return [*map(graph.numbers, node.outputs, results)]


def _through_codes(coded: Dispatcher, node: Node) -> OpFunction:
    return lambda *operands, **_: [*map(Tensor, _on_codes(coded, node, _values(operands)))]


class _Decoded(Mapping[str, Value]):
    def __init__(self, graph: Graph) -> None:
        self._graph, self._read = graph, dict[str, Value]()

    def __getitem__(self, name: str) -> Value:
        if name not in self._read:
            self._read[name] = freeze(self._graph.numbers(name, self._graph.constants[name]))
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._graph.constants

    def __iter__(self) -> Iterator[str]:
        return iter(self._graph.constants)

    def __len__(self) -> int:
        return len(self._graph.constants)


def in_numbers(coded: Dispatcher) -> Rounding:
    """The same model, with the same results, but as the numbers that they stand for."""
    model, copies = coded.model, dict[Graph, Graph]()
    for graph in model.graphs:
        nodes = [_unrounded(coded, node) for node in graph.nodes]
        types = {name: _as_float(declared) for name, declared in graph.types.items()}
        copies[graph] = replace(graph, nodes=nodes, constants=_Decoded(graph), types=types)
    for node in (node for graph in copies.values() for node in graph.nodes):
        node.bodies = {role: copies[body] for role, body in node.bodies.items()}
    facts = {
        "parsed": model.parsed,
        "aliases": model.aliases,
        "short_names": model.short_names,
        "coded": coded,
    }
    return Rounding(InNumbers(copies[model.graph], model.format, model.files, **facts))


def _as_float(declared: ValueType) -> ValueType:
    return replace(declared, dtype=dtypes.FLOAT32) if declared.quantisation else declared


def _unrounded(coded: Dispatcher, original: Node) -> Node:
    node, definition = copy(original), coded.definition(original)
    if is_coded(original):
        traits = definition.traits._replace(fits_range=False, scale_at=None)
        if traits.recodes:  # A change of scale leaves the numbers as they are.
            traits = traits._replace(recodes="same", moves="first", passes_all_on=True)
        definition = Definition(definition.on_numbers or _through_codes(coded, node), traits=traits)
    node.definition = definition
    return node


@dataclass(frozen=True, slots=True, eq=False)
class _EditOfCodes(Edit):
    how: Quantisation | None = None

    def apply(self, value: Value) -> Value:
        assert self.how is not None
        codes = value if self.index is None else self.how.codes(value)
        return self.how.numbers(Edit.apply(self, codes))


def inputs_in_numbers(graph: Graph, bound: BoundInputs) -> dict[str, Value]:
    """Floats stay as they were given, so that what their scale does to them can be measured."""
    return {name: graph.numbers(name, x) for name, x in bound.values.items()} | bound.unrounded


def edits_in_numbers(machine: Machine) -> Edits:
    edits = (_in_numbers(edit, machine.model) for edit in machine.edits if edit.place)
    return Edits(edits)


def _in_numbers(edit: Edit, model: Model) -> Edit:
    how = None
    if edit.target == "value":
        how = (edit.graph or model.graph).quantisation_of(str(edit.key))
    elif edit.target == "output":
        node = model.nodes[edit.place[-1][0]]
        how = node.graph.quantisation_of(node.outputs[int(edit.key)])
    facts = {name: getattr(edit, name) for name in Edit.__dataclass_fields__}
    return _EditOfCodes(**facts, how=how) if how else edit


def without_rounding(dispatcher: Dispatcher) -> Dispatcher:
    """Only the weights stay rounded. A model without codes runs as it did."""
    return Dispatcher(dispatcher.model) if isinstance(dispatcher, Rounding) else dispatcher


def unrounded(machine: Machine) -> Machine:
    """The same for a run, from its start. Other instructions have no use for the edits of slots."""
    dispatcher = without_rounding(machine.dispatcher)
    if dispatcher is machine.dispatcher:
        return machine.restarted()
    edits = Edits(edit for edit in machine.edits if edit.target != "slot")
    return Machine(dispatcher, machine.inputs, machine.seed, edits)
