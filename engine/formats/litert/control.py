"""The operators that run other subgraphs."""

from collections.abc import Sequence

from ...errors import OpError
from ...ir.control import Call, Control, Enter, Outcome
from ...ir.graph import Node
from ...ops.control_flow import single
from ...values import Value
from ..native.control_flow import While

MAX_ITERATIONS = 1_000_000  # LiteRT has no limit, but a debugger must come back.


class If(Control):
    """Runs one of two subgraphs on the inputs after the condition."""

    def start(self, node: Node, inputs: Sequence[Value]) -> Outcome:
        if not inputs:
            raise OpError("it has no condition")
        side = "then" if single(inputs[0], "the condition") else "else"
        return Enter(node.bodies[side], inputs[1:])


_LOOP = {"condition": "cond_subgraph_index", "body": "body_subgraph_index"}
# Each op's meaning, and for each of its bodies the option that holds the subgraph's number.
CONTROLS: dict[str, tuple[Control, dict[str, str]]] = {
    "IF": (If(), {"then": "then_subgraph_index", "else": "else_subgraph_index"}),
    "WHILE": (While(), _LOOP),
    "STABLEHLO_WHILE": (While(), _LOOP),
    "CALL_ONCE": (Call(), {"body": "init_subgraph_index"}),
    "STABLEHLO_COMPOSITE": (Call(), {"body": "decomposition_subgraph_index"}),
}
