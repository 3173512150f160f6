"""Counts the floating-point operations of matrix products and convolutions: two to a term."""

import math
from collections.abc import Sequence

from ..tracing.tape import Instruction
from ..values import arrays_in
from .machine import Machine

_COUNTED = ("dot_general", "convolution")

Shape = Sequence[int]


def flops_ahead(machine: Machine) -> int:
    """Those of the machine's next step."""
    node, evaluation = machine.node, machine.evaluate()
    assert node is not None
    if any(name in _COUNTED for name, _ in evaluation.primitive_seconds):
        return sum(map(_of_instruction, machine.trace().instructions))
    if not isinstance(evaluation.outcome, tuple):
        return 0
    inputs = [each.shape for each in arrays_in(evaluation.inputs)]
    return flops_by_shapes(node.op, inputs, [each.shape for each in arrays_in(evaluation.outcome)])


def flops_by_shapes(op: str, inputs: Sequence[Shape], outputs: Sequence[Shape]) -> int:
    """For a kernel that has no instructions. onnxruntime names its own `FusedConv` and so on."""
    match op.removeprefix("Fused"), inputs, outputs:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul", [[*_, terms], *_], [result]:
            return 2 * math.prod(result) * terms
        case "Gemm", [a, *_], [[*_, columns]]:
            return 2 * math.prod(a) * columns
        case "Conv" | "ConvInteger", [_, [_, *terms], *_], [result]:
            return 2 * math.prod(result) * math.prod(terms)
        case "ConvTranspose", [x, [_, *terms], *_], _:
            return 2 * math.prod(x) * math.prod(terms)
    return 0


def _of_instruction(instruction: Instruction) -> int:
    if instruction.primitive.name not in _COUNTED or not instruction.results:
        return 0
    (x, w), result, params = instruction.operands, instruction.results[0], instruction.params
    if instruction.primitive.name == "dot_general":
        return 2 * result.size * math.prod(x.shape[axis] for axis in params["contracting"][0])
    if params.get("lhs_dilation"):  # The zeros that it inserts are never multiplied.
        return 2 * x.size * w.size // max(x.shape[1], 1)
    return 2 * result.size * math.prod(w.shape[1:])
