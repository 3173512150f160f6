"""Writes down the kernel calls of one run of a function, as a recipe."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import dtypes
from ..tracing.tape import Tape
from ..tracing.tensor import PRIMITIVES, Computation, Primitive, Tensor, Widened
from ..values import Array, Value, buffer_of
from .unrolling import Recipe, Step, unrolled

MOST_READ = 64  # Elements of one input.
_MOST_STEPS = 512

# Shown a node's result, or a sample of it. It objects by raising Declined.
Inspector: TypeAlias = Callable[[Array], None]


class Declined(Exception):
    """Ends a recipe on purpose, so that the op functions run in its place."""


class Learner(Tape):
    """A plain tape that has a step for each of its timings. A tensor's `source` is its place."""

    def __init__(self, input_count: int, inspector: Inspector | None) -> None:
        super().__init__(self._refuse)
        self.read: set[int] = set()
        self.loops: dict[int, list[int]] = {}
        self.inspector = Tensor(inspector, str(input_count))
        self._input_count = input_count
        self._values: list[Value] = [None] * (input_count + 1)  # Only the literals are kept.
        self._steps: list[Step] = []
        self._postponed: set[int] = set()  # The results that a plain tape may never compute.
        self._is_repeatable = True

    def _refuse(self) -> int:
        raise Declined("a random op has no recipe")

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        values = [operand.value for operand in operands]
        results = super().apply(primitive, operands, params)
        is_plain = all(type(x) is np.ndarray for x in [*values, results[0].value])
        is_foreseen = is_plain and not (primitive.traits.stored or primitive.traits.sized_by_values)
        if not is_foreseen or len(results) > 1 or len(self._steps) >= _MOST_STEPS:
            self._is_repeatable = False
        if self._is_repeatable:
            compute = primitive.prepared(values, params)
            # NumPy turns a 0-d result into a scalar.
            self.add_step(compute if results[0].ndim else _as_array(compute), operands, results[0])
        return results

    def widen_matrix(self, halves: Tensor) -> Tensor:
        result = super().widen_matrix(halves)
        if type(result) is Widened:
            convert = PRIMITIVES["convert"].prepared([halves.value], {"dtype": dtypes.FLOAT32})
            self.postpone(convert, [halves], result)
        return result

    def postpone(self, compute: Computation, operands: Sequence[Tensor], result: Tensor) -> None:
        """Adds a step that the recipe leaves out if nothing reads its result."""
        self.add_step(compute, operands, result)
        self._postponed.add(self._place(result))

    def note_read(self, tensor: Tensor) -> None:
        if not self.is_readable(tensor):
            self._is_repeatable = False
        elif tensor.source is not None:
            self.read.add(int(tensor.source))

    def is_readable(self, tensor: Tensor) -> bool:
        """Whether a recipe may depend on its numbers: it is a literal, or a small input."""
        is_given = tensor.source is None or int(tensor.source) < self._input_count
        return is_given and tensor.size <= MOST_READ and tensor.dtype != dtypes.STRING

    def add_step(
        self, compute: Computation | None, operands: Sequence[Tensor], result: Tensor | None = None
    ) -> None:
        """For the latest timing, which gives its name."""
        places = [self._place(operand) for operand in operands]
        if result is not None:
            result.source = str(len(self._values))
        self._steps.append(Step(self.timings[-1][0], compute, places, len(self._values)))
        self._values.append(None)

    def _place(self, tensor: Tensor | None) -> int:
        if tensor is not None and tensor.source is not None:
            return int(tensor.source)
        self._values.append(None if tensor is None else tensor.value)
        return len(self._values) - 1

    def recipe(self, results: Sequence[Tensor | None]) -> Recipe | None:
        if not self._is_repeatable:
            return None
        outputs = [self._place(result) for result in results]
        literals = {id(x) for x in self._values if x is not None and x.flags.writeable}
        # A view of a literal would be one buffer where the op function makes one for each run.
        buffers = (id(buffer_of(x.value)) for x in results if x is not None)
        if not literals.isdisjoint(buffers):
            return None
        needed = set(outputs)
        for step in reversed(self._steps):
            if step.place in self._postponed and step.place not in needed:
                step.compute, step.operands = None, []
            needed.update(step.operands)
        first, computed = self._input_count + 1, {x.place for x in self._steps if x.compute}
        given = {at: self._values[at] for at in sorted(needed - computed) if at >= first}
        return unrolled(self._steps, first, given, outputs, self.loops)


def _as_array(compute: Computation) -> Computation:
    return lambda *operands: np.asarray(compute(*operands))
