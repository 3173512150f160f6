"""Loads a graph and advances it by one node or one instruction."""

from .errors import GraphdbgError

__all__ = ["GraphdbgError"]
