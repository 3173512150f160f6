"""Computes a group at once, and words the result as the steps of its nodes."""

from collections.abc import Sequence
from time import perf_counter

from ..fallbacks.chain import call
from ..machine import Evaluation, Machine
from ..tensor import Tensor
from ..values import Value
from .blocks import BLOCK_ELEMENTS, BlockTape, Deferred, Inspector, stand_in
from .plan import Group


def evaluate_group(
    machine: Machine, group: Group, inspector: Inspector | None = None
) -> list[Evaluation] | None:
    """One evaluation for each node of the span, before which the machine stands. It is pure.

    Large inner results are stand-ins, so take all the steps before anyone looks at the machine.
    None if there is an edit, a failure or an objection: single steps will tell where.
    """
    edited = machine.edits.node_indices
    if edited and any(node.index in edited for node in group.span):
        return None
    run = _GroupRun(machine, group, inspector)
    try:
        run.tape.run(run.compute, (), {})
    except Exception:
        return None
    return run.evaluations


class _GroupRun:
    def __init__(self, machine: Machine, group: Group, inspector: Inspector | None) -> None:
        self._machine, self._group, self._inspector = machine, group, inspector
        self.tape = BlockTape()
        self.evaluations: list[Evaluation] = []

    def compute(self) -> None:
        machine, tape = self._machine, self.tape
        made: dict[str, Tensor] = {}
        kept: dict[str, Value] = {}  # The same results, as the machine will hold them.
        deferred: list[tuple[Evaluation, list[Deferred]]] = []
        for node in self._group.span:
            started = perf_counter()
            inputs = [kept[n] if n in kept else machine.read(n) if n else None for n in node.inputs]
            operands = [
                made[name] if name in made else Tensor(value) if name else None
                for name, value in zip(node.inputs, inputs)
            ]
            result = call(machine.dispatcher.definition(node), node, operands)[0]
            assert result is not None
            for name in node.frees:
                made.pop(name, None)
            made[node.outputs[0]] = result
            value = kept[node.outputs[0]] = result.value if node.is_constant else _kept(result)
            evaluation = Evaluation(inputs, (value,), perf_counter() - started, tape.timings)
            self.evaluations.append(evaluation)
            if tape.deferred:
                deferred.append((evaluation, tape.deferred))
            tape.timings, tape.deferred = [], []
            if self._inspector and not node.is_constant:
                tape.inspect(result, self._inspector)
        started = perf_counter()
        self.evaluations[-1].outcome = (tape.finish(made[self._group.span[-1].outputs[0]]),)
        _share_time(deferred, perf_counter() - started)


def _kept(result: Tensor) -> Value:
    return stand_in(result.shape, result.dtype) if result.size > BLOCK_ELEMENTS else result.value


def _share_time(deferred: Sequence[tuple[Evaluation, list[Deferred]]], seconds: float) -> None:
    """The blocks' time goes to the nodes, in proportion to their instructions'."""
    whole = sum(each.seconds for _, instructions in deferred for each in instructions) or 1
    for evaluation, instructions in deferred:
        for each in instructions:
            evaluation.seconds += seconds * each.seconds / whole
            evaluation.primitive_seconds.append((each.primitive.name, each.seconds))
