"""Follows a run to tell which tensors a report may describe: those computed from its inputs.

Any other is a weight in another form, or gives away an input of one element. That includes the
rows of a table that the inputs have picked, and a weight after a step of training.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.ir.control import Enter
from ...engine.ir.graph import Graph, Node
from ...engine.values import Array, Value, arrays_in, is_numeric, outline_of

_MOST_SIZES = 16
_CHOOSING = (np.bool_, np.int32, np.int64)  # Masks and indices.
_MIXING = ("library", "reduction")  # Kinds of primitives.


class Basis(IntEnum):
    """What a tensor's elements are computed from. Of several, the highest counts."""

    WEIGHTS = 0
    SIZES = 1
    LONE_INPUT = 2  # Of one element.
    LIKE_WEIGHTS = 3  # The inputs have only picked among a weight's elements, or nudged each.
    INPUTS = 4


class _Use(NamedTuple):
    """How a node uses its inputs."""

    read: list[int]  # Those whose elements go into the result. Of the others, sizes or a dtype.
    mixes: bool  # An element of the result may be made of many.


class Derivation(Observer):
    def __init__(self, machine: Machine, generated: Container[str]) -> None:
        self._bases: dict[Graph, dict[str, Basis]] = defaultdict(dict)
        self._uses: dict[Node, _Use] = {}
        self.lone_numbers: set[float] = set()  # Such inputs, and what follows from them alone.
        self.withholding: set[int] = set()  # The nodes with a result that is not from the inputs.
        graph = machine.model.graph
        for name, value in machine.inputs.items():
            is_lone = is_numeric(value) and value.size == 1
            if value is graph.constants.get(name) or (is_lone and name in generated):
                continue  # It is no secret, but it hides a weight no better than a constant.
            self._bases[graph][name] = Basis.LONE_INPUT if is_lone else Basis.INPUTS
            self._note_number(value)

    def may_describe(self, graph: Graph, name: str) -> bool:
        return self._basis(graph, name) == Basis.INPUTS

    def holds_sizes(self, machine: Machine, name: str, value: Value) -> bool:
        """Whether a tensor of the current node tells no more than the shapes of others do."""
        if not (is_numeric(value) and value.dtype.kind == "i" and value.size <= _MOST_SIZES):
            return False
        assert machine.node is not None
        basis = self._basis(machine.node.graph, name)
        if basis == Basis.WEIGHTS:  # Such as the target of a Reshape.
            return any(read.value is value for read in machine.light_trace().reads)
        return basis == Basis.SIZES and value.dtype == np.int64

    def _basis(self, graph: Graph, name: str) -> Basis:
        return self._bases[graph].get(name, Basis.WEIGHTS)

    def before(self, machine: Machine, node: Node) -> None:
        try:
            done, graph = machine.evaluate(), node.graph
        except NodeError:
            return  # The step raises it again, once every observer has seen the node.
        bases = [self._basis(graph, name) for name in node.inputs]
        if machine.dispatcher.is_control(node):
            self._hand_over(machine, node, [*zip(done.inputs, bases)])
        elif isinstance(done.outcome, tuple):
            basis = Basis.SIZES if node.traits.reads_only else Basis.WEIGHTS
            if any(bases) and (use := self._use(machine, node)).read:
                operands = [(outline_of(done.operands[at]), bases[at]) for at in use.read]
                basis = _combined(operands, done.outcome, use.mixes)
            self._bases[graph] |= dict.fromkeys(filter(None, node.outputs), basis)
            for value in done.outcome if basis == Basis.LONE_INPUT else ():
                self._note_number(value)
        results = filter(None, node.outputs) if isinstance(done.outcome, tuple) else ()
        if any(self._basis(graph, name) < Basis.INPUTS for name in results):
            self.withholding.add(node.index)

    def _use(self, machine: Machine, node: Node) -> _Use:
        traits = node.traits  # On onnxruntime, no trace shows what these say.
        if traits.reads_only or traits.casts:
            return _Use([0] * traits.casts, mixes=False)
        if node not in self._uses:
            trace = machine.light_trace()
            used = [operand for step in trace.instructions for operand in step.operands]
            sources = {tensor.source for tensor in (*used, *trace.outputs) if tensor is not None}
            read = [at for at in range(len(node.inputs)) if f"$in{at}" in sources]
            is_plain = traits.moves or traits.indices or traits.recodes or traits.fusion == "joins"
            mixes = any(step.primitive.kind in _MIXING for step in trace.instructions)
            self._uses[node] = _Use(read, mixes and not is_plain)
        return self._uses[node]

    def _hand_over(self, machine: Machine, node: Node, known: list[tuple[Value, Basis]]) -> None:
        """Into a body, or out of one."""
        if machine.leaving and (frame := machine.frames[-1]).unwinding is None:
            results = frame.graph.outputs
            known += [(machine.read(name), self._basis(frame.graph, name)) for name in results]
        if isinstance(outcome := machine.evaluate().outcome, Enter):
            body = outcome.graph
            self._bases[body] = {name: self._basis(node.graph, name) for name in body.captures}
            self._bases[body] |= zip(body.inputs, _handed_on(outcome.arguments, known))
        elif isinstance(outcome, tuple):
            self._bases[node.graph] |= zip(node.outputs, _handed_on(outcome, known))

    def _note_number(self, value: Value) -> None:
        if is_numeric(value) and value.size == 1 and value.dtype != bool:
            self.lone_numbers.add(float(abs(value.item())))


def _combined(operands: list[tuple[Value, Basis]], results: Sequence[Value], mixes: bool) -> Basis:
    highest = max(basis for _, basis in operands)
    if highest < Basis.LIKE_WEIGHTS:
        return highest
    if mixes:
        return Basis.INPUTS
    arrays = [(array, basis) for value, basis in operands for array in arrays_in(value)]
    amounts = [(array, basis) for array, basis in arrays if array.dtype not in _CHOOSING]
    if any(basis == Basis.INPUTS for _, basis in amounts):
        shapes = {result.shape for result in arrays_in(results) if result.size > 1}
        is_nudged = any(x.shape in shapes for x, basis in amounts if basis < Basis.LIKE_WEIGHTS)
        return Basis.LIKE_WEIGHTS if is_nudged else Basis.INPUTS
    return Basis.LIKE_WEIGHTS if any(_is_table(*operand) for operand in arrays) else highest


def _is_table(array: Array, basis: Basis) -> bool:
    """Whether it may hold weights to pick from, as axes, positions or a mask's value do not."""
    if basis >= Basis.LIKE_WEIGHTS:
        return basis == Basis.LIKE_WEIGHTS
    if array.dtype in _CHOOSING:
        return basis == Basis.WEIGHTS and array.size > _MOST_SIZES
    return array.size > 1


def _handed_on(values: Sequence[Value], known: list[tuple[Value, Basis]]) -> list[Basis]:
    """Each is a known value, a slice of one, or a stack of some. In doubt, the lowest counts."""
    same = {id(value): basis for value, basis in sorted(known, key=lambda pair: -pair[1])}
    arrays = [(value, basis) for value, basis in known if isinstance(value, np.ndarray)]

    def basis_of(value: Value) -> Basis:
        if id(value) in same or not isinstance(value, np.ndarray):
            return same.get(id(value), Basis.WEIGHTS)
        wholes = [basis for array, basis in arrays if np.may_share_memory(array, value)]
        rows = [(array, basis) for array, basis in arrays if array.ndim + 1 == value.ndim]
        last = [basis for row, basis in rows if len(value) and np.array_equal(row, value[-1])]
        return min(wholes or last or (basis for _, basis in rows), default=Basis.WEIGHTS)

    return [*map(basis_of, values)]
