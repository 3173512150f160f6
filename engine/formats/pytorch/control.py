"""`cond` and `while_loop`, whose bodies run as frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...ir.control import Control, Enter, Outcome
from ...ir.graph import Node
from ...ops.control_flow import single
from ...values import Value


class Cond(Control):
    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        taken = "true" if single(inputs[0], "the condition") else "false"
        return Enter(node.bodies[taken], inputs[1:])


@dataclass(frozen=True, slots=True)
class _Lap:
    iteration: int
    arguments: tuple[Value, ...]  # The carried values, then those that every iteration gets.
    is_testing: bool


class WhileLoop(Control):
    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        return _enter(node, _Lap(0, tuple(inputs), is_testing=True))

    def resume(
        self, node: Node, state: _Lap, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        if not state.is_testing:
            arguments = (*results, *state.arguments[len(results) :])
            return _enter(node, _Lap(state.iteration + 1, arguments, is_testing=True))
        if single(results[0], "the condition"):
            return _enter(node, replace(state, is_testing=False))
        return state.arguments[: len(node.bodies["body"].outputs)]


def _enter(node: Node, lap: _Lap) -> Enter:
    body = node.bodies["condition" if lap.is_testing else "body"]
    return Enter(body, lap.arguments, lap, lap.iteration)
