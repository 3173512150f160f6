"""Moves back. The search runs on copies, so it changes no count and can be dropped at any time."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ...engine.execution.machine import Machine
from ..breakpoints.hindsight import Hindsight
from ..breakpoints.points import Breakpoints, Point
from ..breakpoints.triggers import Hit, Triggers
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


def run_backward(run: Run, points: Breakpoints, counts: Arrived | None, count: int = 1) -> Halt:
    """Goes to the `count`th earlier position that counts, or to a nearer stop, or the start."""
    timeline = run.timeline
    triggers = Triggers(points, timeline, run.target.names)
    watches = points.enabled("watch")
    hindsight = Hindsight(run.scope())
    # From between its instructions, a node's own beginning is an earlier position.
    before = run.now.clock + (timeline.instruction is not None)
    for stretch in timeline.stretches(before):
        candidates = _candidates(run, watches, hindsight, stretch, triggers, counts, count)
        stop = next((found for found in candidates if found.hit or found.changes), None)
        if stop or len(candidates) == count:
            return _arrive(run, points, stop or candidates[0])
        count -= len(candidates)
    return _reach_start(run)


def _reach_start(run: Run) -> Halt:
    run.timeline.rewind(run.now.restarted())
    return Halt("start", "reached the start")


def _candidates(
    run: Run,
    watches: list[Point],
    hindsight: Hindsight,
    stretch: Iterator[Machine],
    triggers: Triggers,
    counts: Arrived | None,
    most: int,
) -> deque[_Candidate]:
    """The last `most` candidates in the stretch, none of them before its last stop."""
    found: deque[_Candidate] = deque(maxlen=most)
    watcher = None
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
        if hits or changes:
            found.clear()
        if hits or changes or (counts and counts(machine)):
            found.append(_Candidate(machine.clock, hits[0] if hits else None, changes))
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
