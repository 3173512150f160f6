"""Times each op alone, since LiteRT shows Python no profile of a whole run."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from time import perf_counter

from ..errors import OpError
from ..execution.flops import flops_ahead
from ..execution.kernel_calls import KernelCall, KernelCalls, whole_time
from ..execution.machine import Machine
from ..execution.walk import Observer, walk_to_end
from ..formats.litert.cutting import LiteRtCutter
from ..formats.litert.interpreter import in_child, invoke, open_interpreter
from ..ir.cutting import Cut
from ..ir.graph import Node
from ..values import Array, arrays_in


def time_ops(start: Machine, runs: int, threads: int) -> KernelCalls:
    """graphdbg's run gives each op its inputs."""
    timer = _Timer(LiteRtCutter(start.model), runs, threads)
    notes = [whole_time(timer.seconds(None, start.inputs))]
    if failure := walk_to_end(start, timer):
        notes.append(f"not timed: from {failure.node.label} on, where graphdbg fails")
    if timer.left_out:
        notes.append(f"not timed: {', '.join(sorted(timer.left_out))}, which cannot run alone")
    return KernelCalls(_in_a_row(timer.by_run), notes)


class _Timer(Observer):
    def __init__(self, cutter: LiteRtCutter, runs: int, threads: int) -> None:
        self._cutter, self._threads = cutter, threads
        self.by_run: list[list[KernelCall]] = [[] for _ in range(runs)]
        self.left_out: set[str] = set()

    def seconds(self, cut: Cut | None, inputs: Mapping[str, Array]) -> list[float]:
        return in_child(_time, self._cutter.content(cut), inputs, len(self.by_run), self._threads)

    def before(self, machine: Machine, node: Node) -> None:
        if node.graph is not machine.model.graph or machine.leaving or self._cutter.is_weight(node):
            return
        makers = self._cutter.makers_of_weights([node])
        stored = {*node.graph.constants, *(name for maker in makers for name in maker.outputs)}
        inputs = {name: machine.read(name) for name in node.reads if name not in stored}
        nodes = sorted([*makers, node], key=lambda one: one.position)
        try:
            times = self.seconds(Cut(nodes, inputs, dict.fromkeys(node.outputs)), inputs)
        except OpError:
            self.left_out.add(node.op)
            return
        written = sum(array.nbytes for array in arrays_in(machine.evaluate().outcome))
        amounts = written, flops_ahead(machine)
        for calls, seconds in zip(self.by_run, times):
            calls.append(KernelCall(node.label, node.op, 0, seconds, *amounts))


def _in_a_row(by_run: list[list[KernelCall]]) -> list[list[KernelCall]]:
    """Each call starts as the one before it ends, as they would in a trace of whole runs."""
    starts = accumulate((call.seconds for calls in by_run for call in calls), initial=0.0)
    return [[replace(call, start=next(starts)) for call in calls] for calls in by_run]


def _time(content: bytes, inputs: Mapping[str, Array], runs: int, threads: int) -> list[float]:
    interpreter, seconds = open_interpreter(content, "xnnpack", threads), []
    invoke(interpreter, inputs)
    for _ in range(runs):
        started = perf_counter()
        interpreter.invoke()
        seconds.append(perf_counter() - started)
    return seconds
