"""One run of a target: its inputs, its timeline with the edits, and why it last stopped."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..engine.execution.machine import Machine
from ..engine.inputs import Source
from ..engine.ir.graph import Model
from ..engine.storage.mapped_files import while_unchanged
from ..engine.storage.outputs import Output, OutputKind
from .history.accounting import Accounts
from .history.pause import Pause
from .history.timeline import Progress, Timeline
from .lookup.levels import level_at
from .lookup.scope import Scope
from .results.judgement import Finding, Judged
from .results.stops import Halt
from .target import FilePath, Target

if TYPE_CHECKING:
    from ..engine.inputs.samples import Samples

Result = TypeVar("Result", bound=Judged)


class Run:
    """Commands are functions over this. A target may have any number, each with its own inputs."""

    def __init__(
        self,
        target: Target,
        inputs: Sequence[Source] = (),
        progress: Progress | None = None,
    ) -> None:
        self.target, self.model, options = target, target.model, target.options
        self.sources = target.prepared(inputs)
        self.first_step = target.generation.bind(
            self.sources, options.dims, options.seed, options.fit_sizes
        )
        self.inputs = self.first_step.inputs
        self.opening = target.arguments(inputs)  # Empty if no command line can open this run.
        files = (*self.model.files, *self.inputs.files, *target.generation.files)
        self.files = tuple(path.absolute() for path in files)
        values = self.inputs.values | self.first_step.streams
        machine = Machine(target.dispatcher, values, options.seed)
        progress = progress or (lambda activity, share: None)
        self.timeline = Timeline(machine, target.history_budget, progress, Pause())
        self.accounts = Accounts()
        self.halt = Halt("start")  # Why the last move ended.
        self.interrupt_at: int | None = None  # The clock at which the next move is to pause.
        self.last_edit_id = 0

    @property
    def now(self) -> Machine:
        return self.timeline.now

    @property
    def has_only_guesses(self) -> bool:
        """Whether the user has said nothing about the inputs: no value, no size and no edit."""
        is_generated = len(self.inputs.generated) == len(self.inputs.values)
        return is_generated and not (self.target.options.dims or self.now.edits)

    def samples(
        self, sources: Sequence[Source] | None = None, model: Model | None = None
    ) -> "Samples":
        """The data set in what the user gave, of which this run has only one sample.

        By default it is what the run was opened with, for its own model.
        """
        from ..engine.inputs.samples import Samples

        given = self.sources if sources is None else self.target.prepared(sources)
        return Samples(model or self.model, given)

    def aside(self, machine: Machine) -> "Run":
        """A run that stands where the machine does, and whose moves leave this one as it is."""
        run, ours = copy(self), self.timeline
        run.timeline = Timeline(machine, ours.checkpoints.budget, ours.progress, ours.pause)
        return run

    def scope(self, level: int = 0) -> Scope:
        """The view from a row of the backtrace, by default the innermost."""
        depth, line = level_at(self.now, self.halt, level)
        return Scope(self.timeline, self.target.names, depth=depth, line=line)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Around a command that computes. It can be paused, and fails if mapped weights change."""
        with while_unchanged([*self.target.mapped_files]), self.timeline.pause.working():
            yield

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Around a change of the edits, which Ctrl-C must not leave half done."""
        halt, last_edit_id = self.halt, self.last_edit_id
        try:
            with self.timeline.all_or_nothing():
                yield
        except BaseException:
            self.halt, self.last_edit_id = halt, last_edit_id
            raise

    def size_advice(self, failed: Machine) -> str | None:
        """The guessed sizes that reach the failed node, unless an edit may be the cause."""
        if failed.edits or failed.node is None:
            return None
        can_run = failed.dispatcher.definition(failed.node).runs_on != "nothing"
        path = [frame.node for frame in failed.frames[: failed.depth + 1] if frame.node]
        return self.inputs.guess.advice(path) if can_run else None

    def with_next_commands(self, result: Result, opening: list[str] | None = None) -> Result:
        """The result, in which each finding has the command line that opens its evidence.

        `opening` has the arguments of the run that it was found in, if that is not this one.
        """
        opening = self.opening if opening is None else opening

        def completed(finding: Finding) -> Finding:
            if finding.next or not opening:
                return finding
            first = [word for command in finding.commands for word in ("-ex", command)]
            return replace(finding, next=shlex.join(["graphdbg", *opening, *first]))

        old = result.judgement
        findings, notes = (tuple(map(completed, some)) for some in (old.findings, old.notes))
        return replace(result, judgement=replace(old, findings=findings, notes=notes))

    def output(
        self,
        file: FilePath,
        kind: OutputKind,
        in_use: Iterable[Path] = (),
        expected: Iterable[str] = (),
    ) -> Output:
        """Where a command writes. It never takes the place of the model or its inputs."""
        return Output(Path(file).expanduser(), kind, [*self.files, *in_use], expected)
