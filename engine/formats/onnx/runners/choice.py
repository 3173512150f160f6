"""Decides who runs each ONNX node.

Our own op, else the standard's function body, else onnxruntime, else onnx.reference. The
onnxruntime backend moves onnxruntime to the front.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from ....execution.runners import OwnRunner, Runner, chain
from ....ir.control import Control
from ....ir.definition import Definition
from ....ir.graph import Model, Node
from ....ops.registry import own_definition
from .classical import completed
from .vendor import vendor_runners

if TYPE_CHECKING:
    from .kernels import KernelSessions


class RunnerChoice:
    def __init__(self, model: Model, backend: str, provider: str | None) -> None:
        self._model, self._backend, self._provider = model, backend, provider

    def definition(self, node: Node) -> Definition:
        chosen = self._choose(node)
        return chosen if node.definition else completed(node, chosen)

    def _choose(self, node: Node) -> Definition:
        ours = own_definition(node)
        if self._backend == "numpy" or _stays_ours(node, ours):
            return self._ours_first(node)
        body, kernel, reference = self._fallbacks(node)
        others = [OwnRunner(node, ours)] if ours else [*vendor_runners(node), body, reference]
        return chain(node, [kernel, *others])

    def _ours_first(self, node: Node) -> Definition:
        return own_definition(node) or chain(node, vendor_runners(node) + self._fallbacks(node))

    def _fallbacks(self, node: Node) -> list[Runner]:
        # Most models need none of these, and they are slow to import.
        from .function_body import FunctionBodyRunner
        from .kernels import KernelRunner
        from .reference import ReferenceRunner

        return [
            FunctionBodyRunner(node, self._model, self._ours_first),
            KernelRunner(node, self._sessions),
            ReferenceRunner(node, self._model),
        ]

    @cached_property
    def _sessions(self) -> "KernelSessions":
        from .kernels import KernelSessions

        return KernelSessions(self._model, self._provider)


def _stays_ours(node: Node, ours: Definition | None) -> bool:
    """Whether we run the node even on the onnxruntime backend.

    Random ops are among those, since onnxruntime would draw other numbers on every rerun.
    """
    switch = node.traits.random_if_given
    may_be_random = node.traits.random or (switch is not None and any(node.inputs[switch:]))
    is_control = ours is not None and isinstance(ours.run, Control)
    return is_control or node.is_constant or may_be_random
