"""Follows a run to tell which tensors a report may describe: those computed from its inputs.

Any other is a weight in another form, or gives away an input of one element.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from enum import IntEnum

import numpy as np

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.ir.control import Enter
from ...engine.ir.graph import Graph, Node
from ...engine.values import Value, is_numeric

_MOST_SIZES = 16


class Basis(IntEnum):
    """What a tensor's elements are computed from. Of several, the highest counts."""

    WEIGHTS = 0
    SIZES = 1
    LONE_INPUT = 2  # Of one element.
    INPUTS = 3


class Derivation(Observer):
    def __init__(self, machine: Machine, generated: Container[str]) -> None:
        self._bases: dict[Graph, dict[str, Basis]] = defaultdict(dict)
        self._read: dict[Node, list[int]] = {}
        self.lone_numbers: set[float] = set()  # Such inputs, and what follows from them alone.
        self.withholding: set[int] = set()  # The nodes with a result that is not from the inputs.
        graph = machine.model.graph
        for name, value in machine.inputs.items():
            is_lone = is_numeric(value) and value.size == 1
            if value is graph.constants.get(name) or (is_lone and name in generated):
                continue  # It is no secret, but it hides a weight no better than a constant.
            self._bases[graph][name] = Basis.LONE_INPUT if is_lone else Basis.INPUTS
            self._note_number(value)

    def may_describe(self, graph: Graph, name: str, value: Value) -> bool:
        basis = self._basis(graph, name)
        is_shape = is_numeric(value) and value.dtype == np.int64 and value.size <= _MOST_SIZES
        return basis == Basis.INPUTS or (basis == Basis.SIZES and is_shape)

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
            read = (bases[at] for at in self._inputs_read(machine, node)) if any(bases) else ()
            basis = max(read, default=Basis.SIZES if node.traits.reads_only else Basis.WEIGHTS)
            self._bases[graph] |= dict.fromkeys(filter(None, node.outputs), basis)
            for value in done.outcome if basis == Basis.LONE_INPUT else ():
                self._note_number(value)
        results = filter(None, node.outputs) if isinstance(done.outcome, tuple) else ()
        if any(self._basis(graph, name) < Basis.INPUTS for name in results):
            self.withholding.add(node.index)

    def _inputs_read(self, machine: Machine, node: Node) -> list[int]:
        """Those whose elements go into the result. Of the others it takes sizes or a dtype."""
        if node.traits.reads_only or node.traits.casts:  # On onnxruntime, no trace shows that.
            return [0] * node.traits.casts
        if node not in self._read:
            trace = machine.trace()
            used = [operand for step in trace.instructions for operand in step.operands]
            sources = {tensor.source for tensor in (*used, *trace.outputs) if tensor is not None}
            self._read[node] = [at for at in range(len(node.inputs)) if f"$in{at}" in sources]
        return self._read[node]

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
