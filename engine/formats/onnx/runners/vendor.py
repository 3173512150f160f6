"""Runs one of onnxruntime's own ops on our definition, if that covers the node's form."""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ....execution.runners import Prepared, Runner, Unsupported
from ....ir.graph import Node
from ....ops.vendors import VENDOR_OPS, VendorOp
from ....values import Value

_REQUIRED = inspect.Parameter.empty


def vendor_runners(node: Node) -> list[Runner]:
    """The node's runner, or none."""
    op = VENDOR_OPS.get((node.domain, node.op))
    return [_VendorRunner(node, op)] if op else []


@cache
def parameters_of(function: Callable[..., Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The defaults of a definition's inputs, and those of its attributes."""
    found = inspect.signature(function).parameters.values()
    inputs = {one.name: one.default for one in found if one.kind != one.KEYWORD_ONLY}
    return inputs, {one.name: one.default for one in found if one.name not in inputs}


class _VendorRunner(Runner):
    def __init__(self, node: Node, op: VendorOp) -> None:
        super().__init__(node)
        self._op, self.is_transparent = op, op.definition.is_transparent
        self.declines_by_values = not self.is_transparent
        self._inputs, self._defaults = parameters_of(op.definition.run)
        idle = [
            name for name, off in op.idle.items() if np.array_equal(node.attrs.get(name, off), off)
        ]
        given = {name: value for name, value in node.attrs.items() if name not in idle}
        self._attrs = self._defaults | given
        if op.definition.wants_output_count:
            self._attrs["output_count"] = len(node.outputs)

    def check(self) -> None:
        node = self.node
        for name, value in self._attrs.items():
            if name not in self._defaults:
                raise Unsupported(f"graphdbg does not define it with {name} = {value}")
            if value is _REQUIRED:
                raise Unsupported(f"The attribute {name} is required")
        for position, (name, default) in enumerate(self._inputs.items()):
            if default is _REQUIRED and not any(node.inputs[position : position + 1]):
                raise Unsupported(f"graphdbg does not define it without input {position} ({name})")
        if any(node.inputs[len(self._inputs) :]) or any(node.outputs[self._op.outputs :]):
            raise Unsupported("graphdbg does not define it with so many inputs or outputs")

    def prepare(self, values: Sequence[Value]) -> Prepared:
        if covers := self._op.covers:
            arrays = dict.fromkeys(self._inputs) | dict(zip(self._inputs, values))
            if not covers(**arrays, **self._attrs):
                raise Unsupported("graphdbg does not define it for such inputs and attributes")

        def run(operands: Sequence[Any]) -> Any:
            results = self._op.definition.run(*operands[: len(self._inputs)], **self._attrs)
            return results if isinstance(results, tuple | list) else [results]

        return run
