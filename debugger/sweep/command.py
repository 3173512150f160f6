"""A whole sweep: opens the data and the workers, resumes, runs the rest, and reports."""

import hashlib
import os
import pickle
import shlex
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.host.limits import usable_cores, usable_memory
from ...engine.inputs import bind_inputs
from ...engine.inputs.dimensions import Sizes, input_types
from ...engine.storage.outputs import Output
from ...engine.storage.tensor_files import SAVED_TENSORS, save_tensors
from ..results.judgement import Finding, FindingKind, Judgement
from ..results.sweep import Boundary, FailureGroup, Swept
from . import data
from .examining import Examiner
from .journal import JOURNAL, Entry, Journal
from .narrowing import narrow
from .ranges import describe_ranges
from .tally import Group, Tally
from .work import Case, Job, Outcome
from .workers import LocalWorkers, Workers

_MOST_NARROWED = 20
_WORKER_BYTES = 512 << 20
_FINDING_KINDS: dict[str, FindingKind] = {
    "nan": "nonfinite",
    "inf": "nonfinite",
    "diverge": "diverge",
    "unreadable": "input",
}

# Is told how many inputs are done, how many there are, and how many have failed.
SweepProgress = Callable[[int, int | None, int], None]


@dataclass(frozen=True, slots=True)
class Source:
    """Where the inputs come from. One of the first three is given."""

    patterns: tuple[str, ...] = ()
    loader: str | None = None
    random: int | None = None
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)


class Sweep:
    def __init__(self, job: Job, source: Source, out: Path | None, progress: SweepProgress) -> None:
        if sum(map(bool, (source.patterns, source.loader, source.random))) != 1:
            raise GraphdbgError(
                "give the inputs in one way: a folder or glob, --loader, or --random"
            )
        if source.ranges and not source.random:
            raise GraphdbgError("a range of sizes needs --random N")
        self._job, self._source, self._out, self._progress = job, source, out, progress
        self._opened = Examiner(job)  # So that bad usage is refused before any worker starts.
        self._model = model = self._opened.target.model
        Sizes(input_types(model), {**job.options.dims, **dict.fromkeys(source.ranges, 1)})
        if source.random:
            self._data = data.at_random(source.random, source.ranges, job.options.seed)
        else:
            given = source.patterns or [str(source.loader)]
            self._data = data.from_files(given, self._opened.target)
        first = replace(next(self._data.cases), is_first=True)
        self._cases = chain([first], self._data.cases)
        self._example = (
            None if first.piece and isinstance(first.piece.content, dict) else first.piece
        )
        self._tally, self._notes = Tally(), []
        self._written: list[Path] = [out / JOURNAL] if out else []
        self._boundaries: dict[int, tuple[Boundary, ...]] = {}

    def run(self, jobs: int | None, scheduler: str | None) -> Swept:
        """After Ctrl-C, the result has the inputs that were done by then."""
        tally, started, resumed, is_interrupted = self._tally, monotonic(), 0, False
        with ExitStack() as stack:
            workers = stack.enter_context(closing(self._workers(jobs, scheduler)))
            try:
                cases, journal = self._cases, None
                if self._out:
                    journal = Journal(
                        self._out, self._job.model, self._settings(), self._fingerprints
                    )
                    cases = self._resume(stack.enter_context(closing(journal)), cases)
                    self._notes += journal.notes
                resumed = tally.inputs
                for case, outcome in workers.outcomes(cases, self._report):
                    news, resumed = tally.add(case, outcome), resumed + bool(case.known)
                    if journal:
                        journal.add(case, news)
                    self._report()
                self._narrow(workers)
            except KeyboardInterrupt:
                is_interrupted = True
        by_size = sorted(tally.groups.values(), key=lambda group: -group.count)
        groups = tuple(map(self._described, by_size))
        return Swept(
            inputs=tally.inputs,
            failed=tally.failed,
            failures=tuple(tally.failures),
            groups=groups,
            ranges=describe_ranges(self._opened.target.running, tally.spans),
            samples=tally.samples(),
            resumed=resumed,
            interrupted=is_interrupted,
            notes=(*tally.notes, *self._notes),
            seconds=monotonic() - started,
            files=tuple(map(str, self._written)),
            judgement=self._judgement(groups, is_interrupted),
        )

    def _judgement(self, groups: Sequence[FailureGroup], is_interrupted: bool) -> Judgement:
        job, tally = self._job, self._tally
        checks = ["each node's result for NaN and Inf", *job.asserts]
        checks += [f"the outputs against {job.against}"] if job.against else []
        checked = tuple(f"{check}, on {tally.inputs:,} of the inputs" for check in checks)
        gaps = ["the other inputs, since the sweep was interrupted"] * is_interrupted
        gaps += [*self._data.not_checked, *tally.not_checked.values()]
        return Judgement(tuple(map(_finding, groups)), checked=checked, not_checked=tuple(gaps))

    def _workers(self, jobs: int | None, scheduler: str | None) -> Workers:
        # A product's bits depend on the number of threads, so that is the same everywhere.
        threads = self._job.options.threads or 1
        job = replace(self._job, options=replace(self._job.options, threads=threads))
        if scheduler is not None:
            from .cluster import ClusterWorkers

            job = replace(job, fingerprints=self._fingerprints, example=self._example)
            return ClusterWorkers(job, scheduler)
        # Each holds the weights twice, for the scan and the screen, beside Python and its results.
        weights = sum(map(os.path.getsize, self._model.files))
        room = usable_memory() // (_WORKER_BYTES + 2 * weights)
        return LocalWorkers(job, jobs or max(1, min(usable_cores() // threads, room)))

    @cached_property
    def _fingerprints(self) -> dict[str, list[str]]:
        return self._opened.fingerprints(self._example)

    def _report(self) -> None:
        self._progress(self._tally.inputs, self._data.total, self._tally.failed)

    def _settings(self) -> dict[str, Any]:
        """The options that the results depend on, by their flags."""
        job = self._job
        own = {"assert": job.asserts, "input": job.shared, "fail-on": job.fail_on}
        own |= {"against": job.against, **job.judging}
        own["dim"] = {**job.options.dims, **self._source.ranges}
        flags = {word for word in job.options.arguments() if word.startswith("--")}
        usual = {key: value for key, value in job.options.chosen().items() if f"--{key}" in flags}
        return {f"--{key}": value for key, value in (usual | own).items()}

    def _resume(self, journal: Journal, cases: Iterator[Case]) -> Iterator[Case]:
        """Takes in the stored outcomes as far as they all hold, and gives the cases left."""
        entries = journal.earlier()
        # If fewer are asked for this time, the others' results stay.
        for entry, case in zip(entries, cases):
            if entry[:2] != (case.name, case.stamp) or not entry.outcome.is_settled:
                later = [entry, *entries]
                journal.drop_from(entry.offset)
                return self._with_known(later, chain([case], cases))
            self._tally.add(case, entry.outcome)
        return cases

    def _with_known(self, entries: Sequence[Entry], cases: Iterator[Case]) -> Iterator[Case]:
        """A line has only the ranges that were news, so none holds after a change of the data."""
        for entry, case in zip(entries, cases):
            if entry[:2] != (case.name, case.stamp):
                self._notes.append(f"the data has changed at {case.name}, so it resumed there")
                yield case
                break
            yield replace(case, known=entry.outcome) if entry.outcome.is_settled else case
        yield from cases

    def _narrow(self, workers: Workers) -> None:
        def examine(case: Case) -> Outcome:
            return next(workers.outcomes([case], self._report))[1]

        ranges, tally = self._source.ranges, self._tally
        for group in [*tally.groups.values()][:_MOST_NARROWED]:
            self._boundaries[id(group)] = narrow(group, ranges, tally.passing, examine)

    def _described(self, group: Group) -> FailureGroup:
        fault = group.fault
        return FailureGroup(
            kind=fault.kind,
            node=fault.node,
            op=fault.op,
            count=group.count,
            smallest=group.case.name,
            message=fault.message,
            command=self._command(group),
            boundaries=self._boundaries.get(id(group), ()),
        )

    def _command(self, group: Group) -> str | None:
        """The command line that opens the group's smallest case at its fault."""
        job, options, case = self._job, self._job.options, group.case
        try:
            # A loader may not give the same again.
            loaded = case.piece and isinstance(case.piece.content, dict) and case.piece.content
            tensors = loaded or self._opened.drawn(case)
            file = self._saved(tensors, group.position) if tensors else case.piece
        except GraphdbgError:
            return None
        if case.problem:
            return None
        seed = options.seed if case.seed is None else case.seed
        usual = replace(options, dims={**options.dims, **case.dims}, seed=seed).arguments()
        inputs = [word for given in (*job.shared, file) if given for word in ("-i", str(given))]
        first = [word for command in group.fault.commands for word in ("-ex", command)]
        return shlex.join(["graphdbg", job.model, *inputs, *usual, *first])

    def _saved(self, tensors: Mapping[str, Any], position: int) -> Path:
        """An input that was loaded or drawn has no file until it needs one.

        Its name depends on its content, so that it never replaces another.
        """
        values = bind_inputs(self._model, [tensors], self._job.options.dims).values
        digest = hashlib.sha256(pickle.dumps(tensors)).hexdigest()[:8]
        file = self._inputs_folder / f"input-{position:06}-{digest}.npz"
        save_tensors(Output(file, SAVED_TENSORS), {name: values[name] for name in tensors})
        self._written += [file] * (file not in self._written)
        return file

    @cached_property
    def _inputs_folder(self) -> Path:
        folder = self._out / "inputs" if self._out else Path(tempfile.mkdtemp(prefix="graphdbg-"))
        folder.mkdir(exist_ok=True)
        return folder


def _finding(group: FailureGroup) -> Finding:
    place = f" at {group.node}" if group.node else ""
    headline = f"{group.count:,} of the inputs failed{place}"
    kind, message = _FINDING_KINDS.get(group.kind, "error"), f"{group.smallest}: {group.message}"
    return Finding(kind, headline, message, group.node, op=group.op, next=group.command)
