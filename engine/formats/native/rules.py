"""What a schema cannot say of a node: how its counts of inputs, outputs and bodies must agree."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ...errors import LoadError
from ...ir.control import Control
from ...ir.graph import Graph, Node
from .control_flow import Exit
from .table import NativeOp


def counted(count: object, noun: str) -> str:
    return f"{count} {noun}{'' if str(count) in ('1', 'at least 1') else 's'}"


def check_arity(op: NativeOp, node: Node) -> None:
    if len(node.inputs) not in op.inputs:
        names = f" ({', '.join(op.operands)})" if op.operands else ""
        raise LoadError(
            f"inputs: the op takes {counted(op.inputs, 'input')}{names}, not {len(node.inputs)}"
        )
    if len(node.outputs) not in op.outputs:
        raise LoadError(
            f"outputs: the op gives {counted(op.outputs, 'output')}, not {len(node.outputs)}"
        )
    for position, name in enumerate(node.inputs):
        operand = op.operands[min(position, len(op.operands) - 1)]
        if not name and (not operand.startswith("[") or "..." in operand):
            raise LoadError(f"inputs[{position}] ({operand}) needs a name")


def check_agreement(node: Node, written: Collection[str]) -> None:
    """Checks that a node's attributes suit its inputs and outputs.

    `written` names the attributes that the file gives.
    """
    attrs, inputs, outputs = node.attrs, len(node.inputs), len(node.outputs)
    if node.op == "split" and attrs["sections"] is not None:
        sections = attrs["sections"]
        pieces = sections if isinstance(sections, int) else len(sections)
        if attrs["size"] is not None:
            raise LoadError("give sections or size, not both")
        if pieces != outputs:
            raise LoadError(
                f"sections makes {counted(pieces, 'piece')} for {counted(outputs, 'output')}"
            )
    elif node.op == "merge" and attrs["mode"] == "select" and inputs != 3:
        raise LoadError(f"inputs: the mode select takes 3 (condition, a, b), not {inputs}")
    elif node.op == "nop" and outputs > inputs:
        raise LoadError(f"outputs: there are {outputs}, but {counted(inputs, 'input')} to pass on")
    elif node.op == "conv2d" and attrs["padding"] == "same" and attrs["stride"] != (1, 1):
        raise LoadError(f"the padding same needs a stride of 1, not {list(attrs['stride'])}")
    elif node.op == "for" and attrs["step"] == 0:
        raise LoadError("step is 0, so the loop would never end")
    elif node.op == "block":
        for key, kind in (("condition", "conditional"), ("max_iterations", "loop")):
            if key in written and attrs["kind"] != kind:
                raise LoadError(f"{key} goes with the kind {kind}, not {attrs['kind']}")
        if attrs["kind"] == "conditional" and attrs["condition"] is None:
            raise LoadError("the attribute condition is missing")
    if is_loop(node) and inputs != outputs:
        raise LoadError(f"outputs: the loop carries {counted(inputs, 'value')}, not {outputs}")


def is_loop(node: Node) -> bool:
    return node.op in ("while", "for") or (node.op == "block" and node.attrs["kind"] == "loop")


def required_bodies(node: Node) -> tuple[str, ...]:
    if node.op != "if":
        return ("body",)
    return ("then", "else") if node.outputs else ("then",)


@dataclass(frozen=True, slots=True)
class Nesting:
    """Where a graph lies: how deep, and how many values each way of leaving it takes."""

    exits: Mapping[str, int]
    depth: int = 0

    def within(self, node: Node, body: str) -> "Nesting":
        count, exits = len(node.outputs), self.exits
        if body == "condition":
            exits = {}
        elif is_loop(node):
            exits = {**exits, "break": count, "continue": count}
        elif node.op == "block" and node.attrs["kind"] == "function":
            exits = {"return": count}
        return Nesting(exits, self.depth + 1)

    def check_exit(self, node: Node) -> None:
        if node.op not in self.exits:
            wanted = "a function or the graph" if node.op == "return" else "the body of a loop"
            raise LoadError(f"{node.op} can only leave {wanted}")
        if len(node.inputs) != self.exits[node.op]:
            what = "results" if node.op == "return" else "the values that the loop carries"
            raise LoadError(
                f"inputs: it needs {self.exits[node.op]} ({what}), not {len(node.inputs)}"
            )


def is_exit(node: Node) -> bool:
    return node.definition is not None and isinstance(node.definition.run, Exit)


def always_exits(nodes: Sequence[Node]) -> bool:
    return bool(nodes) and is_exit(nodes[-1]) and nodes[-1].attrs["condition"] is None


def check_order(graph: Graph, listed: Sequence[Node]) -> None:
    """Refuses an order in which a node would have to move past a break, continue or return."""
    moved = next((node for node, ran in zip(listed, graph.nodes) if node is not ran), None)
    if moved is not None and (signals := _signals(graph)):
        raise LoadError(
            f"node {moved.label} ({moved.op}) reads a value that a later node gives, but a graph "
            f"with {min(signals)} must list its nodes in the order they run"
        )


def _signals(graph: Graph) -> set[str]:
    """The kinds of exit (break, continue, return) that can leave `graph`."""
    found = {node.op for node in graph.nodes if is_exit(node)}
    for node in graph.nodes:
        if node.definition is not None and isinstance(node.definition.run, Control):
            for body in node.bodies.values():
                found |= _signals(body) - node.definition.run.catches
    return found


def check_independent(body: Graph) -> None:
    for node in body.nodes:
        for name in node.reads:
            if name in body.producers:
                raise LoadError(
                    f"the block is parallel, but node {node.label} ({node.op}) reads {name} "
                    f"from {body.producers[name][0].label}"
                )
