"""Decides who runs each node."""

from . import ops as ops  # Importing them fills the registry.
from .control import Control
from .errors import OpError
from .graph import Model, Node
from .registry import Definition, find_op


class Dispatcher:
    def __init__(self, model: Model, backend: str = "numpy", provider: str | None = None) -> None:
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
        ours = node.definition or (None if node.domain else find_op(node.op, node.opset))
        if ours:
            return ours

        def refuse(*inputs: object, **attrs: object) -> None:
            raise OpError(f"nothing can run {node.qualified_op}")

        return Definition(refuse, "nothing")
