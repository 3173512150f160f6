"""Checks the request, sets the search up, and reports on the file that comes of it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.walk import walk_to_end
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring import exclusions, preparing
from ...engine.formats.onnx.restoring.blending import Blend
from ...engine.formats.onnx.restoring.matching import Matching, paired_outputs
from ...engine.formats.onnx.restoring.saving import data_file_of
from ...engine.formats.onnx.restoring.sides import Side
from ...engine.formats.onnx.restoring.sites import Sites
from ...engine.ir.graph import Model, Node
from ...engine.storage.files import refuse_to_replace
from ...engine.values import format_shape
from ...sample_graphs import find_model
from ..history.timeline import Reporter
from ..lookup.expressions.evaluation import evaluate_value
from ..results.fixing import Fixed, Tradeoff
from ..run import Run
from ..target import FilePath
from ..tensors.masks import checked_mask, spread
from ..tensors.metrics import check_metric
from . import hazards
from .checking import Draft
from .reasons import describe_choice
from .samples import Sample, Source, hold_back, read_samples
from .search import Search
from .trials import FAILED, Choice, Goal, Score, Trials, start

TARGET_TYPES = ("float16",)


def fix(
    run: Run,
    original: object,
    out: FilePath | None,
    to: str | None,
    sources: Sequence[Source],
    error: float,
    output: str | None,
    metric: str,
    mask: str | None,
) -> Fixed:
    # Mistakes are refused before the long work.
    if out is None:
        raise GraphdbgError("give a file to write the fixed model to")
    check_metric(metric)
    if not 0 <= error < math.inf:
        raise GraphdbgError("the error to reach must be a number, 0 or more")
    converted, full, model_files = _open_models(run, original, to)
    outputs = converted.graph.outputs
    if not outputs or output not in (None, *outputs):
        raise GraphdbgError(f"the model has no output {output}{did_you_mean(str(output), outputs)}")
    samples, input_files = read_samples(converted, full, sources, run.target.options)
    path = _destination(out, [*run.files, *model_files, *input_files])
    with _scratch_beside(path) as scratch:
        fixing = _Fixing(
            run, converted, full, Goal(output or outputs[0], metric, error), samples, mask
        )
        return fixing.finish(scratch / path.name, path)


def _open_models(run: Run, original: object, to: str | None) -> tuple[Model, Model, list[Path]]:
    """The converted model and the original, ready to be mixed, and the files that they are in."""
    if (original is None) == (to is None):
        raise GraphdbgError("give either the original of this converted model, or --to float16")
    if to is not None and to.lower() not in TARGET_TYPES:
        raise GraphdbgError(f"cannot convert to {to}, only to float16; convert it, then fix that")
    models = [run.model]
    if original is not None:
        is_path = isinstance(original, str | PathLike)
        models.append(load_model(find_model(original) if is_path else original))
    for model in models:
        if not model.format.runs_on_onnxruntime:
            raise GraphdbgError(f"fix needs ONNX models, and this is {model.format.noun}")
    files = [file for model in models for file in model.files]
    first, *others = map(preparing.without_functions, models)
    pair = (
        preparing.at_one_opset(first, *others) if others else (preparing.to_float16(first), first)
    )
    return *pair, files


def _destination(out: FilePath, in_use: list[Path]) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx":
        raise GraphdbgError(f"{path}: the fixed model's name must end in .onnx")
    for file in (path, data_file_of(path)):
        refuse_to_replace(file, in_use)
        if file.exists() and not file.is_file():
            raise GraphdbgError(f"cannot write {file}: it is not a regular file")
    return path


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    """From there, a finished file moves into place in one step."""
    try:
        folder = TemporaryDirectory(prefix=".graphdbg-", dir=path.absolute().parent)
    except OSError as error:
        raise GraphdbgError(f"cannot write {path}: {error.strerror}") from None
    with folder as name:
        yield Path(name)


@dataclass
class _Checks:
    """As many as were done before any Ctrl-C."""

    after: Score | None = None
    on_runtime: float | None = None
    held_back: float | None = None
    problems: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)


class _Fixing:
    def __init__(
        self,
        run: Run,
        converted: Model,
        original: Model,
        goal: Goal,
        samples: list[Sample],
        mask: str | None,
    ) -> None:
        self._run, self._goal, self._options = run, goal, run.target.options
        self._tuning, self._held = hold_back(samples)
        ours, theirs = (
            Side(Dispatcher(model, self._options.backend, self._options.provider))
            for model in (converted, original)
        )
        peaks = hazards.Peaks()
        for sample in samples:
            observers = (theirs, peaks) if sample in self._tuning else ()
            self._run_original(theirs, converted, sample, mask, *observers)
        scores = {sample: self._run_converted(ours, sample) for sample in self._tuning}
        self._before = Score.worst(list(scores.values()))
        if self._before == FAILED and (mended := preparing.with_declared_casts(converted)):
            ours = Side(Dispatcher(mended, self._options.backend, self._options.provider))
            self._run_converted(ours, self._tuning[0])
        self._tuning.sort(key=lambda sample: -scores[sample].error)
        ours.infer_the_rest()
        theirs.infer_the_rest()
        self._sites = sites = Sites(Matching(ours, theirs))
        overflows = hazards.overflows(sites, peaks)
        memory = run.target.history_budget // 2
        self._trials = Trials(sites, self._tuning, goal, peaks.too_large(), run.timeline, memory)
        self._search = Search(self._trials, overflows, list(hazards.index_sums(sites, peaks)))

    def _run_original(
        self, side: Side, converted: Model, sample: Sample, mask: str | None, *observers: object
    ) -> None:
        machine = start(side.dispatcher, sample.original_inputs, self._options.seed)
        reporter = Reporter(self._run.timeline, "running the original")
        if failure := walk_to_end(machine, *observers, reporter):  # type: ignore
            raise GraphdbgError(f"the original fails on these inputs: {failure}")
        names = paired_outputs(converted.graph, side.model.graph)
        sample.expected = {ours: machine.read(theirs, 0) for ours, theirs in names.items()}
        expected = sample.expected[self._goal.output]
        check_metric(self._goal.metric, expected)
        if mask is not None:
            sample.mask = checked_mask(evaluate_value(self._run.target.parse(mask), sample))
            if spread(sample.mask, np.shape(expected)) is None:
                raise GraphdbgError(
                    f"the mask's shape {format_shape(sample.mask.shape)} does not fit "
                    f"{self._goal.output}, which is {format_shape(np.shape(expected))}"
                )

    def _run_converted(self, side: Side, sample: Sample) -> Score:
        machine = start(side.dispatcher, sample.inputs.values, self._options.seed)
        reporter = Reporter(self._run.timeline, "running the converted model")
        if walk_to_end(machine, side, reporter):
            return FAILED
        return self._goal.score(machine.outputs(), sample)

    def finish(self, draft_path: Path, out: Path) -> Fixed:
        search, goal = self._search, self._goal
        draft = Draft(self._sites, goal, draft_path, self._options, self._run.timeline)
        checks, is_finished = _Checks(), False
        try:
            search.run()
        except KeyboardInterrupt:
            search.groups = search.best_so_far()
        else:
            with suppress(KeyboardInterrupt):
                self._satisfy_runtime(draft, checks)
                self._check(draft, checks)
                is_finished = True
        choice = search.choice
        draft.write(choice)
        draft.move_to(out)
        after = (checks.after or self._trials.tried.get(choice) or self._before).error
        block_list = exclusions.node_block_list(self._sites, choice)
        excluded = exclusions.nodes_to_exclude(self._sites, choice)
        notes = [*self._notes(checks, choice, [*block_list, *excluded]), *checks.notes]
        original = self._sites.original
        return Fixed(
            reached=max(after, checks.on_runtime or 0.0) <= goal.error,
            target=goal.error,
            metric=goal.metric,
            output=goal.output,
            error_before=self._before.error,
            error_after=after,
            runtime_error=checks.on_runtime,
            held_back_error=checks.held_back,
            samples=len(self._tuning),
            held_back=len(self._held),
            restored=tuple(describe_choice(self._sites, choice, search.groups)),
            node_block_list=tuple(node.name for node in block_list if node.name),
            nodes_to_exclude=tuple(node.name for node in excluded if node.name),
            file=str(out),
            bytes_before=Blend(self._sites, frozenset()).weight_bytes,
            bytes_after=Blend(self._sites, choice).weight_bytes,
            bytes_original=sum(map(original.weight_bytes, original.fixed)),
            tradeoffs=tuple(self._tradeoffs()),
            problems=checks.problems,
            trials=self._trials.count,
            interrupted=not is_finished,
            notes=tuple(notes),
        )

    def _satisfy_runtime(self, draft: Draft, checks: _Checks) -> None:
        """onnxruntime rounds at other places than the file says, and may need more restored."""
        search, everything = self._search, frozenset(self._sites.all)

        @cache
        def on_runtime(choice: Choice) -> float | None:
            draft.write(choice)
            return draft.runtime_error(self._tuning)

        def is_good(choice: Choice) -> bool:
            error = on_runtime(choice)
            return error is not None and error <= self._goal.error

        is_good_here = self._trials.score(search.choice).error <= self._goal.error
        runs = on_runtime(search.choice) is not None
        if is_good_here and runs and not is_good(search.choice) and is_good(everything):
            search.satisfy(is_good)
        checks.on_runtime = on_runtime(search.choice)
        draft.write(search.choice)

    def _check(self, draft: Draft, checks: _Checks) -> None:
        if checks.on_runtime is None:
            checks.notes.append(f"it is not checked as a whole: {draft.refusal}")
        scores, checks.problems = draft.check([*self._tuning, *self._held])
        checks.after = Score.worst(scores[: len(self._tuning)])
        if self._held:
            on_runtime = None if checks.on_runtime is None else draft.runtime_error(self._held)
            here = Score.worst(scores[len(self._tuning) :]).error
            checks.held_back = max(here, on_runtime or 0.0)

    def _notes(self, checks: _Checks, choice: Choice, listed: list[Node]) -> Iterator[str]:
        goal, floor = self._goal, self._search.floor
        generated = dict.fromkeys(n for s in self._tuning for n in s.inputs.generated)
        if made_up := [n for n in generated if np.size(self._tuning[0].inputs.values[n])]:
            yield f"real inputs (-i) would be safer than the generated {', '.join(made_up[:3])}"
        yield from dict.fromkeys(note for sample in self._tuning for note in sample.inputs.notes)
        if not self._sites.all:
            yield "the model is nowhere less precise than the original"
        elif floor is not None and floor > goal.error:
            yield f"with all restored but the types of inputs and outputs, the error is {floor:.3g}"
        elif len(choice) == len(self._sites.all):
            yield "everything had to be restored"
        if checks.held_back is not None and checks.held_back > goal.error:
            yield "the samples held back miss the goal; give more samples, or a lower --error"
        if checks.after and goal.metric == "l2" and checks.after.elsewhere > goal.error:
            yield f"another output has an error of {checks.after.elsewhere:.3g}; see --output"
        if nameless := sum(not node.name for node in listed):
            yield f"{nameless} of the nodes have no name, so no list can hold them"
        if len(self._run.now.edits):
            yield "the edits do not apply here"

    def _tradeoffs(self) -> Iterator[Tradeoff]:
        trials, search = self._trials, self._search
        points = [(Blend(self._sites, frozenset()).weight_bytes, 0, self._before.error)]
        points += [
            (trials.weight_bytes[choice], len(choice), score.error)
            for choice, (_, score) in search.candidates.items()
        ]
        least = None
        for size, restored, error in sorted(points):
            if least is None or error < least:
                least = error
                yield Tradeoff(weight_bytes=size, restored=restored, error=error)
