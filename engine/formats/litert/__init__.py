"""LiteRT's (TensorFlow Lite's) .tflite files."""

from importlib.util import find_spec
from pathlib import Path

from ...errors import LoadError
from ...ir.graph import Format, Model
from ..python_files import split_entry


class LitertFormat(Format):
    """A model's `parsed` is its `reading.File`, and a node's is its `importer.Operator`."""

    name, noun, engine = "litert", "a LiteRT model", "litert"
    may_reorder = True

    def load(self, path: Path) -> Model:
        if not find_spec("ai_edge_litert"):
            raise LoadError("a .tflite file needs LiteRT: pip install 'graphdbg[litert]'")
        from .importer import import_model
        from .reading import read_file

        file, signature = split_entry(path)
        return import_model(read_file(file), signature, self)


FORMAT = LitertFormat()
