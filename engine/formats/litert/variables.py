"""Makes the state of resource variables flow along edges, as all that the machine knows must.

A read gets the value that was last assigned as a second input. CALL_ONCE gives as its outputs what
its subgraph has assigned, so each run is like LiteRT's first.
"""

from collections.abc import Sequence

from ...ir.graph import Graph, Node, ValueType


def connect_variables(nodes: Sequence[Node], types: dict[str, ValueType]) -> dict[str, str]:
    """Returns the tensor that each variable holds in the end."""
    variable_of: dict[str, str] = {}
    held: dict[str, str] = {}
    for node in nodes:
        variable = variable_of.get("".join(node.inputs[:1]))
        if node.op == "VAR_HANDLE":
            variable_of[node.outputs[0]] = _variable(node)
        elif node.op == "ASSIGN_VARIABLE" and variable:
            held[variable] = node.inputs[1]
        elif node.op == "READ_VARIABLE" and variable in held:
            node.inputs = node.inputs[0], held[variable]
        elif node.op == "CALL_ONCE":
            body = node.bodies["body"]
            first = {name: f"{name}.initial" for name in _assigned_in(body)}
            node.outputs, held = tuple(first.values()), held | first
            types.update(zip(node.outputs, map(body.types.__getitem__, body.outputs)))
        elif _assigns_inside(node):
            held.clear()  # A later read is refused, as its value would be stale.
    return held


def _variable(handle: Node) -> str:
    return "/".join(filter(None, map(handle.attrs.get, ("container", "shared_name")))) or "variable"


def _assigned_in(graph: Graph) -> dict[str, None]:
    """In the order of their first assignment, which is that of the graph's outputs."""
    handles = (node.inputs[0] for node in graph.nodes if node.op == "ASSIGN_VARIABLE")
    return dict.fromkeys(_variable(graph.producers[handle][0]) for handle in handles)


def _assigns_inside(node: Node) -> bool:
    inner = (member for body in node.bodies.values() for member in body.nodes)
    return any(member.op == "ASSIGN_VARIABLE" or _assigns_inside(member) for member in inner)
