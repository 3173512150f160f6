"""Graph files: JSON, with ops that mean what they mean in PyTorch."""

from .table import NATIVE_OPS as NATIVE_OPS
from .table import NativeOp as NativeOp
from .table import traits_of as traits_of
