"""If, Loop, Scan and SequenceMap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..ir.control import Collected, Control, Enter, Outcome
from ..ir.graph import Graph, Node, ValueType
from ..primitives.checks import checked_axis, checked_sequence
from ..values import Array, Value, describe
from .registry import op


def single(value: Value, role: str) -> Any:
    if not isinstance(value, np.ndarray) or value.size != 1:
        raise OpError(f"{role} must be a single value, not {describe(value)}")
    return value.item()


def stack_iterations(collected: Collected | None, body: Graph, names: Sequence[str]) -> list[Array]:
    """One array for each of the body's outputs `names`, with the iterations on axis 0."""
    if collected is None:
        return [_no_iterations(body, name) for name in names]
    columns = list(zip(*collected.rows()))
    for name, column in zip(names, columns):
        for iteration, value in enumerate(column):
            if value.shape != column[0].shape:
                raise OpError(
                    f"the scan output {name} is {describe(column[0])} in iteration 0 "
                    f"but {describe(value)} in iteration {iteration}"
                )
    return [np.stack(column) for column in columns]


def _no_iterations(body: Graph, name: str) -> Array:
    """An empty stack of the body's output. As in onnxruntime, a size that is not fixed is 0."""
    row = body.types.get(name, ValueType())
    if row.dtype is None or row.shape is None or not all(isinstance(n, int) for n in row.shape):
        inferred = body.infer_outputs().get(name, row)
        dtype = row.dtype if inferred.dtype is None else inferred.dtype
        row = ValueType(dtype, row.shape if inferred.shape is None else inferred.shape)
    shape = [size if isinstance(size, int) else 0 for size in row.shape or ()]
    return np.empty((0, *shape), dtypes.FLOAT32 if row.dtype is None else row.dtype)


def _body(node: Node, name: str, fewest_outputs: int = 0) -> Graph:
    if name not in node.bodies:
        raise OpError(f"the attribute {name} is required")
    body = node.bodies[name]
    if len(body.outputs) < fewest_outputs:
        raise OpError(f"the body has {len(body.outputs)} outputs, but needs {fewest_outputs}")
    return body


class If(Control):
    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        taken = single(inputs[0], "the condition")
        return Enter(_body(node, "then_branch" if taken else "else_branch"), ())


@dataclass(frozen=True, slots=True)
class _LoopState:
    iteration: int
    limit: float
    carried_count: int
    collected: Collected | None


class Loop(Control):
    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        count, condition, *carried = (*inputs, *[None] * (2 - len(inputs)))
        limit = np.inf if count is None else single(count, "the trip count")
        _body(node, "body", 1 + len(carried))
        condition = np.array(True) if condition is None else condition
        return self._next(node, _LoopState(0, limit, len(carried), None), condition, carried)

    def resume(
        self, node: Node, state: _LoopState, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        count = state.carried_count
        carried, scanned = results[1 : 1 + count], results[1 + count :]
        collected = Collected(scanned, state.collected) if scanned else None
        following = _LoopState(state.iteration + 1, state.limit, count, collected)
        return self._next(node, following, results[0], carried)

    def _next(
        self, node: Node, state: _LoopState, condition: Value, carried: Sequence[Value]
    ) -> Outcome:
        # As in onnxruntime, the body's condition counts even when the node has none.
        body = node.bodies["body"]
        if state.iteration < state.limit and single(condition, "the condition"):
            arguments = (np.array(state.iteration, dtypes.INT64), condition, *carried)
            return Enter(body, arguments, state, state.iteration)
        scanned_names = body.outputs[1 + len(carried) :]
        return (*carried, *stack_iterations(state.collected, body, scanned_names))


@dataclass(frozen=True, slots=True)
class _ScanState:
    iteration: int
    sequences: tuple[Array, ...]  # Each with its scanned axis first, in the order of the scan.
    collected: Collected | None


class Scan(Control):
    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        count = node.attrs.get("num_scan_inputs", 0)
        if not 0 < count <= len(inputs):
            raise OpError(f"num_scan_inputs is {count}, but the node has {len(inputs)} inputs")
        _body(node, "body", len(inputs) - count)
        axes = node.attrs.get("scan_input_axes", (0,) * count)
        directions = node.attrs.get("scan_input_directions", (0,) * count)
        sequences = tuple(
            np.moveaxis(value, checked_axis(axis, value.ndim), 0)[:: -1 if backwards else 1]
            for value, axis, backwards in zip(inputs[-count:], axes, directions, strict=True)
        )
        if len({len(sequence) for sequence in sequences}) > 1:
            lengths = " and ".join(str(len(sequence)) for sequence in sequences)
            raise OpError(f"the scan inputs differ in length: {lengths}")
        return self._next(node, _ScanState(0, sequences, None), inputs[:-count])

    def resume(
        self, node: Node, state: _ScanState, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        count = len(node.inputs) - len(state.sequences)
        collected = Collected(results[count:], state.collected) if results[count:] else None
        following = _ScanState(state.iteration + 1, state.sequences, collected)
        return self._next(node, following, results[:count])

    def _next(self, node: Node, state: _ScanState, carried: Sequence[Value]) -> Outcome:
        body = node.bodies["body"]
        if state.iteration < len(state.sequences[0]):
            items = [sequence[state.iteration, ...] for sequence in state.sequences]
            return Enter(body, (*carried, *items), state, state.iteration)
        stacked = stack_iterations(state.collected, body, body.outputs[len(carried) :])
        axes = node.attrs.get("scan_output_axes", (0,) * len(stacked))
        directions = node.attrs.get("scan_output_directions", (0,) * len(stacked))
        return *carried, *(
            np.moveaxis(value[:: -1 if backwards else 1], 0, checked_axis(axis, value.ndim))
            for value, axis, backwards in zip(stacked, axes, directions, strict=True)
        )


class SequenceMap(Control):
    """Runs the body on each item. The state is the iteration, the inputs and the results so far."""

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        length = len(checked_sequence(inputs[0]))
        for other in inputs[1:]:
            if isinstance(other, list) and len(other) != length:
                raise OpError(f"the sequences differ in length: {length} and {len(other)}")
        return self._next(node, 0, inputs, None)

    def resume(
        self, node: Node, state: Any, results: tuple[Value, ...], signal: str | None
    ) -> Outcome:
        iteration, inputs, collected = state
        return self._next(node, iteration + 1, inputs, Collected(results, collected))

    def _next(
        self, node: Node, iteration: int, inputs: Sequence[Value], collected: Collected | None
    ) -> Outcome:
        body = _body(node, "body")
        if iteration < len(inputs[0]):
            items = [value[iteration] if isinstance(value, list) else value for value in inputs]
            return Enter(body, items, (iteration, inputs, collected), iteration)
        rows = collected.rows() if collected else []
        return tuple([row[column] for row in rows] for column in range(len(body.outputs)))


op("If")(If())
op("Loop")(Loop())
op("Scan", 9, scans=True)(Scan())
op("SequenceMap")(SequenceMap())
