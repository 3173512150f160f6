"""Moves back. The search runs on copies, so it changes no count and can be dropped at any time."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from ...engine.execution.machine import Machine
from ..breakpoints.triggers import Hit, Triggers
from ..breakpoints.watching import Watcher
from ..history.timeline import is_visible
from ..lookup.scope import Scope
from ..results.stops import Change, Halt
from ..state import State
from .halts import halt_for, watch_halt
from .stepping import Arrived, instruction_count


@dataclass(frozen=True, slots=True)
class _Candidate:
    """A past position at which the move could end."""

    clock: int
    hit: Hit | None = None
    changes: tuple[Change, ...] = ()


def run_backward(state: State, counts: Arrived | None, count: int = 1) -> Halt:
    """Goes to the `count`th earlier position that counts, or to a nearer stop, or the start."""
    timeline = state.timeline
    triggers = Triggers(state.points, timeline, state.names)
    # From between its instructions, a node's own beginning is an earlier position.
    before = state.now.clock + (timeline.instruction is not None)
    for stretch in timeline.stretches(before):
        candidates = _candidates(state, stretch, triggers, counts, count)
        stop = next((each for each in candidates if each.hit or each.changes), None)
        if stop or len(candidates) == count:
            return _arrive(state, stop or candidates[0])
        count -= len(candidates)
    return _reach_start(state)


def _reach_start(state: State) -> Halt:
    state.timeline.rewind(state.now.restarted())
    return Halt("start", "reached the start")


def _candidates(
    state: State, stretch: Iterator[Machine], triggers: Triggers, counts: Arrived | None, most: int
) -> deque[_Candidate]:
    """The last `most` candidates in the stretch, none of them before its last stop."""
    found: deque[_Candidate] = deque(maxlen=most)
    watches, watcher = state.points.enabled("watch"), None
    for machine in stretch:
        hits, changes = triggers.hits(machine), ()
        if watches and machine.node is not None and machine.clock < state.now.clock:
            # As in gdb, the stop is before the step that changes the value: look one ahead.
            watcher = watcher or Watcher(
                watches, Scope(state.timeline, state.names, machine.fork())
            )
            seen = watcher.after_step(machine.node, watcher.machine.step())
            changes = tuple(Change(each.id, each.new, each.old) for _, each in seen)
        if hits or changes:
            found.clear()
        if hits or changes or (counts and counts(machine)):
            found.append(_Candidate(machine.clock, hits[0] if hits else None, changes))
    return found


def _arrive(state: State, candidate: _Candidate) -> Halt:
    timeline = state.timeline
    machine = timeline.machine_at(candidate.clock)
    if machine.leaving:
        machine = timeline.find_last(is_visible, machine.clock) or machine
    timeline.rewind(machine)
    if candidate.hit is None:
        return watch_halt(list(candidate.changes)) if candidate.changes else Halt("step")
    if candidate.hit.point.temporary:
        state.points.remove(candidate.hit.point)
    halt = halt_for(candidate.hit, machine)
    return Halt(halt.reason, halt.message, candidate.changes)


def reverse_instructions(state: State, count: int) -> Halt:
    timeline = state.timeline
    machine, instruction = state.now, (timeline.instruction or 0) - count
    while instruction < 0:
        machine = timeline.find_last(is_visible, machine.clock)
        if machine is None:
            return _reach_start(state)
        instruction += instruction_count(machine)
    timeline.rewind(machine, instruction or None)
    return Halt("step")
