"""The run in time. Going back, and reading a value no longer kept, are one mechanism:
restore a checkpoint and run forward."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import TypeAlias

from ...engine.errors import GraphdbgError
from ...engine.execution.edits import Edit, Edits
from ...engine.execution.failures import NodeError
from ...engine.execution.frames import Place
from ...engine.execution.machine import Evaluation, Machine
from ...engine.execution.walk import Observer, positions, walk
from ...engine.generation.loop import Looped
from ...engine.host.allocation import reuse_freed_buffers
from ...engine.ir.graph import Node
from .checkpoints import Checkpoints
from .foresight import Foresight
from .pause import Pause
from .writes import Writer, Writes, writer_of

# Seconds of work between checkpoints, and so about the longest wait for a step back.
CHECKPOINT_INTERVAL = 0.02
# Each checkpoint of a generation holds a whole cache, and the next one then needs fresh pages,
# which can take a fifth of a step. So there are fewer, until going back fills in those it needs.
_SPARSER_IN_GENERATION = 12

# Told what is being done and what share of it is behind, some tens of times a second.
Progress: TypeAlias = Callable[[str, float], None]


def share_done(machine: Machine) -> float:
    if isinstance(machine.model, Looped):
        return machine.model.share_done(machine)
    root = machine.frames[0]
    return root.position / max(len(root.graph.nodes), 1)


@dataclass(slots=True)
class Reporter(Observer):
    """Goes with every long walk: it reports progress, and heeds a pause."""

    timeline: "Timeline"
    activity: str
    share: Callable[[Machine], float] = share_done
    leaves_checkpoints: bool = False  # Only for a machine that is on this timeline.

    def after(self, machine: Machine) -> None:
        timeline, now = self.timeline, perf_counter()
        if timeline.pause.requested:
            timeline.pause.check()
        if now >= timeline.next_checkpoint and self.leaves_checkpoints:
            timeline.checkpoint(machine)
        if now >= timeline.next_report:
            timeline.next_report = now + CHECKPOINT_INTERVAL
            timeline.progress(self.activity, self.share(machine))


class Timeline:
    """`now` is the present. Every other machine that it hands out is a copy, free to run."""

    def __init__(self, machine: Machine, budget: int, progress: Progress, pause: Pause) -> None:
        reuse_freed_buffers()
        self.now = machine
        self.instruction: int | None = None  # How many of the current node's are done.
        self.checkpoints = Checkpoints(budget)
        self.progress, self.pause = progress, pause
        self._running = Reporter(self, "running", leaves_checkpoints=True)
        self.writes, self.foresight = Writes(), Foresight()
        self.next_checkpoint = self.next_report = perf_counter() + CHECKPOINT_INTERVAL

    def advance(self, *, may_checkpoint: bool = True) -> Evaluation:
        machine = self.now
        node = machine.node
        assert node is not None
        evaluation = machine.step()
        if machine.clock > self.writes.end:
            self.writes.note(writer_of(node, evaluation.outcome), machine.clock - 1)
        self.instruction = None
        if may_checkpoint:
            self._running.after(machine)
        return evaluation

    def note_taken(self, nodes: list[Node]) -> None:
        """Advances past the next nodes, which a glide has run."""
        self.writes.note_all(nodes, self.now.clock)
        self.now.skip(len(nodes))
        self._running.after(self.now)

    def checkpoint(self, machine: Machine) -> None:
        started = perf_counter()
        if machine.clock <= self.now.clock:
            self.checkpoints.add(machine)
        # With very many live values, checkpoints must not come to cost more than the run.
        ended, interval = perf_counter(), CHECKPOINT_INTERVAL
        if machine is self.now and isinstance(machine.model, Looped):
            interval *= _SPARSER_IN_GENERATION
        self.next_checkpoint = ended + max(interval, 20 * (ended - started))

    def look_ahead(self, node: Node) -> Machine:
        """A copy that stands before the node's next run."""
        machine, reporter = self.now.fork(), Reporter(self, "looking ahead")
        try:
            if not walk(machine, reporter, until=lambda at: at.node is node and not at.leaving):
                raise GraphdbgError(f"the run never reaches {node.label}")
        except NodeError as error:
            raise GraphdbgError(
                f"the run does not reach {node.label}, as {error.node.label} fails: {error.reason}"
            ) from None
        return machine

    # The past.

    def restore(self, clock: int) -> Machine:
        """The machine at the latest checkpoint that is not after `clock`."""
        self.next_checkpoint = min(self.next_checkpoint, perf_counter() + CHECKPOINT_INTERVAL)
        kept = self.checkpoints.at_or_before(clock)
        return kept.fork(self.now.edits) if kept else self.now.restarted()

    def machine_at(self, clock: int) -> Machine:
        machine = self.restore(clock)
        first = machine.clock
        reporter = Reporter(self, "recomputing", lambda at: (at.clock - first) / (clock - first))
        reporter.leaves_checkpoints = True
        walk(machine, reporter, until=lambda at: at.clock >= clock)
        self.checkpoints.add(machine)
        return machine

    def stretches(self, before: int) -> Iterator[Iterator[Machine]]:
        """Every position before a clock, as stretches that run forward, the latest first.

        A stretch yields one machine again and again, a step further each time.
        """
        end = before
        while end > 0:
            machine = self.restore(end - 1)
            start = machine.clock
            reporter = Reporter(self, "searching back", lambda _, done=1 - end / before: done, True)
            yield islice(positions(machine, reporter), end - start)
            end = start

    def find_last(self, matches: Callable[[Machine], bool], before: int) -> Machine | None:
        for stretch in self.stretches(before):
            latest = max((machine.clock for machine in stretch if matches(machine)), default=None)
            if latest is not None:
                return self.machine_at(latest)
        return None

    def last_write(self, writers: set[Writer], before: int, depth: int | None) -> Machine | None:
        """The machine just before the latest step by one of the writers, into a frame's depth."""

        def matches(machine: Machine) -> bool:
            node = machine.node
            if node is None or (node not in writers and writers.isdisjoint(node.bodies.values())):
                return False
            writer = writer_of(node, machine.evaluate().outcome)
            return writer in writers and depth in (None, machine.depth + (writer is not node))

        end = self.writes.end_before(writers, before)
        if end and matches(latest := self.machine_at(end - 1)):
            return latest
        return self.find_last(matches, end - 1)

    def rewind(self, machine: Machine, instruction: int | None = None) -> None:
        self.now, self.instruction = machine, instruction
        self.checkpoints.discard(lambda kept: kept.clock > machine.clock)

    # Edits change the future, so what is known of it goes.

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """If edits are not added or removed in full, as after Ctrl-C, all stays as it was."""
        now, instruction, writes = self.now, self.instruction, self.writes
        try:
            yield
        except BaseException:
            if (abandoned := self.now.edits) is not now.edits:
                self.checkpoints.discard(lambda kept: kept.edits is abandoned)
                self.foresight = Foresight()
            self.now, self.instruction, self.writes = now, instruction, writes
            raise

    def add_edit(self, edit: Edit) -> None:
        """One that has no place holds from the start, so the run is made again up to here."""
        if not edit.place:
            place, instruction = self.now.place, self.instruction
            self.rewind(self.now.restarted(self.now.edits.plus(edit)))
            self._forget_from(0)
            self.instruction = instruction if self.run_to(place) else None
            return
        self.now = self.now.fork()
        self.now.add_edit(edit)
        self._forget_from(self.now.clock)

    def remove_edits(self, ids: set[int]) -> None:
        """Returns to the same place, or as near as the run now gets."""
        old, instruction = self.now, self.instruction
        remaining = Edits(edit for edit in old.edits if edit.id not in ids)
        if ids.isdisjoint(old.edits_met):
            self.now = old.fork(remaining)
            self._forget_from(old.clock)
            return
        self.checkpoints.discard(lambda kept: not ids.isdisjoint(kept.edits_met))
        kept = self.checkpoints.at_or_before(old.clock)
        self.rewind(kept.fork(remaining) if kept else old.restarted(remaining))
        self._forget_from(self.now.clock)
        if self.run_to(old.place):
            self.instruction = instruction

    def _forget_from(self, clock: int) -> None:
        self.checkpoints.discard(lambda kept: kept.clock >= clock)
        self.writes, self.foresight = self.writes.before(clock), Foresight()

    def run_to(self, place: Place) -> bool:
        """Runs with no breakpoints. False if the run fails or ends without passing the place."""
        machine = self.now
        try:
            while not machine.is_at(place):
                if machine.finished:
                    return False
                self.advance()
        except NodeError:
            return False
        return True

    def unedited(self, place: Place) -> "Timeline":
        """A second timeline without the edits, at a place if it gets there."""
        machine = self.now.restarted(Edits())
        other = Timeline(machine, self.checkpoints.budget // 4, self.progress, self.pause)
        if other.run_to(place):
            other.instruction = self.instruction
        return other


def is_visible(machine: Machine) -> bool:
    """Stepping passes over constants and the ends of bodies."""
    return not machine.leaving and not (machine.node and machine.node.is_constant)
