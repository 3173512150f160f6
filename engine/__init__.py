"""Loads a graph and advances it by one node or one instruction."""

from .custom import custom_op
from .errors import GraphdbgError

__all__ = ["GraphdbgError", "custom_op"]
