"""Computes a group at once, and presents the result as one step for each of its nodes."""

from collections.abc import Sequence
from time import perf_counter

from .. import kernel_set
from ..execution.learning import Inspector
from ..execution.machine import Evaluation, Machine
from ..execution.runners import call
from ..ir.graph import Node
from ..tracing.tensor import Tensor
from ..values import Value
from .blocks import BlockTape, Deferred, stand_in
from .plan import Group


def evaluate_group(
    machine: Machine, group: Group, inspector: Inspector | None = None
) -> list[Evaluation] | None:
    """Evaluates the group that the machine stands before, and leaves the machine as it is.

    Gives an evaluation for each node of the span. Inner results are stand-ins, so take all the
    steps before anyone looks at the machine. Gives None if a node is edited or fails, or the
    inspector objects: the caller then takes single steps to find where.
    """
    edited = machine.edits.node_indices
    if machine.edits.wide or (edited and any(node.index in edited for node in group.span)):
        return None
    try:
        if kernel_set.is_compiled:
            return group.recipes.evaluate(machine, inspector)
        run = _RunInBlocks(machine, inspector)
        run.tape.run(run.compute, (), {"span": group.span})
    except Exception:
        return None
    return run.evaluations


class _RunInBlocks:
    """For NumPy's kernels, which have no loop for several instructions."""

    def __init__(self, machine: Machine, inspector: Inspector | None) -> None:
        self._machine, self._inspector = machine, inspector
        self._tensors: dict[str, Tensor] = {}  # The results that are still needed.
        self._values: dict[str, Value] = {}  # The results as the machine will hold them.
        self._deferred: list[tuple[Evaluation, Deferred]] = []
        self.tape = BlockTape()
        self.evaluations: list[Evaluation] = []

    def compute(self, *, span: Sequence[Node]) -> None:
        for node in span:
            self._add(node)
        started = perf_counter()
        self.evaluations[-1].outcome = (self.tape.finish(self._tensors[span[-1].outputs[0]]),)
        if self._deferred:
            self._share_time(perf_counter() - started)

    def _add(self, node: Node) -> None:
        started = perf_counter()
        tape, name = self.tape, node.outputs[0]
        inputs, operands = self._operands(node)
        result = call(self._machine.dispatcher.definition(node), node, operands)[0]
        assert result is not None
        for freed in node.frees:
            self._tensors.pop(freed, None)
        value = result.value if node.is_constant else stand_in(result.shape, result.dtype)
        self._tensors[name], self._values[name] = result, value
        evaluation = Evaluation(inputs, (value,), perf_counter() - started, tape.timings)
        self.evaluations.append(evaluation)
        self._deferred += [(evaluation, instruction) for instruction in tape.deferred]
        tape.timings, tape.deferred = [], []
        if self._inspector and not node.is_constant:
            tape.inspect(result, self._inspector)

    def _operands(self, node: Node) -> tuple[list[Value], list[Tensor | None]]:
        inputs, operands = [], []
        for name in node.inputs:
            if name in self._tensors:
                inputs.append(self._values[name])
                operands.append(self._tensors[name])
            else:
                inputs.append(self._machine.read(name) if name else None)
                operands.append(Tensor(inputs[-1]) if name else None)
        return inputs, operands

    def _share_time(self, seconds: float) -> None:
        """Shares the time spent on blocks among the nodes, by the time of their instructions."""
        whole = sum(instruction.seconds for _, instruction in self._deferred) or 1
        for evaluation, instruction in self._deferred:
            evaluation.seconds += seconds * instruction.seconds / whole
            evaluation.primitive_seconds.append((instruction.primitive.name, instruction.seconds))
