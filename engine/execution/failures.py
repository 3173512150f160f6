"""The failure of one node, worded with its inputs."""

from collections.abc import Sequence

from ..errors import GraphdbgError
from ..ir.graph import Node
from ..values import Value, describe


class NodeError(GraphdbgError):
    """A node failed. The machine still stands before it."""

    def __init__(self, node: Node, inputs: Sequence[Value], cause: Exception) -> None:
        reason = str(cause) if isinstance(cause, GraphdbgError) else _foreign_reason(cause)
        lines = [f"{node.label} ({node.qualified_op}) failed: {reason}"]
        lines += [
            f"  $in{position} {name}: {describe(value, with_small_data=True)}"
            for position, (name, value) in enumerate(zip(node.inputs, inputs))
            if name
        ]
        super().__init__("\n".join(lines))
        self.node = node
        self.reason = reason
        self.cause = cause


def _foreign_reason(cause: Exception) -> str:
    if isinstance(cause, ValueError | MemoryError) and str(cause):
        return str(cause)
    return f"{type(cause).__name__}: {cause}"
