"""Tells when a node creates a NaN or an infinity, and which of its instructions did it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from ..engine import dtypes
from ..engine.graph import Node
from ..engine.machine import Evaluation, Machine
from ..engine.tape import Instruction
from ..engine.values import Array, Value, arrays_in

Kind: TypeAlias = Literal["nan", "inf"]
KINDS: tuple[Kind, ...] = ("nan", "inf")
SPELLING = {"nan": "NaN", "inf": "Inf"}
TESTS = {"nan": np.isnan, "inf": np.isinf}

_SMALL = 1 << 10


def is_finite(value: Value) -> bool:
    return all(map(_is_finite, arrays_in(value)))


def _is_finite(array: Array) -> bool:
    if array.dtype not in dtypes.INEXACT:
        return True
    if array.size > _SMALL and array.dtype.kind == "f" and array.itemsize > 2:
        # One pass through BLAS. Only squares that overflow need the second look.
        flat = array.ravel("K")
        with np.errstate(all="ignore"):
            if math.isfinite(flat.dot(flat)):
                return True
    return bool(np.isfinite(array).all())


def holds(value: Value, kind: Kind) -> bool:
    arrays = (array for array in arrays_in(value) if array.dtype in dtypes.INEXACT)
    return any(TESTS[kind](array).any() for array in arrays)


def census(value: Value, kind: Kind) -> tuple[int, tuple[int, ...]]:
    """How many a value holds, and the position of the first in its tensor."""
    marks = [TESTS[kind](array) for array in arrays_in(value) if array.dtype in dtypes.INEXACT]
    count = sum(int(np.count_nonzero(mark)) for mark in marks)
    return count, first_position(next(mark for mark in marks if mark.any()))


def is_source(node: Node) -> bool:
    """Whether the node only hands out a value that the model's author wrote."""
    return node.is_constant or node.op in ("constant", "ConstantOfShape")


def created_kinds(inputs: Sequence[Value], outputs: Sequence[Value]) -> list[Kind]:
    """A NaN is created if no input holds one; an Inf, if all inputs are finite."""
    if is_finite(outputs):
        return []
    clean = is_finite(inputs)
    kinds: list[Kind] = []
    if holds(outputs, "nan") and (clean or not holds(inputs, "nan")):
        kinds.append("nan")
    if clean and holds(outputs, "inf"):
        kinds.append("inf")
    return kinds


def created_by(machine: Machine, evaluation: Evaluation) -> list[Kind]:
    """What the machine's next step creates. A node with a body leaves that to the nodes in it."""
    node, outcome = machine.node, evaluation.outcome
    if node is None or not isinstance(outcome, tuple) or is_source(node):
        return []
    if node.bodies and machine.dispatcher.is_control(node):
        return []
    return created_kinds(evaluation.inputs, outcome)


@dataclass(frozen=True, slots=True)
class Creation:
    kind: Kind
    output: int  # Which of the node's outputs first holds one.
    count: int
    position: tuple[int, ...]
    instruction: int | None  # None if an edit put it there.
    operands: tuple[str, ...]  # The instruction's, at its first such element.


def locate_creation(machine: Machine, kind: Kind) -> Creation:
    outcome = machine.evaluate().outcome
    assert isinstance(outcome, tuple)
    output = next(at for at, value in enumerate(outcome) if holds(value, kind))
    count, position = census(outcome, kind)
    instructions = machine.trace().instructions
    culprit = _culprit(instructions, machine.trace().outputs[output : output + 1], kind)
    operands = () if culprit is None else _operand_values(instructions[culprit], kind)
    return Creation(kind, output, count, position, culprit, operands)


def first_position(mark: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(mark), mark.shape)))


def _culprit(
    instructions: Sequence[Instruction], tensors: Sequence[object], kind: Kind
) -> int | None:
    """Follows the output back through the operands that already hold one."""
    culprit, wanted = None, list(tensors)
    for at in reversed(range(len(instructions))):
        if any(result is each for result in instructions[at].results for each in wanted):
            culprit = at
            wanted = [each for each in instructions[at].operands if holds(each.value, kind)][:1]
    if culprit is None or not holds([each.value for each in instructions[culprit].results], kind):
        return None
    return culprit


def _operand_values(instruction: Instruction, kind: Kind) -> tuple[str, ...]:
    if instruction.primitive.kind != "elementwise":
        return tuple(
            f"{operand.source} reaches {np.abs(operand.value).max(initial=0)!s}"
            for operand in instruction.operands
            if operand.source and getattr(operand.value, "dtype", None) in dtypes.INEXACT
        )
    result = instruction.results[0].value
    position = first_position(TESTS[kind](result))
    return tuple(
        f"{operand.source} = {np.broadcast_to(operand.value, result.shape)[position]!s}"
        for operand in instruction.operands
        if operand.source
    )
