"""Times whole runs, on copies of the machine or on onnxruntime."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.failures import NodeError
from ...engine.execution.flops import flops_ahead
from ...engine.execution.machine import Evaluation, Machine
from ...engine.fusion.running import evaluate_group
from ...engine.ir.definition import RunsOn
from ...engine.ir.graph import Node
from ...engine.values import arrays_in
from ..state import State
from .chrome_trace import ChromeTrace, Event

if TYPE_CHECKING:
    from ...engine.formats.onnx.runners.runtime_profile import KernelCall


@dataclass(slots=True, eq=False)
class TimedUnit:
    """What is timed as one: a node, a fused group or a kernel. Amounts are those of one run."""

    name: str
    op: str
    module: str
    count: int = 0
    written: int = 0
    flops: int = 0
    seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))  # By run.


@dataclass(frozen=True, slots=True)
class Timings:
    parts: list[TimedUnit]
    kernels: dict[RunsOn, int]  # How many nodes ran on each kind.
    failure: str | None = None


def measure_steps(state: State, runs: int, trace: ChromeTrace | None) -> Timings:
    """A node with a body is charged only its own work, so that the shares add up."""
    profiler = _Profiler(state, runs)
    failure = profiler.warm_up()
    for run in range(runs):
        profiler.time(run, trace)
    definition = state.now.dispatcher.definition
    kernels = Counter[RunsOn](definition(node).runs_on for node in profiler.parts)
    parts = [part for part in dict.fromkeys(profiler.parts.values()) if part.count]
    return Timings(parts, dict(kernels.most_common()), failure)


class _Profiler:
    def __init__(self, state: State, runs: int) -> None:
        self._state, self._runs = state, runs
        self._groups = state.plan.group_of if state.fuse else {}
        self._steps = 0  # That a run takes before it ends or fails.
        self.parts: dict[Node, TimedUnit] = {}

    def warm_up(self) -> str | None:
        """Takes single steps, and counts what every run will do. Gives the failure, if any."""
        machine = self._state.now.restarted()
        while machine.node is not None:
            try:
                self._count(machine, machine.node, machine.evaluate())
            except NodeError as error:
                return str(error)
            machine.step()
            self._steps += 1
            self._state.timeline.report(machine, "warming up")
        return None

    def _count(self, machine: Machine, node: Node, evaluation: Evaluation) -> None:
        if machine.leaving:
            return
        span = self._groups[node].span if node in self._groups else (node,)
        part = self._part(node)
        part.count += node is span[0]
        part.flops += flops_ahead(machine)
        part.written += _bytes_written(evaluation) if node is span[-1] else 0

    def time(self, run: int, trace: ChromeTrace | None) -> None:
        machine = self._state.now.restarted()
        # One event for each frame: the run, then the nodes whose bodies are running.
        around = [Event(f"run {run + 1}", "run", perf_counter(), perf_counter())]
        if trace:
            trace.add(around[0])
        while machine.node is not None and machine.clock < self._steps:
            part, is_new = self._part(machine.node), not machine.leaving
            started = perf_counter()
            self._advance(machine, machine.node)
            ended = perf_counter()
            part.seconds[run] += ended - started
            if trace and is_new:
                around.append(trace.add(Event(part.name, part.op, started, ended)))
            while len(around) > len(machine.frames):
                around.pop().end = ended
            share = (run + machine.clock / self._steps) / self._runs
            self._state.timeline.report(machine, "profiling", share)
        ended = perf_counter()
        for event in around:
            event.end = ended

    def _advance(self, machine: Machine, node: Node) -> None:
        group = self._groups.get(node)
        fused = group and group.span[0] is node and evaluate_group(machine, group)
        if not fused:
            machine.step()
        for evaluation in fused or ():
            machine.assume(evaluation)
            machine.step()

    def _part(self, node: Node) -> TimedUnit:
        if node not in self.parts:
            if group := self._groups.get(node):
                name = f"{node.label} +{len(group.nodes) - 1}"
                part = TimedUnit(name, "+".join(group.ops), node.origin.module)
                self.parts.update(dict.fromkeys(group.span, part))
            else:
                self.parts[node] = TimedUnit(node.label, node.op, node.origin.module)
        return self.parts[node]


def _bytes_written(evaluation: Evaluation) -> int:
    """A view or a constant writes nothing."""
    inputs = list(arrays_in(evaluation.inputs))
    return sum(
        array.nbytes
        for array in arrays_in(evaluation.outcome)
        if array.flags.writeable and not any(np.may_share_memory(array, each) for each in inputs)
    )


def measure_runtime(state: State, runs: int, trace: ChromeTrace | None) -> Timings:
    """The kernels are those of the optimised graph, so not all of them are nodes of the model."""
    from ...engine.formats.onnx.runners.runtime_profile import profile_whole_model

    if not state.model.format.runs_on_onnxruntime:
        raise GraphdbgError("onnxruntime runs only ONNX models; leave out --runtime")
    provider = state.model.format.runtime_provider(state.now.dispatcher.provider)
    _, *timed = profile_whole_model(state.model, state.inputs.values, provider, runs + 1)
    parts: dict[tuple[str, str], TimedUnit] = {}
    for run, calls in enumerate(timed):
        _charge(state, parts, run, calls)
        if trace and calls:
            end = max(call.start + call.seconds for call in calls)
            trace.add(Event(f"run {run + 1}", "run", calls[0].start, end))
            for call in calls:
                trace.add(Event(call.name, call.op, call.start, call.start + call.seconds))
    return Timings(list(parts.values()), {"onnxruntime": len(parts)})


def _charge(
    state: State, parts: dict[tuple[str, str], TimedUnit], run: int, calls: Iterable[KernelCall]
) -> None:
    around: list[tuple[float, TimedUnit]] = []  # The calls that are under way, with their ends.
    for call in calls:
        if (call.name, call.op) not in parts:
            parts[call.name, call.op] = TimedUnit(
                call.name, call.op, _module_of_kernel(state, call)
            )
        part = parts[call.name, call.op]
        if run == 0:
            part.count += 1
            part.written += call.written
            part.flops += call.flops
        part.seconds[run] += call.seconds
        while around and around[-1][0] <= call.start + call.seconds / 2:
            around.pop()
        if around:
            around[-1][1].seconds[run] -= call.seconds
        around.append((call.start + call.seconds, part))


def _module_of_kernel(state: State, call: KernelCall) -> str:
    """The optimiser names its kernels after a node or a tensor, and adds to the end."""
    nodes, producers = state.locations.by_name, state.model.graph.producers
    for end in range(len(call.name), 0, -1):
        if named := nodes.get(call.name[:end]) or producers.get(call.name[:end]):
            return named[0].origin.module
    return ""
