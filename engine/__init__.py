"""Loads a graph and advances it by one node or one instruction."""

from .errors import GraphdbgError
from .execution.custom import custom_op

__all__ = ["GraphdbgError", "custom_op"]
