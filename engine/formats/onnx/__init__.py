"""ONNX models: binary, as text, or in memory."""

from pathlib import Path
from typing import Any

import onnx

from ...errors import LoadError
from ...ir.flaws import Inquiry, Verdict
from ...ir.graph import Format, Model, Runners
from .importer import Importer
from .reading import TEXT_SUFFIXES as TEXT_SUFFIXES
from .reading import read_binary, read_text_model
from .weights import WeightStore


class OnnxFormat(Format):
    """`parsed` is the NodeProto, or the ModelProto less the data of its large weights."""

    name, noun = "onnx", "an ONNX model"
    engine = "onnxruntime"
    runs_on_onnxruntime = may_reorder = True

    def load(self, path: Path) -> Model:
        store = WeightStore(path)
        is_text = path.suffix.lower() in TEXT_SUFFIXES
        proto = read_text_model(path) if is_text else read_binary(path, store)
        return Importer(proto, store).model(self)

    def runners(self, model: Model, backend: str, provider: str | None) -> Runners:
        from .runners.choice import RunnerChoice

        return RunnerChoice(model, backend, provider).definition

    def runtime_provider(self, provider: str | None) -> str:
        from .runners.runtime import resolve_provider

        return resolve_provider(provider)

    def cutter(self, model: Model) -> Any:
        from .cutting import OnnxCutter

        return OnnxCutter(model)

    def shape_walker(self) -> Any:
        from .shapes.walk import OnnxWalker

        return OnnxWalker

    def check(self, model: Model, inquiry: Inquiry) -> Verdict:
        from .checking.verdict import check

        return check(model, inquiry)

    def is_plainly_sound(self, model: Model) -> bool:
        from .checking.standard import is_plainly_sound

        return is_plainly_sound(model)


FORMAT = OnnxFormat()


def model_from_proto(proto: object) -> Model:
    """Loads a copy of a model in memory, so that the caller may go on changing theirs."""
    if not isinstance(proto, onnx.ModelProto):
        raise LoadError(
            "a model is a path, an onnx.ModelProto, an ExportedProgram or a torch.nn.Module, "
            f"not {type(proto).__name__}"
        )
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return Importer(copy, WeightStore(None)).model(FORMAT)
