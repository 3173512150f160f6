"""Finds where a NaN, an infinity or a wrong size comes from."""

from .core import SessionCore


class Diagnosis(SessionCore):
    pass
