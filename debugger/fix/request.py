"""The options of `fix`, and the two models that it is given."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.formats import load_model
from ...engine.formats.onnx.restoring import preparing
from ...engine.formats.onnx.runners.runtime import binary_file
from ...engine.inputs.pieces import Source
from ...engine.ir.graph import Model
from ...sample_graphs import find_model
from ..run import Run
from ..tensors.metrics import check_metric


@dataclass(frozen=True, slots=True)
class FixRequest:
    to: str | None
    sources: Sequence[Source] | None
    error: float | None
    output: str | None
    metric: str | None
    mask: str | None
    runtime: bool
    max_size: float | None
    max_time: float | None

    def check(self, outputs: Sequence[str]) -> None:
        check_metric(self.metric or "l2")
        if self.error is not None and not 0 <= self.error < math.inf:
            raise GraphdbgError("the error to reach must be a number, 0 or more")
        for flag, share in ("--max-size", self.max_size), ("--max-time", self.max_time):
            if share is not None and not 0 < share < math.inf:
                raise GraphdbgError(f"{flag} is a share of the original's above 0, such as 0.5")
        if self.max_time is not None and not self.runtime:
            raise GraphdbgError("--max-time is measured on onnxruntime; leave out --no-runtime")
        if not outputs or self.output not in (None, *outputs):
            hint = did_you_mean(str(self.output), outputs)
            raise GraphdbgError(f"the model has no output {self.output}{hint}")


class Models(NamedTuple):
    converted: Model  # These two are ready to be mixed.
    original: Model
    original_as_given: Model
    files: list[Path]
    converted_bytes: int  # 0 if it was converted just now.
    original_bytes: int


def open_models(run: Run, original: object, to: str | None) -> Models:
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
            advice = model.format.mending and f"; {model.format.mending}"
            raise GraphdbgError(f"fix needs ONNX models, and this is {model.format.noun}{advice}")
    files = [file for model in models for file in model.files]
    first, *others = map(preparing.without_functions, models)
    pair = (
        preparing.at_one_opset(first, *others) if others else (preparing.to_float16(first), first)
    )
    converted_bytes = _bytes_of(models[0]) if others else 0
    return Models(*pair, models[-1], files, converted_bytes, _bytes_of(models[-1]))


def _bytes_of(model: Model) -> int:
    if binary_file(model):
        return sum(file.stat().st_size for file in model.files)
    return model.parsed.ByteSize() + sum(file.stat().st_size for file in model.files[1:])
