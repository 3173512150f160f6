"""Runs an op that graphdbg does not define on LiteRT, alone, as one opaque instruction."""

from collections.abc import Sequence

from ...errors import OpError
from ...execution.runners import Prepared, Runner, Unsupported
from ...ir.cutting import Cut
from ...ir.graph import Node
from ...primitives.opaque import run_opaque
from ...values import Value
from .cutting import flatbuffer_of
from .interpreter import LACKS_OP, require_kernels, run_alone
from .reading import File


class LitertRunner(Runner):
    runs_on = "litert"

    def __init__(self, node: Node, file: File) -> None:
        super().__init__(node)
        self._file = file
        self._written: tuple[object, bytes] = None, b""  # For the latest shapes.

    def check(self) -> None:
        node, types = self.node, self.node.graph.types
        if node.op.startswith("Flex"):
            raise Unsupported("It is an op of TensorFlow itself, which LiteRT does not include")
        if any(types[name].dtype is None for name in (*node.inputs, *node.outputs) if name):
            raise Unsupported("It shares state with other ops, so LiteRT cannot run it alone")

    def prepare(self, values: Sequence[Value]) -> Prepared:
        node, stored = self.node, self.node.graph.constants
        given = {name: value for name, value in zip(node.inputs, values) if name}
        fed = {name: value for name, value in given.items() if name not in stored}
        edited = {name: x for name, x in given.items() if name in stored and x is not stored[name]}
        key = object() if edited else [value.shape for value in fed.values()]
        if self._written[0] != key:
            content = flatbuffer_of(
                self._file, Cut([node], fed, dict.fromkeys(node.outputs), edited)
            )
            self._require_kernel(content)
            self._written = key, content
        content = self._written[1]

        def kernel(operands: list[Value]) -> list[Value]:
            results = run_alone(content, {x: y for x, y in zip(node.inputs, operands) if x in fed})
            return [results[name] for name in node.outputs]

        return lambda operands: run_opaque(kernel, operands, node.op, "litert")

    def _require_kernel(self, content: bytes) -> None:
        try:
            require_kernels(content)
        except OpError as error:
            if LACKS_OP in str(error) or "Didn't find op" in str(error):
                raise Unsupported("LiteRT has no kernel for it either") from None
            raise
