"""Remembers which kernels an op calls, so that its function and checks need not run every time.

An op's instructions follow from its attributes, its inputs' types and the numbers that it reads.
When all those come round again, in another layer or another run, the same kernels are called
directly. Anything unusual, and any failure, is left to the op function.
"""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import dtypes
from ..ir.definition import Definition
from ..ir.graph import Node
from ..tracing.tape import Tape, Timings, silence_errors, unsilence_errors
from ..tracing.tensor import PRIMITIVES, Computation, Primitive, Tensor, Widened
from ..values import Value, buffer_of
from .joining import Step, join
from .runners import call

_MOST_RECIPES = 512  # For nodes of one kind. A loop may bring new sizes without end.
_MOST_STEPS = 256
_MOST_READ = 64  # Elements of one input.
_SIMPLE = frozenset({int, float, str, tuple})  # Attributes that `repr` spells in full.

Cooked: TypeAlias = tuple[tuple[Value, ...], Timings]
_Picker: TypeAlias = Callable[[list[Value]], Sequence[Value]]


class _Recipe(NamedTuple):
    """Works on one list: the inputs, then the literals and results in the order of first use."""

    room: list[Value]  # All after the inputs, with None for each result.
    steps: list[tuple[str, Computation, _Picker, int, list[int]]]  # Its place, and those it frees.
    outputs: _Picker
    loops: list[list[int]]  # Steps that run as one, and so share their time.


class Recipes:
    """Those of all the nodes that have one op and the same attributes."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._read: list[int] = []  # The inputs whose numbers have been found to matter.
        self._by_inputs: dict[tuple[Any, ...], _Recipe | bool] = {}  # True: worth learning.

    def cook(self, node: Node, inputs: list[Value]) -> Cooked | None:
        """The node's results, or None if the op function must give them."""
        errors_before = silence_errors()
        try:
            recipe = self._by_inputs.get(key := self._key(inputs))
            if type(recipe) is not _Recipe:
                return self._learn(node, inputs) if recipe else self._note(key)
            room, steps, outputs, loops = recipe
            values, timings, started = inputs + room, [], perf_counter()
            for name, compute, operands, place, used_up in steps:
                values[place] = compute(*operands(values))
                for dead in used_up:
                    values[dead] = None
                ended = perf_counter()
                timings.append((name, ended - started))
                started = ended
            for loop in loops:
                _share_time(timings, loop)
            return tuple(outputs(values)), timings
        except Exception:
            return None
        finally:
            unsilence_errors(errors_before)

    def _key(self, inputs: list[Value]) -> tuple[Any, ...]:
        key = ()
        for x in inputs:
            key += (None,) if x is None else (x.dtype, x.shape)
        for at in self._read:
            key += (inputs[at].tobytes() if inputs[at].size <= _MOST_READ else None,)
        return key

    def _note(self, key: tuple[Any, ...]) -> None:
        """Learning takes longer than running, so it waits until the same inputs come again."""
        if len(self._by_inputs) >= _MOST_RECIPES:
            self._by_inputs.clear()
        self._by_inputs.setdefault(key, True)

    def _learn(self, node: Node, inputs: list[Value]) -> Cooked | None:
        self._by_inputs[self._key(inputs)] = False
        tape = _Learner(inputs)
        results = tape.run(tape.watch, inputs, {"definition": self._definition, "node": node})
        if len(results) < len(node.outputs):
            return None
        del results[len(node.outputs) :]
        outcome = tuple([None if result is None else result.value for result in results])
        if not self._definition.first_refusal and (recipe := tape.recipe(results)):
            if not tape.read.issubset(self._read):
                self._read, self._by_inputs = sorted(tape.read.union(self._read)), {}
            self._by_inputs[self._key(inputs)] = recipe
        return outcome, tape.timings


def _share_time(timings: Timings, loop: list[int]) -> None:
    share = timings[loop[-1]][1] / len(loop)
    for at in loop:
        timings[at] = timings[at][0], share


def kind_of(node: Node) -> Hashable:
    """Equal for nodes that can share recipes."""
    if not _SIMPLE.issuperset(map(type, node.attrs.values())):
        return node
    used = tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))
    return node.op, node.domain, node.opset, repr(node.attrs), used


class _Learner(Tape):
    """A plain tape that writes down a recipe as the op runs."""

    def __init__(self, inputs: list[Value]) -> None:
        super().__init__(self._refuse)
        self.read: set[int] = set()
        self._input_count = len(inputs)
        self._values: list[Value] = [None] * len(inputs)  # Only the literals are kept.
        self._steps: list[Step] = []
        self._postponed: set[int] = set()  # The results that a plain tape may never compute.
        self._is_repeatable = True

    def _refuse(self) -> int:
        raise ValueError("a random op has no recipe")

    def watch(self, *operands: Tensor | None, definition: Definition, node: Node) -> Any:
        for place, operand in enumerate(operands):
            if operand is not None:
                operand.source = str(place)
        return call(definition, node, operands)

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        results = super().apply(primitive, operands, params)
        values = [operand.value for operand in operands]
        is_plain = all(type(x) is np.ndarray for x in [*values, results[0].value])
        # A stored tensor that is no weight has been made anew by the op function.
        is_new = is_plain and primitive.traits.stored and results[0].value.flags.writeable
        is_foreseen = is_plain and not (is_new or primitive.traits.sized_by_values)
        if not is_foreseen or len(results) > 1 or len(self._steps) >= _MOST_STEPS:
            self._is_repeatable = False
        if self._is_repeatable:
            self._add(primitive.name, primitive.prepared(values, params), operands, results[0])
            self._steps[-1].observe(primitive, values, params, results[0].value)
        return results

    def widen_matrix(self, halves: Tensor) -> Tensor:
        result = super().widen_matrix(halves)
        if type(result) is Widened:
            convert = PRIMITIVES["convert"].prepared([halves.value], {"dtype": dtypes.FLOAT32})
            self._add("convert", convert, [halves], result)
            self._postponed.add(self._place(result))
        return result

    def note_read(self, tensor: Tensor) -> None:
        place = self._place(tensor)
        self.read.add(place)
        if place >= self._input_count or tensor.size > _MOST_READ or tensor.dtype == dtypes.STRING:
            self._is_repeatable = False

    def _add(
        self, name: str, compute: Computation, given: Sequence[Tensor], result: Tensor
    ) -> None:
        if not result.ndim:  # NumPy turns a 0-d result into a scalar.
            compute = _as_array(compute)
        places = [self._place(operand) for operand in given]
        result.source = str(len(self._values))
        self._steps.append(Step(name, compute, places, len(self._values)))
        self._values.append(None)

    def _place(self, tensor: Tensor | None) -> int:
        if tensor is not None and tensor.source is not None:
            return int(tensor.source)
        self._values.append(None if tensor is None else tensor.value)
        return len(self._values) - 1

    def recipe(self, results: list[Tensor | None]) -> _Recipe | None:
        outputs = [self._place(result) for result in results]
        literals = {id(x) for x in self._values if x is not None}
        # A view of a literal would be one buffer where the op function makes one for each run.
        buffers = (id(buffer_of(x.value)) for x in results if x is not None)
        if not (self._is_repeatable and literals.isdisjoint(buffers)):
            return None
        loops = join(self._steps, outputs)
        steps, needed, made = [], set(outputs), {step.place for step in self._steps}
        for step in reversed(self._steps):
            if step.place in self._postponed and step.place not in needed:
                step.skip()
            used_up = list({*step.operands, step.place} & made - needed)
            steps.insert(0, (step.name, step.compute, _picker(step.operands), step.place, used_up))
            needed.update(step.operands)
        return _Recipe(self._values[self._input_count :], steps, _picker(outputs), loops)


def _as_array(compute: Computation) -> Computation:
    return lambda *operands: np.asarray(compute(*operands))


def _picker(places: list[int]) -> _Picker:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
