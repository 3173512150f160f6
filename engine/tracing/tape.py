"""The one place where primitives run: plainly for `step`, or recorded for `stepi`."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any, TypeAlias, cast

import numpy as np

from .. import dtypes, kernel_set
from ..values import Value
from .tensor import ACTIVE_TAPE, Primitive, Tensor, Widened


def _silent_errors() -> tuple[Any, Any]:
    """NumPy's context variable, and its value under `errstate(all="ignore")`.

    Setting it directly is several times quicker than `errstate`, and every step does it.
    """
    context = Context()
    context.run(np.seterr, all="ignore")
    return next(iter(context.items()))


_ERROR_STATE, SILENT = _silent_errors()
error_state = _ERROR_STATE.get
silence_errors, unsilence_errors = partial(_ERROR_STATE.set, SILENT), _ERROR_STATE.reset

Timings: TypeAlias = list[tuple[str, float]]  # The seconds that each primitive took.


class Tape:
    """Runs one op function, keeping nothing but the time that each primitive took."""

    __slots__ = ("random_key", "timings")
    keeps_instructions = widens_matrices = False

    def __init__(self, random_key: Callable[[], int] = lambda: 0) -> None:
        self.random_key = random_key
        self.timings: Timings = []

    def run(
        self, function: Callable[..., Any], inputs: Sequence[Value], attrs: Mapping[str, Any]
    ) -> list[Tensor | None]:
        """Calls an op function. An omitted input and an empty optional are both None."""
        operands = [None if value is None else Tensor(value) for value in inputs]
        if self.keeps_instructions:
            for position, operand in enumerate(operands):
                if operand is not None:
                    operand.source = f"$in{position}"
        tape_before, errors_before = ACTIVE_TAPE.set(self), silence_errors()
        try:
            results = function(*operands, **attrs)
        finally:
            unsilence_errors(errors_before)
            ACTIVE_TAPE.reset(tape_before)
        if type(results) is Tensor:
            return [results]
        return list(results) if isinstance(results, tuple | list) else [results]

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        started = perf_counter()
        if len(operands) == 1:  # The usual counts are spelled out, which saves building a list.
            result = primitive.kernel(operands[0].value, **params)
        elif len(operands) == 2:
            result = primitive.kernel(operands[0].value, operands[1].value, **params)
        else:
            result = primitive.kernel(*[operand.value for operand in operands], **params)
        self.timings.append((primitive.name, perf_counter() - started))
        if type(result) is np.ndarray:
            return [Tensor(result)]
        if type(result) is tuple:
            return [Tensor(value) for value in result]
        # NumPy turns a 0-d result into a scalar.
        return [Tensor(np.asarray(result) if isinstance(result, np.generic) else result)]

    def note_read(self, tensor: Tensor) -> None:
        pass

    def widen_matrix(self, halves: Tensor) -> Tensor:
        """Widening is exact, so a product that does it as it reads gives the same bits."""
        if self.widens_matrices or not kernel_set.is_compiled:
            return halves.astype(dtypes.FLOAT32)
        self.timings.append(("convert", 0.0))
        return Widened(halves)


@dataclass(frozen=True, slots=True)
class Instruction:
    """One primitive as it ran. One that failed has no results."""

    primitive: Primitive
    operands: tuple[Tensor, ...]
    params: dict[str, Any]
    results: tuple[Tensor, ...]


class RecordingTape(Tape):
    """A tape that also keeps every instruction, and lets `edit_slot` replace what one gave."""

    __slots__ = ("edit_slot", "instructions", "reads", "slot_count", "widens_matrices")
    keeps_instructions = True

    def __init__(
        self,
        random_key: Callable[[], int] = lambda: 0,
        edit_slot: Callable[[int, Value], Value] = lambda slot, value: value,
    ) -> None:
        super().__init__(random_key)
        self.edit_slot = edit_slot
        self.instructions: list[Instruction] = []
        self.reads: list[Tensor] = []
        self.slot_count = 0
        self.widens_matrices = True

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        results: list[Tensor] = []
        try:
            for result in super().apply(primitive, operands, params):
                slot = self.slot_count
                results.append(Tensor(self.edit_slot(slot, result.value), f"%{slot}"))
                self.slot_count += 1
        finally:
            self.instructions.append(
                Instruction(primitive, tuple(operands), params, tuple(results))
            )
        return results

    def note_read(self, tensor: Tensor) -> None:
        self.reads.append(tensor)


def random_key() -> int:
    """For random ops: a number fixed by the seed, the node's path and the loop iterations."""
    return cast(Tape, ACTIVE_TAPE.get()).random_key()
