"""Decides who runs each node.

A custom op, else ours, else the standard's function body, else onnxruntime, else onnx.reference.
The onnxruntime backend moves onnxruntime to just after custom ops.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from .. import dtypes
from .. import ops as ops  # Importing them fills the registry.
from ..errors import GraphdbgError
from ..ir.control import Control
from ..ir.definition import Definition
from ..ir.graph import Model, Node, ValueType
from ..ops.registry import find_op
from ..tracing.tensor import Tensor
from .custom import find_custom
from .runners import Operands, OwnRunner, Runner, call, chain

if TYPE_CHECKING:
    from ..formats.onnx.runners.kernels import KernelSessions

BACKENDS = ("numpy", "onnxruntime")
# onnxruntime would draw other numbers on every rerun.
_RANDOM_OPS = {"Bernoulli", "Multinomial"}
_RANDOM_OPS |= {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}


class Dispatcher:
    def __init__(self, model: Model, backend: str = "numpy", provider: str | None = None) -> None:
        if backend not in BACKENDS:
            raise GraphdbgError(f"there is no backend {backend}, only {' and '.join(BACKENDS)}")
        if backend == "onnxruntime" or provider:
            if model.format != "onnx":
                raise GraphdbgError("onnxruntime runs only ONNX models; use the numpy backend")
            from ..formats.onnx.runners.runtime import resolve_provider

            provider = resolve_provider(provider)
        self.model = model
        self.backend = backend
        self.provider = provider
        self._definitions: list[Definition | None] = [None] * len(model.nodes)

    def definition(self, node: Node) -> Definition:
        found = self._definitions[node.index]
        if found is None:
            found = self._definitions[node.index] = self._choose(node)
        return found

    def is_control(self, node: Node) -> bool:
        return isinstance(self.definition(node).run, Control)

    def _choose(self, node: Node) -> Definition:
        custom = None if self.model.format == "program" else find_custom(node.op, node.domain)
        if custom:
            return _with_declared_floats(custom, node)
        ours = _own_definition(node)
        if self.backend == "numpy" or _stays_ours(node, ours):
            return self._ours_first(node)
        body, kernel, reference = self._fallbacks(node)
        return chain(node, [kernel, OwnRunner(node, ours)] if ours else [kernel, body, reference])

    def _ours_first(self, node: Node) -> Definition:
        ours = _own_definition(node)
        return ours or chain(node, [] if node.proto is None else self._fallbacks(node))

    def _fallbacks(self, node: Node) -> list[Runner]:
        # These import onnx, which the other formats do without.
        from ..formats.onnx.runners.function_body import FunctionBodyRunner
        from ..formats.onnx.runners.kernels import KernelRunner
        from ..formats.onnx.runners.reference import ReferenceRunner

        return [
            FunctionBodyRunner(node, self.model, self._ours_first),
            KernelRunner(node, self._sessions),
            ReferenceRunner(node, self.model),
        ]

    @cached_property
    def _sessions(self) -> KernelSessions:
        from ..formats.onnx.runners.kernels import KernelSessions

        return KernelSessions(self.model, self.provider)


def _own_definition(node: Node) -> Definition | None:
    return node.definition or (None if node.domain else find_op(node.op, node.opset))


def _stays_ours(node: Node, ours: Definition | None) -> bool:
    may_train = node.op == "Dropout" and any(node.inputs[2:])
    is_control = ours is not None and isinstance(ours.run, Control)
    return is_control or node.is_constant or node.op in _RANDOM_OPS or may_train


def _with_declared_floats(custom: Definition, node: Node) -> Definition:
    """NumPy code slips into float64 easily. A result gets the float type that the file declares."""

    def declared(result: Tensor | None, name: str) -> Tensor | None:
        dtype = node.graph.types.get(name, ValueType()).dtype
        if result is None or dtype is None or not {dtype, result.dtype} <= dtypes.FLOATS:
            return result
        return result.astype(dtype)

    def run(*operands: Tensor | None, **attrs: Any) -> Operands:
        return [declared(*each) for each in zip(call(custom, node, operands), node.outputs)]

    return Definition(run, "custom")
