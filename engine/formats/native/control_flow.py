"""What the nodes with bodies, and the nodes that leave them, do.

An attribute that names a value (`"end": "n"`, `"condition": "done"`) keeps that name, and the
loader also appends the value to the node's inputs. `own_inputs` gives the inputs before those.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ... import dtypes
from ...errors import OpError
from ...ir.control import Call, Control, Enter, Outcome, Unwind
from ...ir.graph import Node
from ...ops.control_flow import single
from ...values import Value, describe

NAMING_ATTRIBUTES = ("start", "end", "step", "condition")


def named_values(node: Node) -> list[str]:
    return [node.attrs[key] for key in NAMING_ATTRIBUTES if isinstance(node.attrs.get(key), str)]


def own_inputs(node: Node, inputs: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(inputs[: len(inputs) - len(named_values(node))])


def _holds(condition: Value) -> bool:
    return bool(single(condition, "the condition"))


class If(Control):
    """Runs `then` or `else`. A node with no outputs may lack `else`."""

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        branch = node.bodies.get("then" if _holds(inputs[0]) else "else")
        return () if branch is None else Enter(branch, ())


@dataclass(frozen=True, slots=True)
class _WhileState:
    iteration: int
    tested: tuple[Value, ...] | None = None  # The carried values, while `condition` runs.


class While(Control):
    """Runs `condition`, if there is one, and `body` in turn, each on the carried values."""

    catches = frozenset({"break", "continue"})

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        return self._test(node, 0, tuple(inputs))

    def resume(
        self, node: Node, state: _WhileState, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        if state.tested is None:
            return results if signal == "break" else self._test(node, state.iteration + 1, results)
        if _holds(results[0]):
            return self._iterate(node, state.iteration, state.tested)
        return state.tested

    def _test(self, node: Node, iteration: int, carried: tuple[Value, ...]) -> Outcome:
        if "condition" not in node.bodies:
            return self._iterate(node, iteration, carried)
        return Enter(node.bodies["condition"], carried, _WhileState(iteration, carried), iteration)

    def _iterate(self, node: Node, iteration: int, carried: tuple[Value, ...]) -> Outcome:
        if iteration >= node.attrs["max_iterations"]:
            raise OpError(f"the loop has not ended after max_iterations, which is {iteration}")
        return Enter(node.bodies["body"], carried, _WhileState(iteration), iteration)


@dataclass(frozen=True, slots=True)
class _ForState:
    iteration: int
    remaining: range


class For(Control):
    """Runs `body` on the index and the carried values, for each index in a Python `range`."""

    catches = frozenset({"break", "continue"})

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        values = dict(zip(node.inputs, inputs))
        start, end, step = (_bound(node, key, values) for key in ("start", "end", "step"))
        if step == 0:
            raise OpError("the step is 0, so the loop would never end")
        return self._iterate(node, _ForState(0, range(start, end, step)), own_inputs(node, inputs))

    def resume(
        self, node: Node, state: _ForState, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        if signal == "break":
            return results
        return self._iterate(node, _ForState(state.iteration + 1, state.remaining[1:]), results)

    def _iterate(self, node: Node, state: _ForState, carried: tuple[Value, ...]) -> Outcome:
        if not state.remaining:
            return carried
        index = np.array(state.remaining[0], dtypes.INT64)
        return Enter(node.bodies["body"], (index, *carried), state, state.iteration)


def _bound(node: Node, key: str, values: dict[str, Value]) -> int:
    given = node.attrs[key]
    if not isinstance(given, str):
        return given
    number = single(values[given], f"the {key}")
    if not isinstance(number, int):
        raise OpError(f"the {key} must be an integer, not {describe(values[given])}")
    return number


class Conditional(Control):
    """Runs `body` if the condition holds. Otherwise every output is none, for `phi` to skip."""

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        if _holds(inputs[-1]):
            return Enter(node.bodies["body"], inputs[:-1])
        return (None,) * len(node.outputs)


class Function(Call):
    """Runs `body`, which a `return` may leave early."""

    catches = frozenset({"return"})


class Exit(Control):
    """`break`, `continue` or `return`: the op's name is the signal, its inputs are the results."""

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        if node.attrs["condition"] is None or _holds(inputs[-1]):
            return Unwind(node.op, own_inputs(node, inputs))
        return ()


BLOCKS: dict[str, Control] = {
    "sequential": Call(),
    "parallel": Call(),
    "conditional": Conditional(),
    "loop": While(),
    "function": Function(),
}
