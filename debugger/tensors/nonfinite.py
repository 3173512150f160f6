"""Tells when a node creates a NaN or an infinity."""

import math
from collections.abc import Sequence

import numpy as np

from ...engine import dtypes
from ...engine.execution.machine import Evaluation, Machine
from ...engine.ir.graph import Node
from ...engine.primitives.finite import is_surely_finite
from ...engine.tracing.tensor import PRIMITIVES
from ...engine.values import Array, Value, arrays_in, outline_of, pieces_in
from ..results.scan import NonfiniteKind

KINDS: tuple[NonfiniteKind, ...] = ("nan", "inf")
SPELLING = {"nan": "NaN", "inf": "Inf"}
TESTS = {"nan": np.isnan, "inf": np.isinf}

_SMALL = 1 << 10
_HALF_INFINITY = 0x7C00
# Finite in, finite out. The exceptions can add elements up, or bring in a literal.
MOVING = {
    name for name, row in PRIMITIVES.items() if row.kind in ("structure", "sequence", "memory")
} - {"pad", "scatter", "put_nd", "put_along_axis"}


def is_finite(value: Value) -> bool:
    return all(map(is_array_finite, pieces_in(value)))


def is_array_finite(array: Array) -> bool:
    if is_surely_finite(array):
        return True
    if array.dtype == dtypes.FLOAT16:  # NumPy is far quicker on the bits, which sort as magnitudes.
        return bool((array.view(np.uint16) & 0x7FFF).max(initial=0) < _HALF_INFINITY)
    # One pass through BLAS. Only squares that overflow need the second look.
    is_quick = array.size > _SMALL and array.dtype.kind == "f" and array.itemsize > 2
    return (is_quick and has_finite_squares(array)) or bool(np.isfinite(array).all())


@np.errstate(all="ignore")
def has_finite_squares(array: Array) -> bool:
    """Whether the sum of the squares is finite, in the dtype in which ops would add them."""
    flat = array.ravel("K").astype(dtypes.accumulator(array.dtype), copy=False)
    return math.isfinite(abs(flat.dot(flat)))


def holds(value: Value, kind: NonfiniteKind) -> bool:
    arrays = (array for array in pieces_in(value) if array.dtype in dtypes.INEXACT)
    return any(TESTS[kind](array).any() for array in arrays)


def census(value: Value, kind: NonfiniteKind) -> tuple[int, tuple[int, ...]]:
    """How many NaNs or infinities a value holds, and the position of the first in its tensor."""
    count, position = 0, ()
    for array in arrays_in(value):
        outline, before = outline_of(array), 0
        for mark in map(TESTS[kind], pieces_in(array) if outline.dtype in dtypes.INEXACT else ()):
            if not count and mark.any():
                position = np.unravel_index(before + np.argmax(mark), outline.shape)
            count, before = count + int(np.count_nonzero(mark)), before + mark.size
    return count, tuple(map(int, position))


def only_moves(machine: Machine, node: Node, evaluation: Evaluation) -> bool:
    """Whether every number that the step gives is one that it was given."""
    for name, _ in evaluation.primitive_seconds:
        if name not in MOVING:
            return False
    return node.index not in machine.edits.node_indices


def created_kinds(inputs: Sequence[Value], outputs: Sequence[Value]) -> list[NonfiniteKind]:
    """A NaN is created if no input holds one; an Inf, if all inputs are finite."""
    if is_finite(outputs):
        return []
    clean = is_finite(inputs)
    kinds: list[NonfiniteKind] = []
    if holds(outputs, "nan") and (clean or not holds(inputs, "nan")):
        kinds.append("nan")
    if clean and holds(outputs, "inf"):
        kinds.append("inf")
    return kinds


def created_by(machine: Machine, evaluation: Evaluation) -> list[NonfiniteKind]:
    """What the machine's next step creates. A node with a body leaves that to the nodes in it."""
    node, outcome = machine.node, evaluation.outcome
    if node is None or type(outcome) is not tuple or only_moves(machine, node, evaluation):
        return []
    if len(outcome) == 1 and type(outcome[0]) is np.ndarray and is_surely_finite(outcome[0]):
        return []
    is_meant = node.traits.stored or node.traits.makes_mask
    if is_meant or (node.bodies and machine.dispatcher.is_control(node)):
        return []
    return created_kinds(evaluation.operands, own_results(node, outcome))


def own_results(node: Node, outputs: tuple[Value, ...]) -> tuple[Value, ...]:
    """Less what an op saves for its gradient, such as CTC's table, in which -inf is normal."""
    return outputs[: -node.saved_outputs] if node.saved_outputs else outputs


def first_position(mark: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mark), mark.shape)))
