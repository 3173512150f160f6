"""Writes a choice to a scratch folder, and checks that file as a user would."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ...engine.errors import GraphdbgError
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.walk import walk_to_end
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring.blending import Blend
from ...engine.formats.onnx.restoring.saving import data_file_of, save_blend
from ...engine.ir.graph import Model, Node
from ...engine.runtimes.onnxruntime import OnnxRuntime
from ..diagnose.validate import validate_model
from ..history.timeline import Reporter
from ..results.judgement import Finding
from .hazards import Group
from .samples import BoundSample
from .search import SiteSearch
from .survey import Survey
from .trials import FAILED, Choice, Score, start

REFUSED = "onnxruntime refuses it as converted"


@dataclass
class Checks:
    """As many as were done before any Ctrl-C."""

    after: Score | None = None
    on_runtime: float | None = None
    runtime_floor: float | str | None = None  # With all restored, if even that is off.
    held_back: float | None = None
    missed: Sequence[BoundSample] = ()  # Of those held back.
    refusal: str = ""  # Why onnxruntime did not run it.
    problems: tuple[Finding, ...] = ()  # Those of `validate`.
    are_done: bool = False

    @property
    def error(self) -> float:
        """On the samples of the search, on either engine."""
        return max((self.after or FAILED).error, self.on_runtime or 0.0)


class Draft:
    """The file at `path` holds the choice that was last written."""

    def __init__(self, survey: Survey, path: Path, uses_runtime: bool) -> None:
        self._survey, self._path, self._uses_runtime = survey, path, uses_runtime
        self._options, self._timeline = survey.run.target.options, survey.run.timeline
        self._choice: Choice | None = None
        self._dispatcher: Dispatcher | None = None  # Of the file, once it has been opened.
        self._scores: dict[BoundSample, Score] = {}  # Of the file, with true narrow arithmetic.
        self.checks = Checks()
        self._engine = OnnxRuntime()
        if uses_runtime:
            self._engine.child.start()  # It gets ready during the search.

    def write(self, choice: Choice) -> None:
        if choice != self._choice:
            self._timeline.progress("writing", 0.95)
            self._choice, self._dispatcher, self._scores = None, None, {}
            for file in self._path, data_file_of(self._path):  # They may still be open.
                file.unlink(missing_ok=True)
            save_blend(Blend(self._survey.sites, choice), self._path)
            self._choice = choice

    def _opened(self) -> Dispatcher:
        if self._dispatcher is None:
            model, options = load_model(self._path), self._options
            self._dispatcher = Dispatcher(model, options.backend, options.provider)
        return self._dispatcher

    def _score(self, sample: BoundSample) -> Score:
        if sample not in self._scores:
            machine = start(self._opened(), sample.inputs.values, self._options.seed)
            failed = walk_to_end(machine, Reporter(self._timeline, "checking the written model"))
            score = FAILED if failed else self._survey.goal.score(machine.outputs(), sample)
            self._scores[sample] = score
        return self._scores[sample]

    def refused(self) -> list[Group]:
        """The sites that `validate` blames, as when a kernel lacks their type."""
        sites = self._survey.sites
        converted = sites.converted.model
        if not self._uses_runtime or converted.format.is_plainly_sound(converted):
            return []
        self.write(frozenset())
        model = self._opened().model
        indices = (flaw.index for flaw in self._problems(model))
        blamed = {model.nodes[index].outputs for index in indices if index is not None}
        found = [site for site in sites.all if site.converted and site.converted.outputs in blamed]
        return [Group(frozenset(found), REFUSED)] if found else []

    def satisfy_runtime(self, search: SiteSearch) -> None:
        """onnxruntime rounds at other places than the file says, and may need more restored."""
        survey, first = self._survey, search.choice

        @cache
        def error_of(choice: Choice) -> float | str:
            self.write(choice)
            return self._runtime_error(survey.tuning, is_likely_final=choice == first)

        def is_good(choice: Choice) -> bool:
            error = error_of(choice)
            return not isinstance(error, str) and error <= survey.goal.error

        if not self._uses_runtime:
            self.checks.refusal = "--no-runtime was given"
            return
        if not is_good(search.choice) and search.has_reached:
            if is_good(everything := frozenset(survey.sites.all)):
                search.satisfy(is_good)
            else:
                self.checks.runtime_floor = error_of(everything)
        if isinstance(error := error_of(search.choice), str):
            self.checks.refusal = error
        else:
            self.checks.on_runtime = error

    def _runtime_error(self, samples: Sequence[BoundSample], is_likely_final: bool) -> float | str:
        """As a whole, with the optimisers on; or the reason why onnxruntime does not run it."""

        def meanwhile(sample: BoundSample) -> None:
            self._timeline.pause.check()
            if is_likely_final:
                self._score(sample)  # `check` will want it.

        errors = []
        for sample in samples:
            self._timeline.progress("checking on onnxruntime", 0.96)
            self._timeline.pause.check()
            try:
                engine = self._engine.ready_for(self._survey.run.target.dispatcher)
                waiting = partial(meanwhile, sample)
                done = engine.run(self._path, sample.inputs.values, waiting=waiting)
            except GraphdbgError as error:
                return str(error)
            if done.failure:
                return f"onnxruntime {done.failure}: {done.reason}"
            errors.append(self._survey.goal.score(done.outputs, sample).error)
        if max(errors) > self._survey.goal.error and (drawing := self._random_node()):
            return f"{drawing.label} draws random numbers, and onnxruntime draws others"
        return max(errors)

    def _random_node(self) -> Node | None:
        nodes = (node for node in self._survey.run.model.nodes if node.traits.random)
        return next((node for node in nodes if node.traits.random_if_given is None), None)

    def check(self, choice: Choice) -> None:
        """Runs the file with true narrow arithmetic, tries the samples held back, and validates."""
        self.write(choice)
        survey, checks = self._survey, self.checks
        checks.after = Score.worst(list(map(self._score, survey.tuning)))
        errors = {sample: self._held_back_error(sample) for sample in survey.held_back}
        checks.held_back = max(errors.values(), default=None)
        checks.missed = [sample for sample, error in errors.items() if error > survey.goal.error]
        if self._uses_runtime:
            checks.problems = self._problems(self._opened().model)
        checks.are_done = True

    def _held_back_error(self, sample: BoundSample) -> float:
        runs_there = self.checks.on_runtime is not None
        there = self._runtime_error([sample], is_likely_final=True) if runs_there else 0.0
        return max(self._score(sample).error, FAILED.error if isinstance(there, str) else there)

    def _problems(self, model: Model) -> tuple[Finding, ...]:
        inputs = self._survey.tuning[0].inputs.values
        return validate_model(model, self._options.provider, inputs).judgement.findings
