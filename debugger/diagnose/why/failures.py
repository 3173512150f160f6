"""What to ask about at a node that fails: the index, the divisor, or the sizes that conflict."""

from itertools import combinations

import numpy as np

from ....engine.errors import IndexOutOfRange
from ....engine.execution.machine import Trace
from ....engine.tracing.tape import Instruction
from ....engine.tracing.tensor import Tensor
from ...tensors.nonfinite import first_position
from .elements import dot_axes
from .parts import Read, element, size


def suspects(trace: Trace) -> list[Read]:
    """Empty if the failure is of another kind."""
    assert trace.error is not None
    failed = next((last for last in trace.instructions[-1:] if not last.results), None)
    node, inputs = trace.error.node, trace.inputs
    if node.traits.reshapes and inputs:
        attribute = Tensor(np.array(node.attrs.get("shape", ())))
        shape = Tensor(inputs[1], "$in1") if len(inputs) > 1 else attribute
        return _misfits(Tensor(inputs[0], "$in0"), shape)
    if failed is None or not all(
        isinstance(operand.value, np.ndarray) for operand in failed.operands
    ):
        return []
    if isinstance(trace.error.cause, IndexOutOfRange):
        return [element(failed.operands[1], trace.error.cause.position)]
    for first, second in _paired_sizes(failed):
        if first.number != second.number:
            return [first, second]
    if failed.primitive.name in ("divide", "remainder"):
        divisor = failed.operands[1]
        zeros = divisor.value == 0
        return [element(divisor, first_position(zeros))] if zeros.any() else []
    return []


def _paired_sizes(failed: Instruction) -> list[tuple[Read, Read]]:
    """The sizes that the primitive needs to be equal."""
    name, operands = failed.primitive.name, failed.operands
    if name == "dot_general":
        (batch, _, summed), (other_batch, _, other_summed) = (
            dot_axes(failed, 0),
            dot_axes(failed, 1),
        )
        axes = zip(summed + batch, other_summed + other_batch)
        return [(size(operands[0], left), size(operands[1], right)) for left, right in axes]
    if name == "convolution" and min(operand.ndim for operand in operands) > 1:
        return [(size(operands[0], 1), size(operands[1], 1))]
    if name == "concatenate":
        first, joined = operands[0], failed.params["axis"]
        axes = [axis for axis in range(first.ndim) if joined not in (axis, axis - first.ndim)]
        others = [operand for operand in operands if operand.ndim == first.ndim]
        return [(size(first, axis), size(other, axis)) for other in others for axis in axes]
    if failed.primitive.kind != "elementwise":
        return []
    return [
        (size(first, axis), size(second, axis))
        for first, second in combinations(operands, 2)
        for axis in range(-min(first.ndim, second.ndim), 0)
        if 1 not in (first.shape[axis], second.shape[axis])
    ]


def _misfits(data: Tensor, shape: Tensor) -> list[Read]:
    """A size of the data and one of the wanted shape, each of which the other side lacks."""
    if (
        not all(isinstance(operand.value, np.ndarray) for operand in (data, shape))
        or shape.ndim != 1
    ):
        return []
    sizes = [size(data, axis) for axis in range(data.ndim)]
    wanted = [element(shape, [at]) for at in range(shape.size)]
    return _first_unmatched(sizes, wanted) + _first_unmatched(wanted, sizes)


def _first_unmatched(reads: list[Read], others: list[Read]) -> list[Read]:
    matched = {-1, 0, 1, *(other.number for other in others)}
    return [read for read in reads if read.number not in matched][:1]
