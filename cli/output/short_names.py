"""Moved."""

from ...debugger.results.short_names import shortened as shortened
