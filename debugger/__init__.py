"""Decides when to stop, and answers questions about a run."""

from ..engine.errors import GraphdbgError
from .results.stops import Stop
from .session import Session

__all__ = ["GraphdbgError", "Session", "Stop"]
