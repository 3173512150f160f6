"""One of the two models, indexed by tensor across all its graphs."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from .. import dtypes
from ..execution.dispatch import Dispatcher
from ..execution.machine import Machine
from ..execution.walk import Observer
from ..ir.graph import Graph, Node
from ..shapes.binding import Binding
from ..values import Array, Value, arrays_in
from .pairing import Named

# The types that hold real numbers. The narrower floats are codes, which need a scale.
REALS = frozenset({dtypes.BFLOAT16, dtypes.FLOAT16, dtypes.FLOAT32, dtypes.FLOAT64})

_name_of = cache(attrgetter("name"))  # NumPy works a dtype's name out anew each time.


class Seen(NamedTuple):
    dtype: dtypes.DType
    shape: tuple[int, ...] | None
    is_tensor: bool = True


class Side(Observer):
    """It learns types by watching runs, since files leave them out or get them wrong."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher, self.model = dispatcher, dispatcher.model
        self.seen: dict[Named, Seen] = {}
        self.owners = {body: node for node in self.model.nodes for body in node.bodies.values()}
        self.inputs: dict[Node, list[Named | None]] = {}
        self.outputs: dict[Node, list[Named | None]] = {}
        self.producers: dict[Named, Node] = {}
        self.readers: dict[Named, list[Node]] = defaultdict(list)
        self.fixed: set[Named] = set()  # The weights, and what follows from them alone.
        self.nodes: list[Node] = []  # In order of execution, each body before its owner.
        self._index(self.model.graph)

    def _index(self, graph: Graph) -> None:
        for name in graph.constants:
            declared = graph.types[name]
            assert declared.dtype is not None
            shape = tuple(size for size in declared.shape or () if isinstance(size, int))
            self.seen[Named(graph, name)] = Seen(declared.dtype, shape)
            self.fixed.add(Named(graph, name))
        for node in graph.nodes:
            for body in node.bodies.values():
                self._index(body)
            self.nodes.append(node)
            inputs = self.inputs[node] = [self.find(graph, n) if n else None for n in node.inputs]
            outputs = self.outputs[node] = [Named(graph, n) if n else None for n in node.outputs]
            self.producers |= dict.fromkeys(filter(None, outputs), node)
            for tensor in filter(None, inputs):
                self.readers[tensor].append(node)
            varies = node.bodies or node.traits.random
            if not varies and self.fixed.issuperset(filter(None, inputs)):
                self.fixed.update(filter(None, outputs))

    def find(self, graph: Graph, name: str) -> Named:
        while not graph.defines(name):
            graph = self.owners[graph].graph
        return Named(graph, name)

    def results(self, graph: Graph) -> list[Named]:
        return [self.find(graph, name) for name in graph.outputs]

    def before(self, machine: Machine, node: Node) -> None:
        for tensor, value in values_at(machine, node):
            if tensor not in self.seen and (array := next(arrays_in(value), None)) is not None:
                self.seen[tensor] = Seen(array.dtype, array.shape, array is value)

    def infer_the_rest(self) -> None:
        """Adds the types that no run showed, as in a branch that was not taken."""
        if all(tensor in self.seen for tensor in self.producers):
            return
        walker = self.model.format.shape_walker()(self.model, Binding())
        walker.enters_idle_loops = True
        walker.run({})
        for graph, facts in walker.seen.items():
            for name, fact in facts.items():
                if fact.dtype is not None and graph.defines(name):
                    inferred = Seen(fact.dtype, None, fact.container is None)
                    self.seen.setdefault(Named(graph, name), inferred)
        for graph in self.model.graphs:
            for name, declared in graph.types.items():
                if declared.dtype is not None and graph.defines(name):
                    is_tensor = declared.kind == "tensor" and not declared.optional
                    self.seen.setdefault(Named(graph, name), Seen(declared.dtype, None, is_tensor))

    def type_name(self, tensor: Named | None) -> str:
        """Its dtype's name, which is safe to compare: to NumPy, float64 equals None."""
        seen = self.seen.get(tensor) if tensor else None
        return _name_of(seen.dtype) if seen else ""

    def is_real(self, tensor: Named | None) -> bool:
        seen = self.seen.get(tensor) if tensor else None
        return seen is not None and seen.is_tensor and seen.dtype in REALS

    def computer(self, tensor: Named) -> Node | None:
        """Its producer. A Constant node is none: it counts as a weight."""
        node = self.producers.get(tensor)
        return None if node is None or node.is_constant else node

    def is_weight(self, tensor: Named) -> bool:
        return tensor in self.fixed and self.computer(tensor) is None

    def weight(self, tensor: Named) -> Array:
        if node := self.producers.get(tensor):
            return np.asarray(next(iter(node.attrs.values())), self.seen[tensor].dtype)
        return tensor.graph.constants[tensor.name]

    def weight_bytes(self, tensor: Named) -> int:
        seen = self.seen.get(tensor)
        if seen is None or not self.is_weight(tensor):
            return 0
        return dtypes.stored_size(seen.dtype, seen.shape or ())


def values_at(machine: Machine, node: Node) -> Iterator[tuple[Named, Value]]:
    """What the next step makes, and on the first step in a graph, what that was given."""
    frame = machine.frames[-1]
    if frame.position == 0:
        given = (name for name in frame.graph.inputs if name in frame.values)
        yield from ((Named(frame.graph, name), frame.values[name]) for name in given)
    if isinstance(outcome := machine.evaluate().outcome, tuple):
        made = zip(node.outputs, outcome)
        yield from ((Named(node.graph, name), value) for name, value in made if name)
