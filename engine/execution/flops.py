"""Counts the floating-point operations of matrix products and convolutions: two to a term."""

import math
from collections.abc import Sequence

from ..ir.traits import Traits
from ..ops.registry import find_traits
from ..tracing.tape import Instruction
from ..values import arrays_in, outline_of
from .machine import Machine

_COUNTED = ("dot_general", "dot_packed", "convolution")

Shape = Sequence[int]


def flops_ahead(machine: Machine) -> int:
    """The floating-point operations of the machine's next step."""
    node, evaluation = machine.node, machine.evaluate()
    assert node is not None
    if any(name in _COUNTED for name, _ in evaluation.primitive_seconds):
        return sum(map(_of_instruction, machine.light_trace().instructions))
    if not isinstance(evaluation.outcome, tuple):
        return 0
    inputs = [outline_of(x).shape for x in arrays_in(evaluation.operands)]
    return _of_product(node.traits, inputs, [y.shape for y in arrays_in(evaluation.outcome)])


def flops_by_shapes(op: str, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
    """The floating-point operations of a kernel in onnxruntime's profile."""
    return _of_product(find_traits(op), inputs, outputs)


def _of_product(traits: Traits, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
    """Counts from the shapes alone, for an op that has no instructions to count."""
    match traits.product, inputs, outputs:
        case "matmul", [[*_, terms], *_], [result]:
            return 2 * math.prod(result) * terms
        case "gemm", [a, *_], [[*_, columns]]:
            return 2 * math.prod(a) * columns
        case "conv", [_, [_, *terms], *_], [result]:
            return 2 * math.prod(result) * math.prod(terms)
        case "conv_transpose", [x, [_, *terms], *_], _:
            return 2 * math.prod(x) * math.prod(terms)
    return 0


def _of_instruction(instruction: Instruction) -> int:
    if instruction.primitive.name not in _COUNTED or not instruction.results:
        return 0
    (x, w, *_), result, params = instruction.operands, instruction.results[0], instruction.params
    if instruction.primitive.name == "dot_general":
        return 2 * result.size * math.prod(x.shape[axis] for axis in params["contracting"][0])
    if instruction.primitive.name == "dot_packed":
        return 2 * result.size * x.shape[-1]
    if params.get("lhs_dilation"):  # The zeros that it inserts are never multiplied.
        return 2 * x.size * w.size // max(x.shape[1], 1)
    return 2 * result.size * math.prod(w.shape[1:])
