"""Finds the instruction, and the operand elements, with which a node makes a NaN or an Inf."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ....engine import dtypes
from ....engine.execution.machine import Machine
from ....engine.values import Array, Value
from ...tensors.nonfinite import first_position
from .node import FOREIGN, Inside
from .parts import Number, Part, Read, is_same, spell


@dataclass(frozen=True, slots=True)
class Creation:
    """The story of a node's first such element."""

    output: int
    position: tuple[int, ...]
    instruction: int | None = None  # None if it came with an input, or from an edit.
    text: str = ""  # The arithmetic, such as `0 x -inf`.
    operands: tuple[str, ...] = ()  # The instruction's, and the input elements behind those.
    given: Number = None  # The NaN or Inf in an input that led to it.
    is_literal: bool = False  # It is written in the node's attributes or in the op.
    is_foreign: bool = False  # Other people's code ran, so nothing is known of its inputs' part.


def locate_creation(machine: Machine, test: Callable[[Array], Array]) -> Creation | None:
    """None if no element of the node's outputs passes the test."""
    outcome = machine.evaluate().outcome
    found = _first(outcome if isinstance(outcome, tuple) else (), test)
    if found is None:
        return None
    (output, value, part), inside = found, Inside(machine)
    tensor = dict(enumerate(inside.trace.outputs)).get(output)
    read = None if tensor is None else Read(tensor, part)
    if read is None or not is_same(read.number, part.number_in(value)):
        return Creation(output, part.index, text="an edit set it")
    hops = list(inside.hops(read))
    end = hops[-1].following if hops else read
    given = end.number if end and end.tensor.source else None
    creating = [hop for hop in hops if hop.creates]
    if not creating:
        is_literal = given is None and bool(hops)
        last = hops[-1].instruction if is_literal else None
        return Creation(output, part.index, last, given=given, is_literal=is_literal)
    culprit = creating[0]
    reads = [*culprit.cause.reads, *inside.inputs_behind(culprit.cause.reads)]
    operands = {
        f"{used.part.of(used.tensor.source)} = {spell(used.number)}": None
        for used in reads
        if used.tensor.source
    }
    primitive = inside.trace.instructions[culprit.instruction].primitive.name
    text = "" if primitive in FOREIGN else ", after ".join(hop.cause.text for hop in creating)
    return Creation(
        output,
        part.index,
        instruction=culprit.instruction,
        text=text,
        operands=tuple(operands),
        given=given,
        is_foreign=primitive in FOREIGN,
    )


def _first(
    outputs: tuple[Value, ...], test: Callable[[Array], Array]
) -> tuple[int, Value, Part] | None:
    for output, value in enumerate(outputs):
        for item, array in enumerate(value) if isinstance(value, list) else [(None, value)]:
            is_inexact = isinstance(array, np.ndarray) and array.dtype in dtypes.INEXACT
            if is_inexact and (marks := test(array)).any():
                return output, value, Part(first_position(marks), item=item)
    return None
