"""LiteRT's (TensorFlow Lite's) .tflite files."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...errors import LoadError
from ...execution.runners import chain
from ...ir.definition import Definition
from ...ir.flaws import Inquiry, Verdict
from ...ir.graph import Format, Model, Node, Runners
from ..python_files import split_entry


class LitertFormat(Format):
    """A model's `parsed` is its `reading.File`, and a node's is its `importer.Operator`."""

    name, noun, engine = "litert", "a LiteRT model", "litert"
    mending = (
        "it does not write .tflite files. `compare QUANTISED.tflite FLOAT.tflite --sort impact` "
        "names the ops for ai-edge-quantizer to keep in float"
    )
    may_reorder = channels_last = True

    def load(self, path: Path) -> Model:
        if not find_spec("ai_edge_litert"):
            raise LoadError("a .tflite file needs LiteRT: pip install 'graphdbg[litert]'")
        from .importer import import_model

        return import_model(*split_entry(path), self)

    def runners(self, model: Model, backend: str, provider: str | None) -> Runners:
        return lambda node: node.definition or _on_litert(node, model)

    def check(self, model: Model, inquiry: Inquiry) -> Verdict:
        from .checking import check

        return check(model)

    def cutter(self, model: Model) -> Any:
        from .cutting import LiteRtCutter

        return LiteRtCutter(model)


def _on_litert(node: Node, model: Model) -> Definition:
    from .opaque import LitertRunner

    return chain(node, [LitertRunner(node, model.parsed)])


FORMAT = LitertFormat()
