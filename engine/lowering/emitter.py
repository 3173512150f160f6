"""A tape that writes each primitive into a program, as it runs it on example values."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from ..errors import OpError
from ..formats.program.spelling import fits_in_line, is_spellable, spell_literal, without_defaults
from ..formats.program.syntax import TERMINATORS, Function, Program, Statement, is_free_name
from ..primitives.structure import broadcast_in_dim
from ..tracing.tape import Tape
from ..tracing.tensor import Primitive, Tensor
from ..values import Value, arrays_in
from .symbols import Placeholder, known

# The first result of each has a shape that its operands' numbers decide.
_SIZED_BY_DATA = ("nonzero", "unique", "dynamic_truncate")
_MEASURES = ("shape", "shape_of", "sequence_length")
_AT_A_POSITION = ("sequence_at", "sequence_insert", "sequence_erase")  # The last operand.


class Body:
    """One function while it is being written."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.remark = ""  # For the next instruction.
        self._label: str | None = None
        self._targeted: set[str] = set()
        self._slots, self._constructs = count(), count()

    def new_slot(self) -> str:
        return f"%{next(self._slots)}"

    def new_labels(self, *roles: str) -> list[str]:
        number = next(self._constructs)
        return [f"{role}{number}" for role in roles]

    def add(self, statement: Statement) -> Statement:
        statement.label, statement.remark = self._label, self.remark
        self._label, self.remark = None, ""
        if statement.primitive in TERMINATORS:
            self._targeted.update(statement.targets)
        self.function.statements.append(statement)
        return statement

    def jump(self, label: str) -> None:
        self.add(Statement("br", targets=(label,)))

    def start_block(self, label: str) -> bool:
        """Starts a block at a label. False, with no block started, if no jump leads there."""
        self._label = label if label in self._targeted else None
        return self._label is not None


class Emitter(Tape):
    __slots__ = ("_stored", "_taken", "body", "program")
    keeps_instructions = True

    def __init__(self, main: Function, random_key: Callable[[], int]) -> None:
        super().__init__(random_key)
        self.program = Program({main.name: main})
        self.body = Body(main)
        self._taken = set(main.parameters)
        self._stored: dict[
            int, tuple[Value, Placeholder]
        ] = {}  # By the id of the value it holds on to.

    @contextmanager
    def writing(self, function: Function) -> Iterator[None]:
        outer, self.body = self.body, Body(function)
        yield
        self.body = outer

    def note_read(self, tensor: Tensor) -> None:
        if not known(tensor).fixed:
            raise OpError(
                "its instructions depend on the numbers in an operand, "
                "and those change with the input data or the iteration"
            )

    def apply(
        self, primitive: Primitive, operands: Sequence[Tensor], params: dict[str, Any]
    ) -> list[Tensor]:
        name = primitive.name
        if name == "opaque":
            raise OpError("it is opaque: another runtime computes it, with no instructions")
        if name == "constant" and not fits_in_line(params["value"]):
            return [self.weight("constant", params["value"])]
        for key, value in params.items():
            if not is_spellable(value):
                raise OpError(f"a program cannot hold the parameter {key} of {name}")
        symbols = [known(operand) for operand in operands]
        values = [result.value for result in super().apply(primitive, operands, params)]
        results = [_result(name, symbols, at, value) for at, value in enumerate(values)]
        return [*self.emit(name, symbols, results, params=without_defaults(primitive, params))]

    def emit(
        self,
        primitive: str,
        operands: Iterable[Tensor | None],
        results: Iterable[Placeholder] = (),
        **fields: Any,
    ) -> list[Placeholder]:
        """Writes an instruction without running it. Gives the results in their new slots."""
        names = tuple(self.operand(known(x)) for x in operands)
        placed = [result.at(self.body.new_slot()) for result in results]
        slots, types = tuple(map(self.operand, placed)), tuple(y.declared for y in placed)
        self.body.add(Statement(primitive, names, slots, types=types, **fields))
        return placed

    def operand(self, symbol: Placeholder) -> str:
        if symbol.source is not None:
            return symbol.source
        if fits_in_line(symbol.value):
            return spell_literal(symbol.value)
        return self.operand(known(self.weight("constant", symbol.value)))

    def weight(self, name: str, value: Value) -> Tensor:
        """Stores a weight with the strides that it has now: the bits of a sum depend on them."""
        if not isinstance(value, np.ndarray) or value.flags.c_contiguous:
            return self._store(name, value, value)
        distinct = value[tuple(slice(None if stride else 1) for stride in value.strides)]
        order = sorted(range(value.ndim), key=lambda axis: -abs(value.strides[axis]))
        stored = self._store(name, value, np.ascontiguousarray(distinct.transpose(order)))
        viewed = stored.transpose(np.argsort(order).tolist())
        if distinct.shape == value.shape:
            return viewed
        return broadcast_in_dim(viewed, shape=value.shape, dimensions=range(value.ndim))

    def _store(self, name: str, original: Value, data: Value) -> Placeholder:
        if id(original) not in self._stored:
            # Functions call their parameters in0, in1 ...
            if not (is_free_name(name) and name.isprintable()) or re.fullmatch(r"arg\d+", name):
                name = "weight"
            while name in self._taken:
                name += f"_{len(self._taken)}"
            self._taken.add(name)
            self.program.weights[name] = data
            self._stored[id(original)] = original, Placeholder(data, f"${name}", fixed=True)
        return self._stored[id(original)][1]


def _result(
    primitive: str, operands: Sequence[Placeholder], position: int, value: Value
) -> Placeholder:
    fixed = all(operand.fixed for operand in operands)
    sized = all(operand.sized for operand in operands)
    if primitive in _MEASURES:
        return Placeholder(value, None, fixed=sized)
    if primitive in _SIZED_BY_DATA and position == 0:
        sized = fixed
    elif primitive in _AT_A_POSITION and not operands[-1].fixed:
        items = arrays_in([operand.value for operand in operands[:-1]])
        sized = sized and len({item.shape for item in items}) == 1
    is_scalar = isinstance(value, np.ndarray) and value.ndim == 0
    return Placeholder(value, None, fixed=fixed, sized=sized or is_scalar)
