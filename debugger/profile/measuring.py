"""Times whole runs, on copies of the machine or on the engine of the model's format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.edits import Edits
from ...engine.execution.flops import flops_ahead
from ...engine.execution.kernel_calls import KernelCall
from ...engine.execution.machine import Evaluation, Machine
from ...engine.execution.walk import Observer, walk, walk_to_end
from ...engine.fusion.plan import Group
from ...engine.fusion.running import evaluate_group
from ...engine.ir.definition import RunsOn
from ...engine.ir.graph import Node
from ...engine.records import record
from ...engine.values import arrays_in
from ..history.timeline import Reporter
from ..run import Run
from .chrome_trace import ChromeTrace, Event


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


@record
class Timings:
    parts: list[TimedUnit]
    kernels: dict[RunsOn, int]  # How many nodes ran on each kind.
    failure: str | None = None
    notes: Sequence[str] = ()


def measure_steps(run: Run, runs: int, trace: ChromeTrace | None) -> Timings:
    """A node with a body is charged only its own work, so that the shares add up."""
    counter, machine = (
        _Counter(run.target.plan.group_of if run.target.options.fuse else {}),
        run.now.restarted(),
    )
    error = walk_to_end(machine, counter, Reporter(run.timeline, "warming up"))
    steps = machine.clock
    for lap in range(runs):
        timer = _Timer(counter, lap, trace)
        progress = Reporter(run.timeline, "profiling")
        progress.share = lambda at, lap=lap: (lap + at.clock / steps) / runs
        walk(run.now.restarted(), timer, progress, until=lambda at: at.clock >= steps)
        timer.end_events(0, perf_counter())
    definition = run.now.dispatcher.definition
    kernels = Counter[RunsOn](definition(node).runs_on for node in counter.parts)
    parts = [part for part in dict.fromkeys(counter.parts.values()) if part.count]
    return Timings(parts, dict(kernels.most_common()), error and str(error))


class _Counter(Observer):
    """Counts, in the run that warms up, what every run will do."""

    def __init__(self, groups: Mapping[Node, Group]) -> None:
        self.groups = groups
        self.parts: dict[Node, TimedUnit] = {}

    def before(self, machine: Machine, node: Node) -> None:
        evaluation = machine.evaluate()
        if machine.leaving:
            return
        span = self.groups[node].span if node in self.groups else (node,)
        part = self.parts.get(node) or self._new_part(node)
        part.count += node is span[0]
        part.flops += flops_ahead(machine)
        part.written += _bytes_written(evaluation) if node is span[-1] else 0

    def _new_part(self, node: Node) -> TimedUnit:
        group = self.groups.get(node)
        name = f"{node.label} +{len(group.nodes) - 1}" if group else node.label
        part = TimedUnit(name, "+".join(group.ops) if group else node.op, node.origin.module)
        self.parts.update(dict.fromkeys(group.span if group else [node], part))
        return part


class _Timer(Observer):
    """Times the steps of one run. A fused group is computed at its first node, and timed as one."""

    def __init__(self, counter: _Counter, lap: int, trace: ChromeTrace | None) -> None:
        self._parts, self._groups = counter.parts, counter.groups
        self._lap, self._trace = lap, trace
        self._fused: list[Evaluation] = []  # The group's steps that remain, the next one last.
        # One event for each frame: the run, then the nodes whose bodies are running.
        self._open = [Event(f"run {lap + 1}", "run", perf_counter(), perf_counter())]
        if trace:
            trace.add(self._open[0])

    def before(self, machine: Machine, node: Node) -> None:
        if not self._fused:
            self._part, self._is_new = self._parts[node], not machine.leaving
            self._started = perf_counter()
            if (group := self._groups.get(node)) and group.span[0] is node:
                self._fused = (evaluate_group(machine, group) or [])[::-1]
        if self._fused:
            machine.assume(self._fused.pop())

    def after(self, machine: Machine) -> None:
        if self._fused:
            return
        part, ended = self._part, perf_counter()
        part.seconds[self._lap] += ended - self._started
        if self._trace and self._is_new:
            self._open.append(self._trace.add(Event(part.name, part.op, self._started, ended)))
        self.end_events(len(machine.frames), ended)

    def end_events(self, depth: int, ended: float) -> None:
        while len(self._open) > depth:
            self._open.pop().end = ended


def _bytes_written(evaluation: Evaluation) -> int:
    """A view or a constant writes nothing."""
    inputs = list(arrays_in(evaluation.operands))
    return sum(
        array.nbytes
        for array in arrays_in(evaluation.outcome)
        if array.flags.writeable and not any(np.may_share_memory(array, read) for read in inputs)
    )


def measure_runtime(run: Run, runs: int, trace: ChromeTrace | None) -> Timings:
    """The kernels are those of the optimised graph, so not all of them are nodes of the model."""
    from ...engine.runtimes import named_engine

    run.target.require_single_run("an engine's profile")
    if not (kind := run.model.format).engine:
        raise GraphdbgError(
            f"--runtime times only ONNX, LiteRT and GGUF models, and this is {kind.noun}"
        )
    with closing(named_engine(kind.engine).ready_for(run.now.dispatcher)) as engine:
        profiled = engine.profile(run.now.restarted(Edits()), runs + 1)
    _, *timed = profiled.by_run
    parts: dict[tuple[str, str], TimedUnit] = {}
    for lap, calls in enumerate(timed):
        _charge(run, parts, lap, calls)
        if trace and calls:
            end = max(call.start + call.seconds for call in calls)
            trace.add(Event(f"run {lap + 1}", "run", calls[0].start, end))
            for call in calls:
                trace.add(Event(call.name, call.op, call.start, call.start + call.seconds))
    notes = [*profiled.notes, *["the edits do not apply here"] * bool(len(run.now.edits))]
    return Timings(list(parts.values()), {engine.name: len(parts)}, notes=notes)


def _charge(
    run: Run, parts: dict[tuple[str, str], TimedUnit], lap: int, calls: Iterable[KernelCall]
) -> None:
    around: list[tuple[float, TimedUnit]] = []  # The calls that are under way, with their ends.
    for call in calls:
        if (call.name, call.op) not in parts:
            parts[call.name, call.op] = TimedUnit(call.name, call.op, _module_of_kernel(run, call))
        part = parts[call.name, call.op]
        if lap == 0:
            part.count += 1
            part.written += call.written
            part.flops += call.flops
        part.seconds[lap] += call.seconds
        while around and around[-1][0] <= call.start + call.seconds / 2:
            around.pop()
        if around:
            around[-1][1].seconds[lap] -= call.seconds
        around.append((call.start + call.seconds, part))


def _module_of_kernel(run: Run, call: KernelCall) -> str:
    """The optimiser names its kernels after a node or a tensor, and adds to the end."""
    nodes, producers = run.target.locations.by_name, run.model.graph.producers
    for end in range(len(call.name), 0, -1):
        if named := nodes.get(call.name[:end]) or producers.get(call.name[:end]):
            return named[0].origin.module
    return ""
