"""Moves forward. Every way of stepping is one loop with a different test for arrival."""

from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import replace
from itertools import groupby
from typing import TypeAlias

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Evaluation, Machine
from ...engine.ir.graph import Node
from ...engine.tracing.tape import silence_errors, unsilence_errors
from ..breakpoints.points import Breakpoints, Point
from ..breakpoints.triggers import Goal, Hit, Triggers, rank_of
from ..breakpoints.watching import Watcher, line_watched
from ..history.timeline import is_visible
from ..lookup.levels import standing_line
from ..results.stops import Change, Halt
from ..run import Run
from .departures import departure, may_depart
from .fusing import Fusing, entered_group
from .gliding import can_glide, glide
from .halts import failure_halt, halt_for, watch_halt

Arrived: TypeAlias = Callable[[Machine], bool]


def after(count: int, counts: Arrived) -> Arrived:
    """Arrives at the `count`th position that counts."""
    remaining = count

    def arrived(machine: Machine) -> bool:
        nonlocal remaining
        remaining -= counts(machine)
        return remaining <= 0

    return arrived


def at_most_deep(depth: int) -> Arrived:
    return lambda machine: machine.depth <= depth and is_visible(machine)


def stepping_over(run: Run) -> Arrived:
    """Where `next` stops: in no deeper body, and in no fused group that it is not in already."""
    is_level, own = at_most_deep(run.now.depth), entered_group(run, run.now.node)
    return lambda machine: is_level(machine) and entered_group(run, machine.node) in (None, own)


def after_stepping_over(run: Run, count: int) -> Arrived:
    """Arrives where `count` of `next` end. One that leaves a body sets the level for the rest."""
    is_level = stepping_over(run)

    def counts(machine: Machine) -> bool:
        nonlocal is_level
        if not is_level(machine):
            return False
        is_level = stepping_over(run)
        return True

    return after(count, counts)


def run_forward(
    run: Run,
    points: Breakpoints,
    arrived: Arrived | None,
    targets: Set[Node] | None = None,
    goal: Goal | None = None,
) -> Halt:
    """Takes at least one step, unless the present position has a stop that is not yet reported,
    or has the `goal`.

    Fused groups run at once only given `targets`: all the nodes in them where it may arrive.
    """
    with run.timeline.pause.deferred():
        warnings: list[str] = []
        errors_before = silence_errors()  # Once, which spares each step doing it.
        try:
            halt = _Move(run, points, targets, goal).until(arrived, warnings)
        except NodeError as error:
            halt = failure_halt(run.now, error)
        except KeyboardInterrupt:
            halt = Halt("interrupt")
        finally:
            unsilence_errors(errors_before)
        return replace(halt, warnings=tuple(warnings)) if warnings else halt


class _Move:
    def __init__(
        self, run: Run, points: Breakpoints, targets: Set[Node] | None, goal: Goal | None
    ) -> None:
        self._goal = goal
        self._run, self._points, self._pause = run, points, run.timeline.pause
        self._triggers = Triggers(points, run.timeline, run.target.names)
        self._fusing = Fusing(run, points, targets)
        watches = points.enabled("watch")
        self._watcher = Watcher(watches, run.scope()) if watches else None

    def until(self, arrived: Arrived | None, warnings: list[str]) -> Halt:
        machine, triggers = self._run.now, self._triggers
        goal = self._goal
        if halt := self._stop_here(self._unreported(arrived is None or goal is not None)):
            return halt
        changes: list[Change] = []
        stop_at, pause, fusing = self._run.interrupt_at, self._pause, self._fusing
        record, advance = self._run.accounts.record, self._run.timeline.advance
        is_edited_recording = may_depart(machine)
        may_stop_anywhere = arrived or goal or self._watcher or triggers.by_line
        glides = not may_stop_anywhere and can_glide(self._run)
        stops = {*triggers.by_node, *(node.index for node in fusing.groups)} if glides else set()
        while (node := machine.node) is not None:
            if machine.clock == stop_at or (pause.requested and self._may_pause(changes)):
                return Halt("interrupt")
            pause.abortable = not (changes or machine.leaving) or self._may_pause(changes)
            try:
                fused = fusing.take() if node in fusing.groups else None
                evaluation = fused[-1] if fused else machine.evaluate()
            finally:
                pause.abortable = False
            if fused:
                node = self._reach_last_node(fused)
            if is_edited_recording and not warnings:
                warnings += filter(None, [departure(machine, node, evaluation)])
            is_as_before = record(machine, evaluation)
            advance()
            if glides and is_as_before and not pause.requested:
                glide(self._run, stops, catches=bool(triggers.catches))
            if self._watcher:
                changes += self._watch_hits(self._watcher.after_step(node, evaluation))
            is_marked = triggers.by_line or (
                machine.node and machine.node.index in triggers.by_node
            )
            is_at_goal = goal is not None and goal.is_reached(machine)
            if triggers.catches or is_marked or is_at_goal:
                pause.abortable = not (changes or machine.leaving) or self._may_pause(changes)
                is_fused = machine.node in fusing.groups and fusing.ahead()
                hits = [] if is_fused else triggers.hits(machine)
                pause.abortable = False
                if (hits or is_at_goal) and (halt := self._stop_here(hits)):
                    is_watch = changes and halt.reason == "step"
                    halt = replace(watch_halt(changes), line=halt.line) if is_watch else halt
                    return replace(halt, changes=tuple(changes))
            if changes and is_visible(machine):
                line = line_watched(self._points.get(changes[0].id), machine)
                return replace(watch_halt(changes), line=line)
            if arrived and not machine.finished and arrived(machine):
                return Halt("step")
        return Halt("finished")

    def _may_pause(self, changes: list[Change]) -> bool:
        """Ctrl-C waits for a watch to be reported, and for a node, unless the body has none."""
        machine = self._run.now
        return not changes and not (machine.leaving and machine.frames[-1].graph.nodes)

    def _unreported(self, is_continuing: bool) -> list[Hit]:
        """A run from the start has yet to meet its first node; a new catch, the present one."""
        run = self._run
        if is_continuing and run.halt.reason == "start":
            # `next-line` leaves the first line, where `continue` has yet to meet it.
            met = standing_line(run.now, run.halt) if self._goal else None
            return [
                hit for hit in self._triggers.hits(run.now) if met is None or hit.line is not met
            ]
        if is_continuing and run.halt.line:  # More may start here, and then comes the node.
            rank = rank_of(run.halt.line, run.now)
            hits = self._triggers.hits(run.now)
            later = (hit for hit in hits if not hit.line or rank_of(hit.line, run.now) > rank)
            return [hit for hit in later if hit.point.passed_at != run.now.clock]
        if run.now.finished:
            return []
        is_new = run.halt.reason not in ("nan", "inf") and run.timeline.instruction is None
        hits = self._triggers.catch_hits(run.now) if is_new and self._triggers.catches else []
        return [hit for hit in hits if hit.point.passed_at != run.now.clock]

    def _watch_hits(self, changed: Iterable[tuple[Point, Change]]) -> Iterator[Change]:
        for watch, change in changed:
            self._run.accounts.watch_hits += 1
            if watch.count_hit():
                yield change

    def _reach_last_node(self, fused: list[Evaluation]) -> Node:
        run, machine = self._run, self._run.now
        for evaluation in fused[:-1]:
            machine.assume(evaluation)
            run.accounts.record(machine, evaluation)
            run.timeline.advance(may_checkpoint=False)  # The values here are stand-ins.
        machine.assume(fused[-1])
        assert machine.node is not None
        return machine.node

    def _stop_here(self, hits: list[Hit]) -> Halt | None:
        """For the first of the lines and the node here that has a reason."""
        machine, goal = self._run.now, self._goal
        goal = goal if goal and goal.is_reached(machine) else None
        for line, together in groupby(hits, lambda hit: hit.line):
            if goal and (line is None or rank_of(line, machine) > rank_of(goal.line, machine)):
                break
            if halt := self._stop_for(list(together)):
                return halt
        return goal and Halt("step", line=goal.line)

    def _stop_for(self, hits: list[Hit]) -> Halt | None:
        run = self._run
        run.accounts.breakpoint_hits += len(hits)
        stopping = [hit for hit in hits if hit.point.count_hit() or hit.broken]
        for hit in hits:
            if hit not in stopping:
                hit.point.passed_at = run.now.clock
            elif hit.point.temporary and not hit.broken:
                self._points.remove(hit.point)
        ids = tuple(hit.point.id for hit in stopping)
        return replace(halt_for(stopping[0], run.now), points=ids) if stopping else None


def instruction_count(machine: Machine) -> int:
    """How many times `stepi` stops in the current node. Its failure counts as an instruction."""
    if machine.node is None or machine.leaving:
        return 1
    trace = machine.trace()
    done = sum(1 for instruction in trace.instructions if instruction.results)
    return done + 1 if trace.error else max(len(trace.instructions), 1)


def step_instructions(run: Run, points: Breakpoints, count: int) -> Halt:
    timeline = run.timeline
    remaining = count + (timeline.instruction or 0)  # Counted from the current node's beginning.

    def ends_here(machine: Machine) -> bool:
        nonlocal remaining
        if (total := instruction_count(machine)) > remaining:
            timeline.instruction = remaining or None
            return True
        remaining -= total
        return False

    def arrived(machine: Machine) -> bool:
        return is_visible(machine) and (not remaining or ends_here(machine))

    if run.now.finished:
        return Halt("finished")
    if ends_here(run.now):
        return Halt("step")
    halt = run_forward(run, points, arrived)
    if halt.reason == "error":
        timeline.instruction = instruction_count(run.now) - 1 or None
    return halt
