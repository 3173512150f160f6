"""ONNX files, binary and text."""

from pathlib import Path

import onnx

from ...ir.graph import Model
from .importer import Importer
from .reading import read_binary, read_text_model
from .weights import WeightStore

TEXT_SUFFIXES = (".onnxtxt", ".onnxtext")


def load(path: Path) -> Model:
    store = WeightStore(path)
    is_text = path.suffix.lower() in TEXT_SUFFIXES
    return Importer(read_text_model(path) if is_text else read_binary(path, store), store).model()


def model_from_proto(proto: onnx.ModelProto) -> Model:
    return Importer(proto, WeightStore(None)).model()
