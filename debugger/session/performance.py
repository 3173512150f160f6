"""Profiles the model and shows the fused plan."""

from .core import SessionCore


class Performance(SessionCore):
    pass
