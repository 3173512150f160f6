"""Finds the tensors that our model sends through a quantiser and back, and the other does not."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ....engine import dtypes
from ....engine.errors import OpError
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Graph, Node
from ....engine.ir.round_trips import round_trip
from ....engine.tracing.tape import Tape
from ....engine.values import Value
from ...lookup.expressions.evaluation import as_value
from ...results.comparison import Quantiser


@dataclass(frozen=True, slots=True)
class RoundTrip:
    quantise: Node
    dequantise: Node
    results: tuple[str, ...]  # The names under which the tensor comes back.

    def rounded(self, value: Value, machine: Machine, depth: int) -> Value:
        """The value as its readers will get it. None if that cannot be known ahead."""
        if {self.quantise.index, self.dequantise.index} & set(machine.edits.node_indices):
            return None
        return _run(self.dequantise, _run(self.quantise, value, machine, depth), machine, depth)

    def describe(self, value: Value, machine: Machine, depth: int) -> Quantiser | None:
        """`value` is what it is meant to hold."""
        ends = [np.full_like(value, end) for end in dtypes.extremes(value.dtype)]
        codes = [_run(self.quantise, end, machine, depth) for end in ends]
        low, high = (_run(self.dequantise, end, machine, depth) for end in codes)
        if low is None or high is None or not value.size:
            return None
        return Quantiser(
            node=self.quantise.label,
            dtype=dtypes.name_of(codes[0].dtype),
            scale=float(_operands(self.quantise, machine, depth)[0].max()),
            range=(float(low.min()), float(high.max())),
            values=(float(value.min()), float(value.max())),
        )


def quantiser_of(node: Node, name: str, value: Value) -> Quantiser | None:
    """For a tensor that has a scale of its own. `value` is what it is meant to hold."""
    if (how := node.graph.quantisation_of(name)) is None or not value.size:
        return None
    dtype, span = dtypes.name_of(how.zero_point.dtype), (float(value.min()), float(value.max()))
    return Quantiser(node.label, dtype, float(how.scale.max()), how.limits(), span)


def _operands(node: Node, machine: Machine, depth: int) -> list[Value]:
    """The scale and the zero point. Their Constant nodes may still lie ahead."""

    def read(name: str) -> Value:
        for source in node.graph.producers.get(name, ()):
            if source.is_constant and "value" in source.attrs:
                return as_value(source.attrs["value"])
        return machine.read(name, depth)

    return [read(name) if name else None for name in node.inputs[1:]]


def _run(node: Node, value: Value, machine: Machine, depth: int) -> Value:
    if not isinstance(value, np.ndarray):
        return None
    function = machine.dispatcher.definition(node).run
    try:
        operands = [value, *_operands(node, machine, depth)]
        result = Tape().run(function, operands, node.attrs)[0]  # pyright: ignore[reportArgumentType]
    except (KeyError, OpError, TypeError, ValueError):  # The run itself will report a bad node.
        return None
    return None if result is None else result.value


def round_trips(
    graph: Graph, twin: Graph, names: Iterable[tuple[str, str]]
) -> Iterator[tuple[str, RoundTrip]]:
    """Of these pairs of our name and theirs, the tensors that nothing here reads unrounded."""
    for name, theirs in names:
        there = [node for node in graph.consumers.get(name, ()) if not node.traits.reads_only]
        trips = [*map(round_trip, there)]
        if name in graph.outputs or not all(t and t[0].inputs[0] == name for t in trips):
            continue
        is_shared = any(n.traits.recodes == "quantise" for n in twin.consumers.get(theirs, ()))
        if len({node.inputs[1:] for node in there}) == 1 and not is_shared:
            ends = [node for trip in trips for node in trip[1:]]
            yield name, RoundTrip(there[0], ends[0], tuple(node.outputs[0] for node in ends))
