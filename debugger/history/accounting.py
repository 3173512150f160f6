"""What the steps taken have cost in time and memory. Each step adds a constant amount of work."""

import math
from collections import defaultdict, deque

import numpy as np

from ...engine import dtypes
from ...engine.execution.machine import Evaluation, Machine
from ...engine.ir.graph import Node
from ...engine.values import format_shape
from ..results.timing import Stats, TakenStep, Timing
from .checkpoints import computed_buffers, live_buffers

TRACE_LENGTH = 1000
_STEPS_PER_SUM = 2048
_VALUES_COUNTED_PER_STEP = 128  # With more than this live, the peak is not sampled at every step.

_Type = tuple[dtypes.DType, tuple[int, ...]] | None
_LastRun = tuple[_Type, int, int]  # The result, the depth and the number of allocations.
_NEVER_RUN: _LastRun = (None, 0, 0)


class _Timers:
    def __init__(self) -> None:
        self.unsummed: defaultdict[str, list[float]] = defaultdict(list)
        self._sums: dict[str, tuple[int, float, float, float]] = {}

    def sum_up(self) -> None:
        for name, times in self.unsummed.items():
            count, total, least, most = self._sums.get(name, (0, 0.0, math.inf, 0.0))
            each = np.array(times)
            least, most = min(least, float(each.min())), max(most, float(each.max()))
            self._sums[name] = count + len(times), total + sum(times), least, most
        self.unsummed.clear()

    def timings(self) -> tuple[Timing, ...]:
        self.sum_up()
        whole = sum(sums[1] for sums in self._sums.values()) or 1
        return tuple(
            Timing(name, count, total, total / count, least, most, total / whole)
            for name, (count, total, least, most) in sorted(self._sums.items())
        )


class Accounts:
    """Counts forward moves only: recomputing the past is free."""

    def __init__(self) -> None:
        self.allocations = self.peak = 0
        self._live_at_most = self._steps_to_next_count = 0
        self._last_runs: dict[Node, _LastRun] = {}
        self._trace: deque[tuple[int, Node, int | None, _Type, float]] = deque(maxlen=TRACE_LENGTH)
        self.reset()

    def reset(self) -> None:
        self.steps = self._next_sum = self.breakpoint_hits = self.watch_hits = 0
        self._ops, self._primitives = _Timers(), _Timers()

    def record(self, machine: Machine, evaluation: Evaluation) -> bool:
        """Call just before the step, while the inputs are still live. True if it went as last time.

        For such steps, compiled/gliding.h does the same.
        """
        node, outcome, frames = machine.node, evaluation.outcome, machine.frames
        assert node is not None
        outputs = outcome if type(outcome) is tuple else ()
        first = outputs[0] if outputs else None
        result = (first.dtype, first.shape) if type(first) is np.ndarray else None
        last_result, depth, allocated = self._last_runs.get(node, _NEVER_RUN)
        # A loop's next pass costs what the last did, unless its sizes change or it recurses.
        if is_new := last_result != result or depth < len(frames):
            allocated = self._record_memory(machine, evaluation, outputs)
            last_result, _, _ = self._last_runs[node] = result, len(frames), allocated
        self.allocations += allocated
        if machine.leaving:
            return False
        self.steps = steps = self.steps + 1
        self._trace.append((steps, node, frames[-1].iteration, last_result, evaluation.seconds))
        self._ops.unsummed[node.op].append(evaluation.seconds)
        unsummed = self._primitives.unsummed
        for name, seconds in evaluation.primitive_seconds:
            unsummed[name].append(seconds)
        if steps >= self._next_sum:
            self._next_sum = steps + _STEPS_PER_SUM
            self._ops.sum_up()
            self._primitives.sum_up()
        return not is_new

    def ledgers(self) -> tuple[object, ...]:
        """Those in which a glide enters its steps."""
        unsummed = self._ops.unsummed, self._primitives.unsummed
        return self._last_runs, self._trace, *unsummed, self.steps

    def count(self, steps: int, allocations: int) -> None:
        self.steps += steps
        self.allocations += allocations

    def _record_memory(
        self, machine: Machine, evaluation: Evaluation, outputs: tuple[object, ...]
    ) -> int:
        """Gives the number of new buffers."""
        # A sequence only holds tensors that were counted when they were made.
        fresh = computed_buffers([value for value in outputs if not isinstance(value, list)])
        if fresh:
            for key in computed_buffers(evaluation.operands):
                fresh.pop(key, None)
        self._live_at_most += sum(fresh.values())
        # Counting costs a pass over the live values, so wait until the peak may have grown.
        self._steps_to_next_count -= 1
        if self._live_at_most > self.peak * 1.02 and self._steps_to_next_count <= 0:
            live = live_buffers(machine) | fresh
            self._live_at_most = sum(live.values())
            self.peak = max(self.peak, self._live_at_most)
            counted = max(len(live), sum([len(frame.values) for frame in machine.frames]))
            self._steps_to_next_count = -(-counted // _VALUES_COUNTED_PER_STEP)
        return len(fresh)

    def stats(self) -> Stats:
        hits = self.breakpoint_hits, self.watch_hits
        return Stats(self.steps, *hits, self._ops.timings(), self._primitives.timings())

    def trace(self, count: int) -> tuple[TakenStep, ...]:
        return tuple(
            TakenStep(number, node.name, node.index, node.op, iteration, _spelled(result), seconds)
            for number, node, iteration, result, seconds in list(self._trace)[-count:]
        )

    def last_result(self, node: Node) -> str | None:
        return _spelled(self._last_runs[node][0]) if node in self._last_runs else None


def _spelled(result: _Type) -> str | None:
    return result and dtypes.name_of(result[0]) + format_shape(result[1])
