"""Follows the elements of small tensors, since exporters compute shapes with ordinary ops."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .... import dtypes
from ....ir.graph import Node
from ....ops.registry import find_op
from ....shapes.facts import Fact, NotKnown, small_shape
from ....sizes.arithmetic import (
    LARGEST,
    UNKNOWN,
    Size,
    Unknown,
    at_most,
    below,
    differ,
    maximum,
    minimum,
    same,
)
from ....tracing.tape import Tape
from ....values import Array


def _decide(holds: bool, fails: bool) -> Size:
    return True if holds else False if fails else UNKNOWN


def _less(a: Size, b: Size) -> Size:
    return _decide(below(a, b), below(b, a + 1))


def _on_sizes(operation: Callable[[Any, Any], Size]) -> Callable[[Size, Size], Size]:
    """Limits Div or Mod to the signs for which Python's rounding down agrees with ONNX's."""
    return lambda a, b: operation(a, b) if at_most(0, a) and at_most(1, b) else UNKNOWN


def _where(condition: Size, a: Size, b: Size) -> Size:
    if isinstance(condition, int):
        return a if condition else b
    return a if same(a, b) else UNKNOWN


_ELEMENTWISE: dict[str, Callable[..., Size]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _on_sizes(operator.floordiv),
    "Mod": _on_sizes(operator.mod),
    "Neg": lambda a: a * -1,
    "Abs": lambda a: maximum(a, a * -1),
    "Min": lambda *sizes: reduce(minimum, sizes),
    "Max": lambda *sizes: reduce(maximum, sizes),
    "Equal": lambda a, b: _decide(same(a, b), differ(a, b)),
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: _less(a, b + 1),
    "GreaterOrEqual": lambda a, b: _less(b, a + 1),
    "Not": lambda a: _decide(a == 0, a == 1),
    "And": lambda a, b: _decide(a == b == 1, 0 in (a, b)),
    "Or": lambda a, b: _decide(1 in (a, b), a == b == 0),
    "Where": _where,
}
_REDUCTIONS = {
    "ReduceSum": operator.add,
    "ReduceProd": operator.mul,
    "ReduceMin": minimum,
    "ReduceMax": maximum,
}
_SAME_ELEMENTS = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
# These move the elements of their first input, or of all, without looking at them.
_MOVING = {"Gather", "Slice", "Split", "Transpose", "Expand", "Tile", "Concat"}
_CASTS = {"Cast", "CastLike"}
_NUMBERS_ONLY = {"ConstantOfShape", "Range", "Floor", "Ceil", "Round", "Sqrt", "Pow", "Reciprocal"}
_FOLLOWED = {*_ELEMENTWISE, *_REDUCTIONS, *_SAME_ELEMENTS, *_MOVING, *_CASTS, *_NUMBERS_ONLY}
_SIZE_TYPES = {dtypes.INT32, dtypes.INT64}


def with_elements(node: Node, inputs: Sequence[Any], outputs: list[Fact]) -> list[Fact]:
    """The outputs, with their elements where those can be told."""
    if node.op in ("Shape", "Size"):
        return [_measure(node, inputs[0], outputs[0])]
    if node.op not in _FOLLOWED or not any(fact and fact.data is not None for fact in inputs):
        return outputs
    try:
        counts = [math.prod(small_shape(fact.shape)) for fact in outputs]
        found = _elements(node, inputs, outputs[0])
        return [
            Fact(fact.dtype, fact.shape, _as_data(elements, count))
            for fact, elements, count in zip(outputs, found, counts, strict=True)
        ]
    except Exception:
        return outputs  # Also where the op refuses its operands: the shapes still stand.


def _measure(node: Node, x: Fact, output: Fact) -> Fact:
    data = None
    if x.shape is not None:
        sizes = x.shape[node.attrs.get("start") : node.attrs.get("end")]
        data = sizes if node.op == "Shape" else (math.prod(sizes),)
    return Fact(dtypes.INT64, output.shape, data)


def _as_data(elements: Any, count: int) -> tuple[Any, ...]:
    flat = elements if isinstance(elements, tuple) else np.reshape(elements, count).tolist()
    return tuple(UNKNOWN if isinstance(e, int) and abs(e) > LARGEST else e for e in flat)


def _objects(fact: Fact) -> Array:
    return np.array(fact.elements(), object).reshape(small_shape(fact.shape))


def _elements(node: Node, inputs: Sequence[Any], output: Fact) -> Sequence[Any]:
    if node.op in _SAME_ELEMENTS:
        return [inputs[0].elements()]
    if node.op in _MOVING:
        moved = len(inputs) if node.op == "Concat" else 1
        indices = [fact and fact.array() for fact in inputs[moved:]]
        return _run(node, [*map(_objects, inputs[:moved]), *indices])
    if output.dtype is None or output.dtype.kind not in "biuf":
        raise NotKnown
    if all(fact is None or fact.is_concrete for fact in inputs):
        return _run(node, [fact and fact.array() for fact in inputs])
    return [_symbolic_elements(node, inputs, output)]


def _symbolic_elements(node: Node, inputs: Sequence[Fact], output: Fact) -> Any:
    if not {inputs[0].dtype, output.dtype} <= {*_SIZE_TYPES, dtypes.BOOL}:
        raise NotKnown
    if node.op in _CASTS and output.dtype in _SIZE_TYPES:
        narrowed = output.dtype == dtypes.INT32
        return tuple(
            UNKNOWN if narrowed and not isinstance(size, Unknown) and abs(size) >= 2**31 else size
            for size in inputs[0].elements()
        )
    if node.op in _REDUCTIONS and math.prod(output.dims) == 1:
        return (reduce(_REDUCTIONS[node.op], inputs[0].elements()),)
    return np.frompyfunc(_ELEMENTWISE[node.op], len(inputs), 1)(*map(_objects, inputs))


def _run(node: Node, arrays: Sequence[Array | None]) -> list[Array]:
    """Runs the op's own definition on known elements. It moves formulas as it would strings."""
    definition: Any = find_op(node.op, node.opset)
    counted = {"output_count": len(node.outputs)} if definition.wants_output_count else {}
    results = Tape().run(definition.run, arrays, node.attrs | counted)
    return [result.value for result in results if result is not None]
