"""Graph files: JSON, with ops that mean what they mean in PyTorch."""

from pathlib import Path

from ...ir.graph import Model
from .table import NATIVE_OPS as NATIVE_OPS
from .table import NativeOp as NativeOp
from .table import traits_of as traits_of


def load(path: Path) -> Model:
    from .loader import read_model  # Those who only read the op table do not pay for jsonschema.

    return read_model(path)
