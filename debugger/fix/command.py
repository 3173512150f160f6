"""Checks the request, sets the search up, and sees that a file comes of it."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...engine.errors import GraphdbgError
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring.blending import SAVED_AS
from ...engine.formats.onnx.restoring.saving import data_file_of
from ...engine.storage.outputs import Output, OutputKind
from ..results.fixing import Fixed
from ..run import Run
from ..target import FilePath
from .candidates import Limits
from .checking import Draft
from .choosing import Chooser
from .report import report
from .request import FixRequest, open_models
from .samples import read_samples
from .survey import Survey


def fix(run: Run, original: object, out: FilePath | None, request: FixRequest) -> Fixed:
    # Mistakes are refused before the long work.
    if out is None:
        raise GraphdbgError("give a file to write the fixed model to")
    models = open_models(run, original, request.to)
    request.check(models.converted.graph.outputs)
    samples, input_files = read_samples(run, models.converted, models.original, request.sources)
    destination = _destination(run, out, [*models.files, *input_files])
    limits = Limits(request.max_size or math.inf, request.max_time or math.inf)
    with destination.draft() as file:
        survey = Survey(run, models, samples, request)
        chooser = Chooser(survey, Draft(survey, file, request.runtime), limits)
        best = chooser.write_best()
    return report(chooser, best, destination.written, is_default=request.error is None)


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
