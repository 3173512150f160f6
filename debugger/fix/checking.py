"""Writes candidates to a scratch folder, and measures and checks each file as a user would."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.walk import walk_to_end
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring import timing
from ...engine.formats.onnx.restoring.blending import Blend
from ...engine.formats.onnx.restoring.layers import Plan
from ...engine.formats.onnx.restoring.requantising import SWITCHES, Requantised, Switched
from ...engine.formats.onnx.restoring.saving import data_file_of, save_blend, save_requantised
from ...engine.formats.onnx.runners import runtime
from ...engine.host.child import ChildEnded
from ...engine.ir.graph import Model, Node
from ...engine.values import Array, Value, arrays_in
from ..diagnose.validate import validate_model
from ..history.timeline import Reporter
from ..results.judgement import Finding
from .candidates import Candidate, Design
from .hazards import Group
from .samples import BoundSample
from .survey import Survey
from .trials import FAILED, start

REFUSED = "onnxruntime refuses it as converted"
_MOST_TIMED = 4  # Samples.
_MOST_OUTPUT_BYTES = 512 << 20  # From one call of onnxruntime.


class Draft:
    """The file at `path` holds the design that was last written."""

    def __init__(self, survey: Survey, path: Path, uses_runtime: bool) -> None:
        self._survey, self._path, self.uses_runtime = survey, path, uses_runtime
        self._options, self._timeline = survey.run.target.options, survey.run.timeline
        self._design: Design | None = None
        self._dispatcher: Dispatcher | None = None  # Of the file, once it has been opened.
        self._original: Path | None = None  # While files are timed.
        self._provider = runtime.CPU
        self.candidates: dict[Design, Candidate] = {}
        self.untimed = "" if uses_runtime else "--no-runtime was given"  # Why no time is taken.
        if uses_runtime:
            runtime.child.start()  # It gets ready during the search.
            if self._options.provider:
                self._provider = runtime.resolve_provider(self._options.provider)
            if self._provider == runtime.CPU and survey.has_narrow_floats:
                self.untimed = "a CPU has few kernels for 16-bit floats, so its time says nothing"

    @contextmanager
    def beside_original(self) -> Iterator[None]:
        """Within this, onnxruntime holds the original, to run it in turns with each file."""
        if self.untimed:
            yield
            return
        with TemporaryDirectory() as folder:
            self._original = runtime.binary_file(self._survey.original_as_given)
            if self._original is None:
                self._original, side = Path(folder, "original.onnx"), self._survey.sites.original
                save_requantised(Requantised(side, (), {}), side.model, self._original)
            try:
                yield
            finally:
                with suppress(GraphdbgError):
                    runtime.call_in_child(timing.forget_original)

    def candidate(self, design: Design) -> Candidate:
        return self.candidates.setdefault(design, Candidate(design))

    def write(self, candidate: Candidate) -> None:
        survey, design = self._survey, candidate.design
        if design == self._design:
            return
        self._timeline.progress("writing", 0.95)
        self._clear()
        if isinstance(design, frozenset):
            files = save_blend(made := Blend(survey.sites, design), self._path)
        else:
            made = Requantised(survey.sites.original, design, survey.spreads)
            files = save_requantised(made, survey.sites.converted.model, self._path)
        candidate.weight_bytes = made.weight_bytes
        candidate.size = sum(file.stat().st_size for file in files) / survey.original_bytes
        self._design = design

    def _clear(self) -> None:
        self._design = self._dispatcher = None
        for file in self._path, data_file_of(self._path):  # They may still be open.
            file.unlink(missing_ok=True)

    def _opened(self) -> Dispatcher:
        if self._dispatcher is None:
            model, options = load_model(self._path), self._options
            self._dispatcher = Dispatcher(model, options.backend, options.provider)
        return self._dispatcher

    def _run_here(self, candidate: Candidate, most: int | None = None) -> None:
        """On samples that it has not yet run. The file must be that of the candidate."""
        for sample in [s for s in self._survey.samples if s not in candidate.here][:most]:
            machine = start(self._opened(), sample.inputs.values, self._options.seed)
            failed = walk_to_end(machine, Reporter(self._timeline, "checking the written model"))
            score = FAILED if failed else self._survey.goal.score(machine.outputs(), sample)
            candidate.here[sample] = score

    def refused(self) -> list[Group]:
        """The sites that `validate` blames, as when a kernel lacks their type."""
        sites = self._survey.sites
        converted = sites.converted.model
        if not self.uses_runtime or converted.format.is_plainly_sound(converted):
            return []
        self.write(self.candidate(frozenset()))
        model = self._opened().model
        indices = (flaw.index for flaw in self._problems(model))
        blamed = {model.nodes[index].outputs for index in indices if index is not None}
        found = [site for site in sites.all if site.converted and site.converted.outputs in blamed]
        return [Group(frozenset(found), REFUSED)] if found else []

    def measure(self, design: Design, *, is_likely_final: bool = False) -> Candidate:
        """Its size; and on onnxruntime, with the optimisers on, its errors and its time."""
        candidate, survey = self.candidate(design), self._survey
        if candidate.there or candidate.refusal:
            return candidate
        self.write(candidate)
        if not self.uses_runtime:
            candidate.refusal = self.untimed
            return candidate

        def meanwhile() -> None:
            self._timeline.pause.check()
            self._run_here(candidate, int(is_likely_final))  # `check` will want it.

        self._timeline.progress(f"model {len(self.candidates)} on onnxruntime", 0.96)
        feeds = [sample.inputs.values for sample in survey.samples]
        try:
            outputs, candidate.time = self._run_there(feeds, self._original, meanwhile)
        except GraphdbgError as error:
            candidate.refusal = str(error)
            return candidate
        scores = dict(zip(survey.samples, map(survey.goal.score, outputs, survey.samples)))
        if max(scores.values()).error > survey.goal.error and (drawing := self._random_node()):
            candidate.refusal = (
                f"{drawing.label} draws random numbers, and onnxruntime draws others"
            )
        else:
            candidate.there = scores
        return candidate

    def harms(self, plan: Plan, switches: Array, samples: Sequence[BoundSample]) -> Array:
        """For each row of `switches`, what those layers of the plan do alone in the original."""
        survey, pause = self._survey, self._timeline.pause
        self._timeline.progress("measuring what each layer does alone", 0.5)
        self._clear()
        made = Switched(survey.sites.original, plan, survey.spreads)
        save_requantised(made, survey.sites.converted.model, self._path)
        harms = np.zeros(len(switches))
        runs = [(sample, at) for sample in samples for at in range(len(switches))]
        size = sum(x.nbytes for value in samples[0].expected.values() for x in arrays_in(value))
        step = max(1, _MOST_OUTPUT_BYTES // max(1, size))
        with suppress(GraphdbgError):  # They are then taken in the order of their cost.
            for batch in (runs[first : first + step] for first in range(0, len(runs), step)):
                feeds = [{**sample.inputs.values, SWITCHES: switches[at]} for sample, at in batch]
                outputs, _ = self._run_there(feeds, None, pause.check)
                for (sample, at), given in zip(batch, outputs):
                    harms[at] += survey.goal.score(given, sample).harm
        return harms.clip(max=1e9)

    def _run_there(
        self, feeds: timing.Feeds, original: Path | None, waiting: Callable[[], None]
    ) -> tuple[Sequence[Mapping[str, Value]], float | None]:
        self._timeline.pause.check()
        samples = self._survey.samples
        timed = samples[:: max(_MOST_TIMED, -(-len(samples) // _MOST_TIMED))]
        inputs = [one.inputs.values for one in timed], [one.original_inputs for one in timed]
        arguments = self._path, self._provider, feeds, original, inputs
        try:
            return runtime.child.call(timing.run_and_time, *arguments, waiting=waiting)
        except ChildEnded as end:
            raise GraphdbgError(f"onnxruntime {end}") from None

    def _random_node(self) -> Node | None:
        nodes = (node for node in self._survey.run.model.nodes if node.traits.random)
        return next((node for node in nodes if node.traits.random_if_given is None), None)

    def check(self, candidate: Candidate) -> None:
        """Runs the file on both engines and all samples, and validates it."""
        self.measure(candidate.design, is_likely_final=True)
        self.write(candidate)
        self._run_here(candidate)
        if self.uses_runtime:
            candidate.problems = self._problems(self._opened().model)
        candidate.is_checked = True

    def _problems(self, model: Model) -> tuple[Finding, ...]:
        inputs = self._survey.tuning[0].inputs.values
        return validate_model(model, self._options.provider, inputs).judgement.findings
