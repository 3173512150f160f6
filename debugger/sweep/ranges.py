"""The range of each tensor, and how near it comes to what float16 or its quantiser can hold."""

import math
from collections.abc import Mapping

import numpy as np

from ...engine import dtypes
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.ir.graph import Model, Node
from ...engine.values import Array, Value
from ..results.sweep import TensorRange

Span = tuple[str, float, float]  # The dtype, and the least and the greatest finite value.

_FLOAT16_LIMIT = 65504
_NAMES = {dtype: dtypes.name_of(dtype) for dtype in (*dtypes.FLOATS, *dtypes.INTEGERS)}
_least, _greatest = np.minimum.reduce, np.maximum.reduce


def widen(spans: dict[str, Span], name: str, span: Span) -> bool:
    """Whether that has changed the tensor's span."""
    known = spans.get(name)
    if known and known[1] <= span[1] and span[2] <= known[2]:
        return False
    spans[name] = (known[0], min(known[1], span[1]), max(known[2], span[2])) if known else span
    return True


def is_rearranged(node: Node) -> bool:
    """Whether its result has just the values of its first input."""
    return node.traits.passes_all_on and node.traits.moves == "first" and len(node.outputs) == 1


class Ranges(Observer):
    """Measures the inputs, and each result that is not a constant."""

    def __init__(self, inputs: Mapping[str, Value]) -> None:
        self.spans: dict[str, Span] = {}
        for name, value in inputs.items():
            self._measure(name, value)

    def before(self, machine: Machine, node: Node) -> None:
        outputs = machine.evaluate().outcome
        if node.is_constant or not isinstance(outputs, tuple):
            return
        if is_rearranged(node) and not machine.depth and (span := self.spans.get(node.inputs[0])):
            widen(self.spans, node.outputs[0], span)
        else:
            for name, value in zip(node.outputs, outputs):
                self._measure(name, value)

    def _measure(self, name: str, value: Value) -> None:
        if name and isinstance(value, np.ndarray) and value.size and value.dtype in _NAMES:
            least, greatest = _ends(value)
            if least <= greatest:
                widen(self.spans, name, (_NAMES[value.dtype], least, greatest))


def _ends(array: Array) -> tuple[float, float]:
    if array.dtype.kind not in "iu" and array.itemsize < 4:  # NumPy compares these slowly.
        array = array.astype(np.float32)
    least, greatest = _least(array, None).item(), _greatest(array, None).item()
    if math.isfinite(least) and math.isfinite(greatest):
        return least, greatest
    finite = array[np.isfinite(array)]
    return finite.min(initial=np.inf).item(), finite.max(initial=-np.inf).item()


def describe_ranges(model: Model, spans: Mapping[str, Span]) -> tuple[TensorRange, ...]:
    limits = {
        node.inputs[0]: found
        for node in model.nodes
        if node.traits.recodes == "quantise" and (found := _quantiser_limits(model, node, spans))
    }
    rows = []
    for name in dict.fromkeys(name for graph in model.graphs for name in graph.names()):
        if name in spans:
            dtype, least, greatest = spans[name]
            is_float = dtypes.BY_NAME.get(dtype) in dtypes.FLOATS
            rows.append(
                TensorRange(
                    tensor=name,
                    dtype=dtype,
                    min=least,
                    max=greatest,
                    float16_share=max(abs(least), abs(greatest)) / _FLOAT16_LIMIT
                    if is_float
                    else None,
                    quantiser_share=_share(least, greatest, limits[name])
                    if name in limits
                    else None,
                    quantiser_limits=limits.get(name),
                )
            )
    return tuple(rows)


def _share(least: float, greatest: float, limits: tuple[float, float]) -> float:
    """A range that starts at zero is a folded Relu, which is meant to clip."""
    return max(0.0, *(end / limit for end, limit in zip((least, greatest), limits) if limit))


def _quantiser_limits(
    model: Model, node: Node, spans: Mapping[str, Span]
) -> tuple[float, float] | None:
    """None unless the file holds one scale for the whole tensor."""
    at, result = node.traits.scale_at, spans.get(node.outputs[0])
    if at is None or result is None:
        return None
    names = (*node.inputs, "")[at : at + 2]
    scale, zero = (_stored_number(model, node, name) if name else 0.0 for name in names)
    if not scale or zero is None:
        return None
    lowest, highest = dtypes.finite_range(dtypes.BY_NAME[result[0]])
    return (float(lowest) - zero) * scale, (float(highest) - zero) * scale


def _stored_number(model: Model, node: Node, name: str) -> float | None:
    for graph in (node.graph, model.graph):
        literals = (producer.attrs.get("value") for producer in graph.producers.get(name, ()))
        value = graph.constants[name] if name in graph.constants else next(literals, None)
        if isinstance(value, np.ndarray) and value.size == 1:
            return float(value.astype(np.float64).item())
    return None
