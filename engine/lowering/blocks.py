"""Branches and loops made of blocks. What crosses a join is kept in cells."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from .. import dtypes
from ..errors import OpError
from ..formats.program.syntax import Statement
from ..primitives.structure import concatenate
from ..tracing.tensor import Tensor, literal
from ..values import Value, describe
from .emitter import Emitter
from .symbols import Placeholder, either, known, layout

Values: TypeAlias = Sequence[Tensor | None]
# None where control does not go on, having left by break, continue or return.
Results: TypeAlias = Values | None


def truth(condition: Tensor | None) -> Placeholder:
    if condition is None or known(condition).optional or condition.size != 1:
        raise OpError("the condition must be a single value")
    return known(condition.astype(dtypes.BOOL))


class Cell:
    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._slot = Placeholder(None, emitter.body.new_slot())
        self._alloca = emitter.body.add(Statement("alloca", results=(emitter.operand(self._slot),)))
        self._stored: list[Placeholder] = []

    def put(self, value: Tensor | None) -> None:
        """Stores a value in the cell, without noting what a later `load` will give."""
        self._emitter.emit("store", [value, self._slot])

    def store(self, value: Tensor | None) -> None:
        self._stored.append(known(value))
        self._alloca.types = (either(self._stored).declared,)
        self.put(value)

    def get(self, content: Placeholder) -> Placeholder:
        return self._emitter.emit("load", [self._slot], [content])[0]

    def load(self) -> Placeholder:
        return self.get(either(self._stored).at(None, fixed=False))


def choose(
    emitter: Emitter,
    condition: Tensor | None,
    count: int,
    if_true: Callable[[], Results],
    if_false: Callable[[], Results],
) -> Results:
    """Writes a branch. If shapes and constants decide the condition, it writes only that side."""
    holds, body = truth(condition), emitter.body
    if holds.fixed:
        return if_true() if holds.item() else if_false()
    cells = [Cell(emitter) for _ in range(count)]
    *labels, end = body.new_labels("then", "else", "endif")
    emitter.emit("cond_br", [holds], targets=tuple(labels))
    for label, side in zip(labels, (if_true, if_false)):
        body.start_block(label)
        if (results := side()) is not None:
            for cell, result in zip(cells, results[:count], strict=True):
                cell.store(result)
            body.jump(end)
    return [cell.load() for cell in cells] if body.start_block(end) else None


class LoopBlocks:
    """Writes a loop's head on creation. `iteration` and `carried` are what the head loads."""

    def __init__(self, emitter: Emitter, initial: Values) -> None:
        self._emitter, self._body = emitter, emitter.body
        self._head, self._inside, self._end = self._body.new_labels("loop", "body", "endloop")
        counter, *self._cells = [Cell(emitter) for _ in range(1 + len(initial))]
        counter.store(literal(0, dtypes.INT64))
        for cell, value in zip(self._cells, initial):
            cell.store(value)
        self._body.jump(self._head)
        self._body.start_block(self._head)
        self.iteration = counter.load()
        self.carried = [cell.load() for cell in self._cells]
        counter.store(self.iteration + 1)

    def proceed_if(self, condition: Tensor | None) -> None:
        self._emitter.emit("cond_br", [truth(condition)], targets=(self._inside, self._end))
        self._body.start_block(self._inside)

    def repeat(self, values: Values) -> None:
        self._carry(values, self._head)

    def leave(self, values: Values) -> None:
        self._carry(values, self._end)

    def close(self, values: Results) -> Results:
        """Ends the body with these values to carry, and gives the loop's results."""
        if values is not None:
            self.repeat(values)
        return [cell.load() for cell in self._cells] if self._body.start_block(self._end) else None

    def _carry(self, values: Values, label: str) -> None:
        for cell, before, value in zip(self._cells, self.carried, values, strict=True):
            after = known(value)
            if before.sized and not (after.sized and layout(before.value) == layout(after.value)):
                changed = describe(after.value) if after.sized else "a shape that the data decides"
                raise OpError(f"a carried value changes from {describe(before.value)} to {changed}")
            if either([before, after]).optional != before.optional:
                raise OpError("a carried value turns into none")
            cell.store(after)
        self._body.jump(label)


class Rows:
    """Stacks one value of each iteration. Create it before the loop."""

    def __init__(self, emitter: Emitter, if_none: Value) -> None:
        self._emitter = emitter
        self._if_none = if_none
        self._rows = Placeholder(if_none, None, sized=False)
        self._cell = Cell(emitter)
        self._cell.put(Tensor(if_none))

    def append(self, iteration: Tensor, value: Tensor | None) -> None:
        if value is None or known(value).optional:
            raise OpError("a scan output is none")
        row = value.reshape((1, *value.shape))
        self._rows = Placeholder(row.value, None, sized=False)

        def extended() -> Values:
            return [concatenate(self._cell.get(self._rows), row, axis=0)]

        # The result of no iterations has the declared type, which may be of any rank.
        for stacked in choose(self._emitter, iteration > 0, 1, extended, lambda: [row]) or ():
            self._cell.put(stacked)

    def stacked(self, count: int | None) -> Tensor:
        """The stacked rows.

        `count` is the number of iterations, if shapes and constants decide it.
        """
        if count is None:
            return self._cell.get(self._rows)
        example = self._rows.value.repeat(count, 0) if count > 0 else self._if_none
        return self._cell.get(Placeholder(example, None))
