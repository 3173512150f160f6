"""Inference for ONNX graphs, through If, Loop, Scan and local functions."""

from dataclasses import replace
from typing import Any

import numpy as np

from .... import dtypes
from ....ir.graph import Model, Node
from ....primitives.checks import checked_axis
from ....shapes import rules
from ....shapes.binding import Binding
from ....shapes.facts import NOTHING, Fact, NotKnown, fact_of
from ....shapes.requirements import require_equal
from ....shapes.walk import Results, Scope, ShapeWalker, settle
from ....sizes.arithmetic import UNKNOWN, Size, is_named, maximum
from ....sizes.symbols import unnamed
from . import ml_rules as ml_rules  # Importing them fills the table.
from . import network_rules as network_rules
from .rules import ONNX_RULES
from .schemas import Schemas
from .values import with_elements
from .vendor_rules import vendor_facts

_CONSTANT_TYPES = {"int": dtypes.INT64, "float": dtypes.FLOAT32, "string": dtypes.STRING}


class OnnxWalker(ShapeWalker):
    def __init__(self, model: Model, binding: Binding) -> None:
        super().__init__(model, binding)
        self._schemas = Schemas()
        self._declarations_are_stale = False

    def unknown_size(self) -> Size:
        return unnamed()

    def infer(self, node: Node, inputs: list[Any], scope: Scope) -> Results:
        if node.definition is not None:
            body = node.bodies["body"]
            omitted = [NOTHING] * (len(body.inputs) - len(inputs))
            return self.enter(node, body, inputs + omitted, scope)
        match node.qualified_op:
            case "Constant":
                return [_constant(node)]
            case "If":
                branches = node.bodies["then_branch"], node.bodies["else_branch"]
                return self.branch(node, inputs[0], branches, scope)
            case "Loop":
                return self._loop(node, scope, *inputs)
            case "Scan" if node.opset >= 9:
                return self._scan(node, scope, inputs)
        if node.bodies:
            raise NotKnown
        if facts := vendor_facts(node, inputs):
            return facts
        outputs = self._by_rule(node, inputs) or self._schemas.infer(node, inputs)
        return outputs if node.domain else with_elements(node, inputs, outputs)

    def _by_rule(self, node: Node, inputs: list[Any]) -> list[Fact] | None:
        shapes = ONNX_RULES.shapes(node, inputs) if node.qualified_op in ONNX_RULES else None
        if shapes is None:
            return None
        types = self._schemas.types(node, inputs)
        return [Fact(fact.dtype, shape) for fact, shape in zip(types, shapes)]

    def reconcile(self, node: Node, name: str, inferred: Fact, scope: Scope) -> Fact:
        """Fills gaps in a fact from the declared type, until a declaration turns out stale."""
        declared = node.graph.types.get(name)
        if declared is not None and inferred.container is None:
            inferred = self._filled(inferred, self.declared(declared, {}))
        return self.with_unknown_sizes(inferred)

    def _filled(self, inferred: Fact, declared: Fact) -> Fact:
        if inferred.dtype is None:
            inferred = replace(inferred, dtype=declared.dtype, container=declared.container)
        if declared.shape is None or self._declarations_are_stale:
            return inferred
        known = (UNKNOWN,) * declared.rank if inferred.shape is None else inferred.shape
        pairs = list(zip(known, declared.shape))
        if len(known) != declared.rank or any(
            isinstance(stated, int) and is_named(size) and size != stated for size, stated in pairs
        ):
            self._declarations_are_stale = True
            return inferred
        shape = tuple(stated if size is UNKNOWN else size for size, stated in pairs)
        return inferred if shape == inferred.shape else Fact(inferred.dtype, shape, doubtful=True)

    def _loop(
        self, node: Node, scope: Scope, count: Fact | None, condition: Fact | None, *initial: Fact
    ) -> Results:
        body, rows = node.bodies["body"], []
        limit = UNKNOWN if count is None else maximum(count.scalar(), 0)
        condition = condition or fact_of(np.array(True))
        if (limit == 0 or condition.truth() is False) and not self.enters_idle_loops:
            return list(initial)

        def iterate(state: list[Fact]) -> Results:
            results = self.enter(node, body, state, scope) or []
            rows[:] = results[len(state) - 1 :]
            return [Fact(dtypes.INT64, ()), *results[: len(state) - 1]]

        _, goes_on, *carried = settle([fact_of(np.array(0)), condition, *initial], iterate)
        length = limit if goes_on.truth() and limit is not UNKNOWN else unnamed(limit)
        return [*carried, *(_stacked(row, 0, length) for row in rows)]

    def _scan(self, node: Node, scope: Scope, inputs: list[Fact]) -> Results:
        count, rows = node.attrs["num_scan_inputs"], []
        length, items = UNKNOWN, []
        axes = node.attrs.get("scan_input_axes", [0] * count)
        for sequence, axis in zip(inputs[-count:], axes, strict=True):
            shape = sequence.shape
            if shape is not None:
                length = _common_length(length, rules.size_at(shape, axis))
                shape = rules.reduce(shape, [axis], keep=False)
            items.append(Fact(sequence.dtype, shape, doubtful=sequence.doubtful))
        if length == 0 and not self.enters_idle_loops:
            return inputs[:-count]

        def iterate(state: list[Fact]) -> Results:
            results = self.enter(node, node.bodies["body"], [*state, *items], scope) or []
            rows[:] = results[len(state) :]
            return results[: len(state)]

        carried = settle(inputs[:-count], iterate)
        axes = node.attrs.get("scan_output_axes", [0] * len(rows))
        return [*carried, *(_stacked(row, axis, length) for row, axis in zip(rows, axes))]


def _constant(node: Node) -> Fact:
    ((name, value),) = node.attrs.items()
    dtype = _CONSTANT_TYPES.get(name.removeprefix("value_").removesuffix("s"))
    return fact_of(np.asarray(value, dtype))


def _common_length(a: Size, b: Size) -> Size:
    return require_equal(a, b, lambda: f"the scan inputs differ in length: {a} and {b}")


def _stacked(row: Fact, axis: int, length: Size) -> Fact:
    if row.shape is None:
        return Fact(row.dtype)
    axis = checked_axis(axis, row.rank + 1)
    return Fact(row.dtype, (*row.shape[:axis], length, *row.shape[axis:]), doubtful=row.doubtful)
