"""Writes a choice to a scratch folder, and checks that file as a user would."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ...engine.errors import GraphdbgError
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.walk import walk_to_end
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring.blending import Blend
from ...engine.formats.onnx.restoring.saving import save_blend
from ...engine.formats.onnx.restoring.sites import Sites
from ...engine.formats.onnx.runners import runtime
from ...engine.formats.onnx.runners.whole_model import RuntimeSetup
from ..diagnose.validate import validate_model
from ..history.timeline import Reporter, Timeline
from ..target import Options
from .samples import Sample
from .trials import FAILED, Choice, Goal, Score, start


@dataclass
class Draft:
    """The file at `path` holds the choice that was last written."""

    sites: Sites
    goal: Goal
    path: Path
    options: Options
    timeline: Timeline
    choice: Choice | None = None
    files: Sequence[Path] = ()
    refusal: str = ""  # Why onnxruntime did not run it, when it was last asked.

    def write(self, choice: Choice) -> None:
        if choice != self.choice:
            self.timeline.progress("writing", 0.95)
            self.choice = None
            self.files = save_blend(Blend(self.sites, choice), self.path)
            self.choice = choice

    def runtime_error(self, samples: Sequence[Sample]) -> float | None:
        """As a whole, with the optimisers on. None if onnxruntime does not run it."""
        errors, self.refusal = [], ""
        for sample in samples:
            self.timeline.pause.check()
            self.timeline.progress("checking on onnxruntime", 0.96)
            try:
                setup = RuntimeSetup(runtime.resolve_provider(self.options.provider))
            except GraphdbgError as error:
                self.refusal = str(error)
                return None
            attempt = setup.run(
                runtime.child, self.path, sample.inputs.values, waiting=self.timeline.pause.check
            )
            if attempt.failure:
                self.refusal = f"onnxruntime {attempt.failure}: {attempt.reason}"
                return None
            errors.append(self.goal.score(attempt.outputs, sample).error)
        return max(errors, default=None)

    def check(self, samples: Sequence[Sample]) -> tuple[list[Score], tuple[str, ...]]:
        """Each sample's score with true narrow arithmetic, and what `validate` finds."""
        model, options, scores = load_model(self.path), self.options, []
        dispatcher = Dispatcher(model, options.backend, options.provider)
        for sample in samples:
            machine = start(dispatcher, sample.inputs.values, options.seed)
            has_failed = walk_to_end(machine, Reporter(self.timeline, "checking the written model"))
            scores.append(FAILED if has_failed else self.goal.score(machine.outputs(), sample))
        problems = validate_model(model, options.provider).problems
        return scores, tuple(f"{p.node}: {p.message}" if p.node else p.message for p in problems)

    def move_to(self, out: Path) -> None:
        """The model goes last, so that it never refers to weights that are not there yet."""
        try:
            for file in reversed(self.files):
                file.replace(out.with_name(file.name))
        except OSError as error:
            raise GraphdbgError(f"cannot write {out}: {error.strerror}") from None
