"""Remembers which kernels an op calls, so that its function and checks need not run every time.

An op's instructions follow from its attributes, its inputs' types and the numbers that it reads.
When all those come round again, in another layer or another run, the same kernels are called
directly. Anything unusual, and any failure, is left to the op function.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from ..ir.definition import Definition
from ..ir.graph import Node
from ..tracing.tape import SILENT, Tape, Timings, error_state, silence_errors, unsilence_errors
from ..tracing.tensor import Tensor
from ..values import Value
from .joining import Joiner
from .learning import MOST_READ, Declined, Inspector
from .runners import Operands, call
from .unrolling import Cooked, Recipe

_MOST_RECIPES = 512  # For nodes of one kind. A loop may bring new sizes without end.
_LARGE = 1 << 16  # Elements of an input, from which a recipe gains more than learning it costs.
_SIMPLE = frozenset({bool, int, float, str, tuple})  # Attributes that `repr` spells in full.

# Whatever goes wrong in a recipe, the op function can still give the result or the reason. Tests
# narrow this to what is meant to happen, as a broken recipe would otherwise only be slow.
LEFT_TO_THE_OP: tuple[type[Exception], ...] = (Exception,)

Function: TypeAlias = Callable[[Joiner, Operands], Operands]


class Recipes:
    """Those of one function: a kind of node, or of fused group.

    On small inputs learning takes longer than running, so it waits until the same come again. But
    a group is fused only as it is learned, so `is_eager`.
    """

    def __init__(self, function: Function, *, is_eager: bool = False) -> None:
        self._function, self._is_eager = function, is_eager
        self.read: list[int] = []  # The inputs whose numbers have been found to matter.
        self.by_inputs: dict[tuple[Any, ...], Recipe | bool] = {}  # True: worth learning.

    def cook(self, inputs: list[Value], inspector: Inspector | None = None) -> Cooked | None:
        """The results, or None if the op function must give them."""
        errors_before = None if error_state() is SILENT else silence_errors()
        try:
            recipe = self.by_inputs.get(key := self.key(inputs))
            if type(recipe) is not FunctionType:
                return self._meet(key, inputs, inspector)
            return recipe(*inputs, inspector)
        except LEFT_TO_THE_OP:
            return None
        finally:
            if errors_before:
                unsilence_errors(errors_before)

    def key(self, inputs: Sequence[Value]) -> tuple[Any, ...]:
        """compiled/gliding.h makes the same."""
        key = ()
        try:
            for x in inputs:
                key += (None, None) if x is None else (x.dtype, x.shape)
        except AttributeError:
            raise Declined("a sequence or a map has no recipe") from None
        for at in self.read:
            key += (inputs[at].tobytes() if inputs[at].size <= MOST_READ else None,)
        return key

    def _meet(
        self, key: tuple[Any, ...], inputs: list[Value], inspector: Inspector | None
    ) -> Cooked | None:
        if len(self.by_inputs) >= _MOST_RECIPES:
            self.by_inputs.clear()
        is_large = any(x is not None and x.size >= _LARGE for x in inputs)
        if not (self._is_eager or self.by_inputs.get(key, is_large)):
            self.by_inputs.setdefault(key, True)
            return None
        self.by_inputs[key], tape = False, Joiner(len(inputs), inspector)
        results = tape.run(partial(self._watch, tape), inputs, {})
        if recipe := tape.recipe(results):
            if not tape.read.issubset(self.read):
                self.read, self.by_inputs = sorted(tape.read.union(self.read)), {}
            self.by_inputs[self.key(inputs)] = recipe
        outcome = tuple([None if result is None else result.value for result in results])
        return outcome, _shared_out(tape.timings, tape.loops)

    def _watch(self, tape: Joiner, *operands: Tensor | None) -> Operands:
        for place, operand in enumerate(operands):
            if operand is not None:
                operand.source = str(place)
        tape.finish(results := self._function(tape, operands))
        return results


class Guarded:
    """The recipes of a node whose definition must first see the inputs' values."""

    def __init__(self, recipes: Recipes, admits: Callable[[list[Value]], bool]) -> None:
        self._recipes, self._admits = recipes, admits

    def cook(self, inputs: list[Value]) -> Cooked | None:
        return self._recipes.cook(inputs) if self._admits(inputs) else None


class Stored:
    """Takes the place of recipes for a constant, whose op function runs only once."""

    def __init__(self, definition: Definition, node: Node) -> None:
        tape = Tape()
        results = tape.run(partial(call, definition, node, ()), (), {})
        self.outcome = tuple([None if result is None else result.value for result in results])
        # One that is no weight must be a new buffer each time, as the history counts those.
        is_weight = type(value := self.outcome[0]) is np.ndarray and not value.flags.writeable
        timings = [(name, 0.0) for name, _ in tape.timings]
        self._cooked = (self.outcome, timings) if is_weight else None

    def cook(self, inputs: list[Value]) -> Cooked | None:
        return self._cooked


def _shared_out(timings: Timings, loops: dict[int, list[int]]) -> Timings:
    """Gives each loop's time to the instructions in it, in equal parts."""
    for number, members in loops.items():
        share = timings[number][1] / len(members)
        for member in members:
            name, seconds = timings[member]
            timings[member] = name, seconds + share
    for number in reversed(loops):
        del timings[number]
    return timings


def recipes_of(node: Node, choose: Callable[[Node], Definition]) -> Recipes:
    """For all nodes like this one. A definition notes who ran it, so none of theirs is used."""

    def function(_: Joiner, operands: Operands) -> Operands:
        results = call(definition := choose(node), node, operands)
        if len(results) < len(node.outputs) or definition.first_refusal:
            raise Declined("the op function must see to this")
        return results[: len(node.outputs)]

    return Recipes(function)


def kind_of(node: Node) -> Hashable:
    """Equal for nodes that can share recipes."""
    if not _SIMPLE.issuperset(map(type, node.attrs.values())):
        return node
    used = tuple(map(bool, node.inputs)), tuple(map(bool, node.outputs))
    variant = node.definition and node.definition.variant
    return node.op, node.domain, node.opset, repr(node.attrs), used, variant
