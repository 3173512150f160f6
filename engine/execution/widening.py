"""Runs chosen nodes in float32, in a model that computes in something narrower.

A result that a wide node reads stays in float32, and is rounded only as a narrow node reads it.
Rounding between wide neighbours would just move an overflow to their common edge.
"""

from collections.abc import Sequence, Set

from .. import dtypes
from ..ir.definition import Definition, OpFunction
from ..ir.graph import Graph, Model, Node
from ..ir.quantisation import Quantisation
from ..ir.round_trips import round_trip
from ..ops.coding import dequantised, quantised
from ..tracing.tape import Tape
from ..tracing.tensor import Tensor
from ..values import Value
from .runners import Operands, call


class Widening:
    """Remembers the dtypes that tensors have in the unedited model. One serves all its runs."""

    def __init__(self, model: Model) -> None:
        self._node_count = len(model.nodes)
        self._own_dtypes: dict[str, dict[Graph, dtypes.DType]] = {}
        self._result_dtypes: dict[object, list[dtypes.DType | None]] = {}

    def run(
        self, definition: Definition, node: Node, wide: Set[Node], *operands: Tensor | None
    ) -> Operands:
        """Stands in for the op function of every node, while `wide` has any."""
        if definition.on_numbers and node in wide:
            return _unquantised(definition.on_numbers, node, wide, operands)
        if len(wide) == self._node_count and not _has_scales(node):  # Nothing is left to round for.
            return _in_float32(definition, node, wide, operands)
        if node not in wide or _has_scales(node):  # Such a one is left to its library.
            return call(definition, node, self._rounded(node, wide, operands))
        own_dtypes = self._dtypes_of_results(definition, node, wide, operands)
        results = list(_in_float32(definition, node, wide, operands))
        for at, (name, result, dtype) in enumerate(zip(node.outputs, results, own_dtypes)):
            if result is None or dtype is None or dtype not in dtypes.NARROW_FLOATS:
                continue
            self._own_dtypes.setdefault(name, {})[node.graph] = dtype
            if name in node.graph.outputs or wide.isdisjoint(node.graph.consumers.get(name, ())):
                results[at] = result.astype(dtype)
        return results

    def rounded_values(self, node: Node, wide: Set[Node], values: list[Value]) -> list[Value]:
        """A node's inputs, in the dtypes that it would get without the edit."""
        rounded = Tape().run(lambda *operands: self._rounded(node, wide, operands), values, {})
        return [None if operand is None else operand.value for operand in rounded]

    def _rounded(self, node: Node, wide: Set[Node], operands: Operands) -> Operands:
        rounded = list(map(_as_codes, operands, map(node.graph.quantisation_of, node.inputs)))
        for at, (name, operand) in enumerate(zip(node.inputs, operands)):
            for graph, dtype in self._own_dtypes.get(name, {}).items():
                is_meant = graph is node.graph or name in node.graph.captures
                is_kept_wide = is_meant and not wide.isdisjoint(graph.producers[name])
                if is_kept_wide and operand is not None and _dtype(operand) == dtypes.FLOAT32:
                    rounded[at] = operand.astype(dtype)
        return rounded

    def _dtypes_of_results(
        self, definition: Definition, node: Node, wide: Set[Node], operands: Operands
    ) -> Sequence[dtypes.DType | None]:
        """Without the edit. No rule gives them for every op, so the node runs once that way."""
        if _is_skipped_rounding(node, wide):
            return [_dtype(operands[node.traits.recodes == "dequantise"])]  # That of the scale.
        key = node, *map(_dtype, operands)
        if key not in self._result_dtypes:
            values = [None if operand is None else operand.value for operand in operands]
            narrow = self.rounded_values(node, wide, values)
            results = Tape().run(lambda *given: call(definition, node, given), narrow, {})
            self._result_dtypes[key] = list(map(_dtype, results))
        return self._result_dtypes[key]


def _has_scales(node: Node) -> bool:
    return any(map(node.graph.quantisation_of, node.inputs))


def _unquantised(function: OpFunction, node: Node, wide: Set[Node], operands: Operands) -> Operands:
    """For a node whose tensors have scales of their own."""
    graph = node.graph
    codings = map(graph.quantisation_of, node.inputs)
    numbers = [x if x is None else dequantised(x, how) for x, how in zip(operands, codings)]
    results = list(function(*numbers, **node.attrs))
    for at, name in enumerate(node.outputs):
        if name in graph.outputs or wide.isdisjoint(graph.consumers.get(name, ())):
            results[at] = _as_codes(results[at], graph.quantisation_of(name))
    return results


def _as_codes(x: Tensor | None, how: Quantisation | None) -> Tensor | None:
    return quantised(x, how) if how and x is not None and x.dtype in dtypes.FLOATS else x


def _in_float32(
    definition: Definition, node: Node, wide: Set[Node], operands: Operands
) -> Operands:
    widened = [
        operand.widened() if operand is not None and _is_narrow(operand) else operand
        for operand in operands
    ]
    if _is_skipped_rounding(node, wide):
        return widened[:1]
    results = call(definition, node, widened)
    if node.traits.casts and widened[0] is not None and _is_narrow(results[0]):
        return [widened[0].astype(dtypes.FLOAT32)]
    return results


def _is_skipped_rounding(node: Node, wide: Set[Node]) -> bool:
    return bool(trip := round_trip(node)) and all(member in wide for member in trip)


def _dtype(operand: Tensor | None) -> dtypes.DType | None:
    return None if operand is None else getattr(operand.value, "dtype", None)


def _is_narrow(operand: Tensor | None) -> bool:
    return _dtype(operand) in dtypes.NARROW_FLOATS
