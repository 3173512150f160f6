"""Checks the request, sets the search up, and sees that a file comes of it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring import preparing
from ...engine.formats.onnx.restoring.blending import SAVED_AS
from ...engine.formats.onnx.restoring.saving import data_file_of
from ...engine.inputs.pieces import Source
from ...engine.ir.graph import Model
from ...engine.storage.outputs import Output, OutputKind
from ...sample_graphs import find_model
from ..results.fixing import Fixed
from ..run import Run
from ..target import FilePath
from ..tensors.metrics import check_metric
from .checking import Checks, Draft
from .hazards import index_sums, overflows
from .report import report
from .samples import read_samples
from .search import SiteSearch
from .survey import Survey
from .trials import BlendTrials, Goal


def fix(
    run: Run,
    original: object,
    out: FilePath | None,
    to: str | None,
    sources: Sequence[Source] | None,
    error: float,
    output: str | None,
    metric: str,
    mask: str | None,
    runtime: bool,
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
    samples, input_files = read_samples(run, converted, full, sources)
    destination = _destination(run, out, [*model_files, *input_files])
    goal = Goal(output or outputs[0], metric, error, [output] if output else outputs)
    with destination.draft() as file:
        survey = Survey(run, converted, full, goal, samples, mask)
        draft = Draft(survey, file, runtime)
        search = _search_and_write(survey, draft)
    return report(survey, search, draft.checks, destination.written)


def _search_and_write(survey: Survey, draft: Draft) -> SiteSearch:
    """Samples that were held back and miss the goal join a second search, and all join a third."""
    search = _search(survey, draft)
    for is_last in (False, True):
        checks = draft.checks
        if not (checks.are_done and checks.missed and checks.error <= survey.goal.error):
            break
        draft.checks = Checks()
        with suppress(KeyboardInterrupt):
            survey.tune_on(survey.held_back if is_last else checks.missed)
            later = _search(survey, draft)
            search = later if draft.checks.are_done else search
        if not draft.checks.are_done:
            draft.checks = replace(checks, are_done=False)
    draft.write(search.choice)
    return search


def _search(survey: Survey, draft: Draft) -> SiteSearch:
    run, sites, peaks = survey.run, survey.sites, survey.peaks
    memory = run.target.history_budget // 2
    trials = BlendTrials(sites, survey.tuning, survey.goal, peaks.too_large(), run.timeline, memory)
    search = SiteSearch(trials)
    try:
        search.run(overflows(sites, peaks), [*index_sums(sites, peaks), *draft.refused()])
    except KeyboardInterrupt:
        search.settle_for_best()
    else:
        with suppress(KeyboardInterrupt):
            draft.satisfy_runtime(search)
            draft.check(search.choice)
    return search


def _open_models(run: Run, original: object, to: str | None) -> tuple[Model, Model, list[Path]]:
    """The converted model and the original, ready to be mixed, and the files that they are in."""
    if (original is None) == (to is None):
        raise GraphdbgError("give either the original of this converted model, or --to float16")
    if to is not None and to.lower() != "float16":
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


def _files_of_fixed_model(path: Path) -> Sequence[Path]:
    """A model that was made from a fixed one has its metadata too, but not its name."""
    with suppress(GraphdbgError):
        model = load_model(path)
        if (SAVED_AS, path.name) in ((e.key, e.value) for e in model.parsed.metadata_props):
            used = {file.name for file in model.files}
            return [file for file in (path, data_file_of(path)) if file.name in used]
    return ()


def _destination(run: Run, out: FilePath, in_use: list[Path]) -> Output:
    path = Path(out)
    if path.suffix.lower() != ".onnx":
        raise GraphdbgError(f"{path}: the fixed model's name must end in .onnx")
    kind = OutputKind("a model that fix wrote under this name", _files_of_fixed_model)
    return run.output(path, kind, in_use, [data_file_of(path).name])
