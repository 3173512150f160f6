"""Finds where a NaN, an infinity or a wrong size comes from."""

from ..diagnose.scan import Scan, scan
from .core import SessionCore


class Diagnosis(SessionCore):
    def scan(self) -> Scan:
        """Runs the whole graph, with the edits, and lists where NaN and Inf come from."""
        return scan(self._state.timeline)
