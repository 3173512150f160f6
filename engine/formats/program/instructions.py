"""What an instruction does when the machine reaches it. Declared types are checked here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import OpError
from ...ir.control import Control, Enter, Jump, Outcome, Unwind
from ...ir.definition import OpFunction
from ...ir.graph import Node, ValueType
from ...primitives.flow import cond_br
from ...tracing.tensor import Primitive, Tensor
from ...values import Value, describe
from .spelling import spell_type
from .syntax import UNTYPED

Declarations = Mapping[str, ValueType]


def admits(declared: ValueType, value: Value) -> bool:
    """Whether a value has the declared type. A symbol matches any size, as `?` does."""
    if (declared.dtype is None and declared == UNTYPED) or (value is None and declared.optional):
        return True
    if declared.kind == "map":
        return isinstance(value, dict)
    if declared.kind == "sequence":
        return isinstance(value, list) and all(_admits_array(declared, item) for item in value)
    return _admits_array(declared, value)


def _admits_array(declared: ValueType, value: Value) -> bool:
    dtype, shape = declared.dtype, declared.shape
    if not isinstance(value, np.ndarray) or (dtype is not None and dtype != value.dtype):
        return False
    if shape is None or shape == value.shape:
        return True
    return len(shape) == value.ndim and all(
        wanted == size for wanted, size in zip(shape, value.shape) if isinstance(wanted, int)
    )


def _require_types(declarations: Declarations, values: Iterable[Value]) -> None:
    for (name, declared), value in zip(declarations.items(), values):
        if not admits(declared, value):
            raise OpError(f"{name} is declared {spell_type(declared)}, but is {describe(value)}")


def applying(primitive: Primitive, results: Declarations) -> OpFunction:
    def run(*operands: Tensor | None, **params: Any) -> list[Tensor]:
        given = primitive.results([Tensor(None) if x is None else x for x in operands], params)
        if len(given) != len(results):
            raise OpError(
                f"the number of results is {len(given)}, but that of result slots {len(results)}"
            )
        _require_types(results, (result.value for result in given))
        return given

    return run


@dataclass(frozen=True)
class Branch(Control):
    """Jumps. `br` has one position; `cond_br` has those for true and for false."""

    positions: tuple[int, ...]

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        return Jump(self.positions[1 if inputs and not cond_br.kernel(*inputs) else 0])


@dataclass(frozen=True)
class FunctionCall(Control):
    parameters: Declarations
    results: Declarations

    catches = frozenset({"return"})

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        _require_types(self.parameters, inputs)
        return Enter(node.bodies["body"], inputs)

    def resume(
        self, node: Node, state: None, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        _require_types(self.results, results)
        return results


@dataclass(frozen=True)
class Return(Control):
    outputs: Declarations

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        _require_types(self.outputs, inputs)
        return Unwind("return", tuple(inputs))
