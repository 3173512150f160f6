"""Finds where a NaN, an infinity or a wrong size comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..diagnose.scan.scanner import scan
from ..results.scan import ScanReport
from .core import SessionCore

if TYPE_CHECKING:
    from ..results.why import Why


class Diagnosis(SessionCore):
    def scan(self) -> ScanReport:
        """Runs the whole graph, with the edits, and lists where NaN and Inf come from."""
        return scan(self._state.timeline)

    def why(self, expression: str = "") -> Why:
        """Follows an element or a size back to its origin; by default, the evident one."""
        from ..diagnose.why.questions import why  # Its rules would slow every start.

        return why(self._state, expression)
