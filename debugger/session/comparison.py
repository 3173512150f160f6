"""Compares with another run, and cuts out reproducers."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..lookup.expressions.evaluation import evaluate_value
from .core import FilePath, SessionCore

if TYPE_CHECKING:
    from ..results.comparison import Compared, Reproducer


class Comparison(SessionCore):
    def compare(
        self,
        other: FilePath,
        *,
        rtol: float | None = None,
        atol: float | None = None,
        sort: str = "total",
        mask: str | None = None,
    ) -> "Compared":
        """Runs from the start beside a second model, "onnxruntime", or a file of tensors.

        `sort` is "total", "created" or "impact". `mask` is an expression. The position stays.
        """
        from ..diagnose.compare.ranking import compare

        state = self._state
        chosen = None if mask is None else evaluate_value(state.parse(mask), state.scope())
        against = other if isinstance(other, str) else Path(other)
        return compare(state.timeline, against, rtol, atol, sort, chosen)

    def repro(
        self, folder: FilePath, start: str | None = None, end: str | None = None
    ) -> "Reproducer":
        """Writes the current node, or a range of locations, as a model that stands alone."""
        from ..diagnose.repro.trial import reproduce

        return reproduce(self._state, Path(folder).expanduser(), start, end, self._writable)
