"""Offers a node to several runners in turn, until one takes its inputs."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from ..errors import OpError
from ..ir.definition import Definition, RunsOn
from ..ir.graph import Node
from ..tracing.tensor import Tensor
from ..values import Value

Operands: TypeAlias = Sequence[Tensor | None]
Prepared: TypeAlias = Callable[[Operands], Operands]

# What a node runs on if it gives what it gave in another program's run, whatever its inputs are.
RECORDED: RunsOn = "recorded values"


class Unsupported(Exception):
    """A runner cannot take the node. The text, which may be empty, is for the user."""


class Runner:
    """One way to run one node. It declines before any instruction has run, so none is wasted."""

    runs_on: RunsOn = "instructions"
    is_transparent = False  # As for a `Definition`; and it declines by types alone.
    declines_by_values = False  # It would be transparent but for that.

    def __init__(self, node: Node) -> None:
        self.node = node

    def check(self) -> None:
        """Raises Unsupported if the file alone shows that the node cannot run here."""

    def prepare(self, values: Sequence[Value]) -> Prepared:
        """Raises Unsupported if it cannot take these inputs."""
        raise NotImplementedError

    def explain_obstacle(self, values: Sequence[Value]) -> str:
        """The obstacle as the user should read it, now that the inputs are known."""
        return self.obstacle or ""

    def failure_of_stand_in(self, refusal: str, error: Exception) -> Exception:
        """What to report when this was the first choice and declined, and a later runner fails."""
        return error

    @cached_property
    def obstacle(self) -> str | None:
        try:
            self.check()
        except Unsupported as reason:
            return str(reason)
        return None


class OwnRunner(Runner):
    def __init__(self, node: Node, definition: Definition) -> None:
        super().__init__(node)
        self._definition = definition

    def prepare(self, values: Sequence[Value]) -> Prepared:
        return lambda operands: call(self._definition, self.node, operands)


def call(definition: Definition, node: Node, operands: Operands) -> Operands:
    """Runs an op function on the tape that is active."""
    function: Any = definition.run
    count = {"output_count": len(node.outputs)} if definition.wants_output_count else {}
    results = function(*operands, **node.attrs, **count)
    return results if isinstance(results, tuple | list) else [results]


def chain(node: Node, runners: Sequence[Runner]) -> Definition:
    """A definition that runs the node on the first of the runners that accepts its inputs.

    Its `runs_on` names the first runner that may take the node, and after a run the one that did.
    """

    def run(*operands: Tensor | None, **attrs: Any) -> Operands:
        values = [None if operand is None else operand.value for operand in operands]
        reasons = []
        for runner in runners:
            try:
                if runner.obstacle is not None:
                    raise Unsupported(runner.explain_obstacle(values))
                prepared = runner.prepare(values)
            except Unsupported as reason:
                reasons.append(str(reason))
                continue
            definition.runs_on = runner.runs_on
            if not reasons:
                return prepared(operands)
            definition.first_refusal = reasons[0]
            try:
                return prepared(operands)
            except Exception as error:
                raise runners[0].failure_of_stand_in(reasons[0], error) from None
        definition.runs_on = "nothing"
        raise OpError(_refusal(node, reasons))

    def admits(values: list[Value]) -> bool:
        try:
            runners[0].prepare(values)
        except Exception:  # `run` will meet it again, and see to it.
            return False
        return not definition.first_refusal  # Or `run` must note that ours runs it again.

    first = next((runner for runner in runners if runner.obstacle is None), None)
    definition = Definition(run, first.runs_on if first else "nothing")
    if first is not None and first is runners[0]:
        definition.is_transparent = first.is_transparent
        definition.admits = admits if first.declines_by_values else None
    return definition


def _refusal(node: Node, reasons: Sequence[str]) -> str:
    origin = f" of domain {node.domain or 'ai.onnx'}, opset {node.opset}" if node.opset else ""
    domain = f', domain="{node.domain}"' if node.domain else ""
    ways_on = (
        f'To go on, write it in Python under @custom_op("{node.op}"{domain}) and pass '
        "--ops FILE.py, or give its result with `set $out = ...`"
    )
    sentences = [f"nothing can run the op {node.op}{origin}", *filter(None, reasons), ways_on]
    return ". ".join(sentence.rstrip(". ") for sentence in sentences)
