"""Inference for graph files, through their branches, loops, blocks and exits."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from .... import dtypes
from ....errors import OpError
from ....ir.graph import Graph, Model, Node, ValueType
from ....shapes import rules
from ....shapes.binding import Binding
from ....shapes.facts import NOTHING, Fact, fact_of, join
from ....shapes.walk import Results, Scope, ShapeWalker, either, settle
from ....sizes.arithmetic import UNKNOWN
from ..control_flow import own_inputs
from ..table import NATIVE_OPS
from .rules import NATIVE_RULES, dtype_of

_NONE = Fact(container=ValueType(optional=True))


class NativeWalker(ShapeWalker):
    def __init__(self, model: Model, binding: Binding) -> None:
        super().__init__(model, binding)
        # The values that may leave by each kind of exit, until a loop or function takes them.
        self._exits: dict[str, list[Results]] = {"break": [], "continue": [], "return": []}

    def run(self, given: Scope) -> None:
        super().run(given)
        graph = self.model.graph
        if returned := self._exits["return"]:
            seen = self.seen[graph]
            reached = [seen.get(name) for name in graph.outputs]
            for name, fact, early in zip(graph.outputs, reached, either(returned) or ()):
                seen[name] = join(fact or early, early)

    def infer(self, node: Node, inputs: list[Any], scope: Scope) -> Results:
        if node.op not in NATIVE_OPS:
            return []
        if node.op in self.CONTROL:
            return self.CONTROL[node.op](self, node, inputs, scope)
        mode = node.attrs.get("mode")
        if mode == "phi":
            return either([[fact] for fact in inputs if fact not in (None, _NONE)]) or []
        shapes = NATIVE_RULES.shapes(node, inputs) or ()
        dtype = dtype_of(node.op, inputs[1:] if mode == "select" else inputs)
        return [Fact(dtype, shape) for shape in shapes]

    def reconcile(self, node: Node, name: str, inferred: Fact, scope: Scope) -> Fact:
        return self._as_declared(node, node.graph, name, inferred, scope)

    def enter(self, node: Node, body: Graph, arguments: Sequence[Fact], outer: Scope) -> Results:
        pairs = zip(body.inputs, arguments)
        checked = [
            self._as_declared(node, body, name, fact or _NONE, outer) for name, fact in pairs
        ]
        return super().enter(node, body, checked, outer)

    def _as_declared(self, node: Node, graph: Graph, name: str, fact: Fact, scope: Scope) -> Fact:
        """Fills gaps in a fact from the declared type. A contradiction is reported, and ignored."""
        if name not in graph.types or fact.container is not None:
            return fact
        declared = self.declared(graph.types[name], scope)
        shape = declared.shape if fact.shape is None else fact.shape
        if fact.shape is not None and declared.shape is not None:
            try:
                rules.require_shape(fact.shape, declared.shape, f"as declared, {name}")
                shape = tuple(b if a is UNKNOWN else a for a, b in zip(fact.shape, declared.shape))
            except OpError as fault:
                self.report(node, fault, scope)
        return Fact(declared.dtype if fact.dtype is None else fact.dtype, shape, fact.data)

    def _pass_on(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        return [fact or _NONE for fact in inputs]

    def _constant(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        value = node.attrs["value"]
        return [_NONE if value is None else fact_of(value)]

    def _if(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        return self.branch(node, inputs[0], [node.bodies["then"], node.bodies.get("else")], scope)

    def _exit(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        taken = node.attrs["condition"] is None or inputs[-1].truth()
        if taken is not False:
            self._exits[node.op].append([fact or _NONE for fact in own_inputs(node, inputs)])
        return None if taken else []

    def _catching(
        self, signals: Sequence[str], node: Node, arguments: Sequence[Fact], scope: Scope
    ) -> list[Results]:
        """The results of the node's body, then what leaves it by each of the signals."""
        outer = {signal: self._exits[signal] for signal in signals}
        self._exits |= {signal: [] for signal in signals}
        try:
            results = self.enter(node, node.bodies["body"], arguments, scope)
            return [results, *(either(self._exits[signal]) for signal in signals)]
        finally:
            self._exits |= outer

    def _loop(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        initial = [fact or _NONE for fact in own_inputs(node, inputs)]
        index = [Fact(dtypes.INT64, ())] if node.op == "for" else []
        if index and _never_runs(node, scope):
            return initial
        broken: list[Results] = []

        def iterate(carried: list[Fact]) -> Results:
            if "condition" in node.bodies:
                verdict = self.enter(node, node.bodies["condition"], carried, scope)
                if verdict is None or verdict[0].truth() is False:
                    return None
            *ends, left = self._catching(("continue", "break"), node, [*index, *carried], scope)
            broken.append(left)
            return either(ends)

        carried = settle(initial, iterate)
        runs_out = bool(index) or "condition" in node.bodies
        return either([carried if runs_out else None, *broken]) or []

    def _block(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        match node.attrs.get("kind"):
            case "loop":
                return self._loop(node, inputs, scope)
            case "function":
                return either(self._catching(("return",), node, inputs, scope))
            case "conditional":
                return self._conditional(node, inputs, scope)
        return self.enter(node, node.bodies["body"], inputs, scope)

    def _conditional(self, node: Node, inputs: list[Fact], scope: Scope) -> Results:
        """Infers a conditional block.

        An output has the shape that it has when the body does run.
        """
        *arguments, condition = inputs
        skipped = [_NONE] * len(node.outputs)
        if (taken := condition.truth()) is not None:
            return self.enter(node, node.bodies["body"], arguments, scope) if taken else skipped
        with self.tentatively():
            return self.enter(node, node.bodies["body"], arguments, scope) or skipped

    CONTROL: ClassVar[dict[str, Callable[..., Results]]] = {
        **dict.fromkeys(("input", "parameter", "nop"), _pass_on),
        **dict.fromkeys(("break", "continue", "return"), _exit),
        **dict.fromkeys(("while", "for"), _loop),
        **dict.fromkeys(("block", "fused"), _block),
        "constant": _constant,
        "if": _if,
    }


def _never_runs(loop: Node, scope: Scope) -> bool:
    written = [loop.attrs[key] for key in ("start", "end", "step")]
    bounds = [scope.get(b, NOTHING).scalar() if isinstance(b, str) else b for b in written]
    numbers = [bound for bound in bounds if isinstance(bound, int)]
    return len(numbers) == 3 and not range(*numbers)
