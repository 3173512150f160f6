"""Moves back. The search runs on copies, so it changes no count and can be dropped at any time."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...engine.execution.machine import Machine
from ...engine.ir.origin import LineRun
from ..breakpoints.hindsight import Hindsight
from ..breakpoints.points import Breakpoints, Point
from ..breakpoints.triggers import Goal, Hit, Triggers, rank_of
from ..breakpoints.watching import Watcher
from ..history.timeline import is_visible
from ..lookup.scope import Scope
from ..results.stops import Change, Halt
from ..run import Run
from .halts import halt_for, watch_halt
from .stepping import Arrived, instruction_count


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A past position at which the move could end."""

    clock: int
    hit: Hit | None = None
    changes: tuple[Change, ...] = ()
    line: LineRun | None = None


def run_backward(
    run: Run, points: Breakpoints, counts: Arrived | None, count: int = 1, goal: Goal | None = None
) -> Halt:
    """Goes to the `count`th earlier position that counts, or to a nearer stop, or the start."""
    timeline = run.timeline
    triggers = Triggers(points, timeline, run.target.names)
    if counts is None and (here := _earlier_here(run, triggers, goal)):
        return _arrive(run, points, here)
    watches = points.enabled("watch")
    hindsight = Hindsight(run.scope())
    # From between its instructions, a node's own beginning is an earlier position.
    before = run.now.clock + (timeline.instruction is not None)
    for stretch in timeline.stretches(before):
        candidates = _candidates(run, watches, hindsight, stretch, triggers, goal or counts, count)
        stop = next((found for found in candidates if found.hit or found.changes), None)
        if stop or len(candidates) == count:
            return _arrive(run, points, stop or candidates[0])
        count -= len(candidates)
    return _reach_start(run)


def _earlier_here(run: Run, triggers: Triggers, goal: Goal | None) -> _Candidate | None:
    """Of the lines that start before the present node, one that comes before the present stop."""
    machine, halt = run.now, run.halt
    if halt.reason == "start":
        return None
    hits = [hit for hit in triggers.hits(machine) if hit.line] if triggers.by_line else []
    hits = [hit for hit in hits if rank_of(hit.line, machine) < rank_of(halt.line, machine)]
    return _last_stop(machine, hits, goal)


def _last_stop(machine: Machine, hits: list[Hit], goal: Goal | None) -> _Candidate | None:
    goal = goal if goal and goal.is_reached(machine) else None
    if goal:
        hits = [hit for hit in hits if rank_of(hit.line, machine) >= rank_of(goal.line, machine)]
    if hits:
        return _Candidate(machine.clock, next(hit for hit in hits if hit.line is hits[-1].line))
    return goal and _Candidate(machine.clock, line=goal.line)


def _reach_start(run: Run) -> Halt:
    run.timeline.rewind(run.now.restarted())
    return Halt("start", "reached the start")


def _candidates(
    run: Run,
    watches: list[Point],
    hindsight: Hindsight,
    stretch: Iterator[Machine],
    triggers: Triggers,
    counts: Arrived | Goal | None,
    most: int,
) -> deque[_Candidate]:
    """The last `most` candidates in the stretch, none of them before its last stop."""
    found: deque[_Candidate] = deque(maxlen=most)
    watcher, goal = None, counts if isinstance(counts, Goal) else None
    for machine in stretch:
        hits, changes = triggers.hits(machine), ()
        if watches and machine.node is not None and machine.clock < run.now.clock:
            # As in gdb, the stop is before the step that changes the value: look one ahead.
            if watcher is None:
                hindsight.begin_at(machine)
                scope = Scope(run.timeline, run.target.names, machine.fork())
                watcher = Watcher(watches, scope, hindsight)
            seen = watcher.after_step(machine.node, watcher.machine.step())
            changes = tuple(replace(change, old=change.new, new=change.old) for _, change in seen)
        stop = _last_stop(machine, hits, goal) if hits or goal else None
        if stop or changes:
            found.clear()
            found.append(replace(stop or _Candidate(machine.clock), changes=changes))
        elif callable(counts) and counts(machine):
            found.append(_Candidate(machine.clock))
    return found


def _arrive(run: Run, points: Breakpoints, candidate: _Candidate) -> Halt:
    timeline = run.timeline
    machine = timeline.machine_at(candidate.clock)
    if machine.leaving:
        machine = timeline.find_last(is_visible, machine.clock) or machine
    # The words come first: they can take time, and Ctrl-C must not find the move half made.
    if hit := candidate.hit:
        halt = replace(halt_for(hit, machine), changes=candidate.changes)
    else:
        halt = watch_halt(list(candidate.changes)) if candidate.changes else Halt("step")
        halt = replace(halt, line=candidate.line)
    timeline.rewind(machine)
    if hit and hit.point.temporary:
        points.remove(hit.point)
    return halt


def reverse_instructions(run: Run, count: int) -> Halt:
    timeline = run.timeline
    machine, instruction = run.now, (timeline.instruction or 0) - count
    while instruction < 0:
        machine = timeline.find_last(is_visible, machine.clock)
        if machine is None:
            return _reach_start(run)
        instruction += instruction_count(machine)
    timeline.rewind(machine, instruction or None)
    return Halt("step")
