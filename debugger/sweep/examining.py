"""Checks one input after another, in a child process that has opened the model once."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ...engine.errors import GraphdbgError, InputError
from ...engine.formats import load_model
from ...engine.inputs.arguments import Given
from ...engine.inputs.pieces import Piece
from ...engine.ir.graph import Model
from ...engine.runtimes import find_engine
from ...engine.values import Value, arrays_in
from ...sample_graphs import find_model
from ..diagnose.scan.scanner import scan
from ..lookup.names import listed
from ..results.scan import ScanReport
from ..run import Run
from ..target import Target
from .assertions import Assertions
from .drawing import drawn
from .fingerprints import differing, of_data, of_files, of_model
from .ranges import Ranges, Span
from .screening import Screen
from .work import Case, Fault, Job, Outcome

_examiner: "Examiner | None" = None


def open_job(job: Job) -> None:
    """A child serves one job."""
    global _examiner
    if job.folder.is_dir():
        os.chdir(job.folder)
    examiner = Examiner(job)
    if job.fingerprints and (
        other := differing(job.fingerprints, examiner.fingerprints(job.example))
    ):
        raise GraphdbgError(
            f"{' and '.join(other)} there is not the same as here; copy the files again"
            + ", and seed whatever builds the model" * _is_recorded(examiner.target.model)
        )
    _examiner = examiner


def examine(case: Case, may_screen: bool) -> Outcome | None:
    """None in a process that has only just started, and has no job yet."""
    return _examiner and _examiner.examine(case, may_screen)


class Examiner:
    """Whatever is wrong with the job itself is raised as this is made."""

    def __init__(self, job: Job) -> None:
        self._job, self.target = job, Target(job.model, job.options)
        self.target.dispatcher  # noqa: B018  It refuses a provider that is not there.
        if job.against is not None:
            from ..diagnose.compare.request import Request

            self.target.require_single_run("--against")
            Request(**job.judging).check(self.target.running.graph.outputs)
        elif needless := job.judging.keys() - {"rtol", "atol"}:
            raise GraphdbgError(f"--{min(needless)} needs --against")
        self._assertions = Assertions(self.target, job.asserts)
        self.shared = Given(self.target.model)
        for argument in self.target.prepared(job.shared):
            self.shared.add(argument)
        engine = find_engine(job.against)
        if engine:
            engine.require_tensors()
        self.engine = engine and engine.ready_for(self.target.dispatcher)
        is_model = job.against is not None and not engine
        self.other = load_model(find_model(str(job.against)), None) if is_model else None

    def fingerprints(self, example: Piece | None = None) -> dict[str, list[str]]:
        """The hashes of all that was read, by the names under which a change is reported."""
        against = of_model(load_model(self.other)) if self.other else []
        if self.engine:
            against = [self.engine.title, *of_files(self.engine.files())]
        prepared = Given(self.target.model)
        with suppress(InputError):
            prepared.add(example or {})
        return {
            "the processor": of_files(prepared.files[1:]),
            "the model": of_model(self.target.model),
            "the file of --against": against,
            "the file of --input": of_files(self.shared.files),
            "the file of --ops": of_files(self._job.options.ops),
            "the tokenizer": of_files(self.target.generation.files),
        }

    @cached_property
    def _screen(self) -> Screen | None:
        return Screen.of(self.target, self._assertions.wanted)

    def examine(self, case: Case, may_screen: bool) -> Outcome:
        if case.path and case.hashes and case.hashes != of_data(case.path):
            raise GraphdbgError(f"{case.path} there is not the same as here; copy the files again")
        try:
            run = self._start(case)
        except GraphdbgError as error:
            is_unreadable = case.seed is None and isinstance(error, InputError)
            message = str(error).removeprefix(f"{case.path}: ")
            return Outcome((Fault("unreadable" if is_unreadable else "error", message),))
        values = run.inputs.values
        # A fault that no value decides, and that onnxruntime overlooks, shows on the first input.
        screen = self._screen if may_screen and not case.is_first else None
        cleared = screen and screen.clear(values)
        if cleared:
            self._assertions.start(values | cleared.values)
        if cleared and not any(self._assertions.faults()):
            faults, spans, is_spoilt = [], cleared.spans, False
        else:
            faults, spans, is_spoilt = self._scan(run)
        notes = []
        if case.piece and case.is_first:  # They say how a picture or a text was prepared.
            notes += [note for note in run.inputs.notes if note not in run.model.notes]
        if case.piece and (missing := run.inputs.generated):
            notes = [note for note in notes if "generated" not in note]
            notes.append(f"some inputs lack {listed(missing)}, for which values were generated")
        size = sum(array.size for array in arrays_in(list(values.values())))
        outcome = Outcome(tuple(faults), size, spans, tuple(notes))
        is_compared = self._job.against is not None and not is_spoilt
        return self._with_comparison(outcome, run) if is_compared else outcome

    def _start(self, case: Case) -> Run:
        job, target = self._job, self.target
        seed = job.options.seed if case.seed is None else case.seed
        target.options = replace(job.options, dims={**job.options.dims, **case.dims}, seed=seed)
        inputs = [self.shared.values, case.piece or self.drawn(case)]
        if _is_recorded(target.model):
            target = Target(job.model, replace(target.options, ops=()), inputs)
        return Run(target, inputs)

    def drawn(self, case: Case) -> dict[str, Value]:
        return drawn(self.target.model, self._job, self.shared.values, case)

    def _scan(self, run: Run) -> tuple[list[Fault], dict[str, Span], bool]:
        ranges, fail_on = Ranges(run.inputs.values), self._job.fail_on
        self._assertions.start(run.inputs.values)
        observers = [ranges, self._assertions]
        report = scan(run.timeline, run.size_advice, fail_on, observers, fail_on == "harm")
        faults = _scan_faults(report)
        # After a failure, or with NaN in the outputs, the other checks would only repeat that.
        reaching = (found.reaches_output and not found.harmless for found in report.findings)
        is_spoilt = bool(report.failure) or any(reaching)
        faults += () if is_spoilt else self._assertions.faults()
        return faults, ranges.spans, is_spoilt

    def _with_comparison(self, outcome: Outcome, run: Run) -> Outcome:
        """Adds the gravest finding of `compare`, or else what that has not checked."""
        from ..diagnose.compare.command import Request, compare

        job = self._job
        flags = [word for key, value in job.judging.items() for word in (f"--{key}", str(value))]
        words = (f'"{word}"' if " " in word else word for word in ["compare", str(job.against)])
        commands = (" ".join([*words, *flags]),)
        request = Request(**job.judging, judges_outputs=True)
        try:
            compared = compare(run, self.engine or self.other, request)
        except InputError as error:  # The other model does not take this input.
            fault = Fault("diverge", str(error), commands=commands)
            return outcome._replace(faults=(*outcome.faults, fault))
        outcome = outcome._replace(
            error=compared.error, metric=compared.metric, same_class=compared.same_class
        )
        for found in compared.judgement.findings[:1]:
            is_said = not compared.error or " off by " in found.message
            off = "" if is_said else f"{compared.output} is off by {compared.error:.3g}; "
            fault = Fault("diverge", off + found.message, found.node, found.op, commands)
            return outcome._replace(faults=(*outcome.faults, fault))
        return outcome._replace(not_checked=compared.not_checked)


def _is_recorded(model: Model) -> bool:
    """Then its graph holds only for the inputs that it was opened with."""
    return bool(model.edit_caveat)


def _scan_faults(report: ScanReport) -> list[Fault]:
    """Only the gravest finding, since the others follow from it."""
    for finding in report.judgement.findings[:1]:
        groups = (group for group in report.groups if group.first.node == finding.node)
        kinds = sorted(
            groups, key=lambda group: (group.first.harmless, not group.first.reaches_output)
        )
        kind = "error" if report.failure else kinds[0].kind
        return [Fault(kind, finding.message, finding.node, finding.op, finding.commands)]
    return []
