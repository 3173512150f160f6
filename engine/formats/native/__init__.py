"""Graph files: JSON, with ops that mean what they mean in PyTorch."""

from pathlib import Path
from typing import Any

from ...ir.graph import Format, Model
from .table import NATIVE_OPS as NATIVE_OPS
from .table import NativeOp as NativeOp
from .table import traits_of as traits_of


class NativeFormat(Format):
    name, noun = "native", "a native graph"
    has_size_formulas = True

    def load(self, path: Path) -> Model:
        from .loader import read_model  # Whoever only reads the op table need not load jsonschema.

        return read_model(path, self)

    def shape_walker(self) -> Any:
        from .shapes.walk import NativeWalker

        return NativeWalker


FORMAT = NativeFormat()
