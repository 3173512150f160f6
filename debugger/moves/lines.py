"""Moves by the lines of the user's Python: `next-line`, `reverse-line` and `finish`."""

from collections.abc import Callable
from dataclasses import replace

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.ir.lines import Lines, LineStop
from ...engine.ir.origin import LineRun, PythonCall
from ..breakpoints.points import Breakpoints
from ..breakpoints.triggers import Goal
from ..history.timeline import is_visible
from ..lookup.levels import standing_line
from ..results.stops import Halt
from ..run import Run
from .rewinding import run_backward
from .stepping import at_most_deep, run_forward


def next_line(run: Run, points: Breakpoints, count: int) -> Halt:
    return _repeated(_next_line, run, points, count)


def reverse_line(run: Run, points: Breakpoints, count: int) -> Halt:
    return _repeated(_previous_line, run, points, count)


def _repeated(
    move: Callable[[Run, Breakpoints], Halt], run: Run, points: Breakpoints, count: int
) -> Halt:
    warnings: tuple[str, ...] = ()
    for _ in range(count):
        run.halt = move(run, points)
        warnings = warnings or run.halt.warnings
        if run.halt.reason != "step":
            break
    return replace(run.halt, warnings=warnings)


def _here(run: Run) -> tuple[Lines, float, set[PythonCall]]:
    """The lines of the running graph, the present rank among them, and the running calls."""
    frame = run.now.frames[run.now.depth]
    lines = frame.graph.lines
    if not lines.stops and not run.now.depth:
        has_any = any(node.origin.source for node in run.now.model.nodes)
        raise GraphdbgError(
            "this node has no source line; `step` goes into it"
            if has_any
            else "this model has kept no lines of your Python; `next` runs one node"
        )
    line = standing_line(run.now, run.halt)
    is_at_line = run.halt.line or run.halt.reason == "start"
    rank = lines.rank(frame.position, line if is_at_line else None)
    if run.halt.reason == "start" and line is None:
        rank = -1
    line = line or lines.at(frame.position)
    return lines, rank, {outer.call for outer in line.outwards()} if line else set()


def _is_in(stop: LineStop, calls: set[PythonCall]) -> bool:
    """Outermost calls follow one another, as the blocks of a Sequential do."""
    return stop.line.call in calls or stop.line.call.caller is None


def _next_line(run: Run, points: Breakpoints) -> Halt:
    lines, rank, calls = _here(run)
    later = (lines.stops[at] for at in range(int(rank + 1), len(lines.stops)))
    return _forward_to(run, points, next((stop for stop in later if _is_in(stop, calls)), None))


def _forward_to(run: Run, points: Breakpoints, stop: LineStop | None) -> Halt:
    """With no stop, to the end of the running graph."""
    depth, graph = run.now.depth, run.now.frames[run.now.depth].graph
    has_left = at_most_deep(depth - 1)
    if stop is None or (depth and stop.position == len(graph.nodes)):
        return run_forward(run, points, has_left, set())
    goal = Goal(graph, stop.position, stop.line)
    targets = set(graph.nodes[stop.position : stop.position + 1])
    return run_forward(run, points, has_left, targets, goal)


def _previous_line(run: Run, points: Breakpoints) -> Halt:
    lines, rank, calls = _here(run)
    depth, frame = run.now.depth, run.now.frames[run.now.depth]
    last = int(rank + 0.5) - 1
    is_at_start = run.halt.line is None and run.timeline.instruction is None and run.now.node
    if (
        is_at_start
        and last >= 0
        and lines.stops[last] == (frame.position, lines.at(frame.position))
    ):
        last -= 1  # Nothing of this line has run yet.
    earlier = (lines.stops[at] for at in range(last, -1, -1))
    if (stop := next((stop for stop in earlier if _is_in(stop, calls)), None)) is None:

        def is_outside(machine: Machine) -> bool:
            return machine.depth < depth and is_visible(machine)

        return run_backward(run, points, is_outside)
    return run_backward(run, points, None, goal=Goal(frame.graph, stop.position, stop.line))


def finish_call(run: Run, points: Breakpoints, line: LineRun) -> Halt:
    """Stops in the caller: in the rest of its line, or else at its next one."""
    lines = run.now.frames[run.now.depth].graph.lines
    position, callers = lines.ends[line.call], {outer.call for outer in line.outwards()}
    callers.remove(line.call)
    there = (
        outer
        for outer in lines.in_sight(position)
        if outer.call in callers or (outer.call.caller is None and outer.call is not line.call)
        if outer is not outer.call.ending or outer.start is None
    )
    caller = next(there, None)
    return _forward_to(run, points, caller and LineStop(position, caller))
