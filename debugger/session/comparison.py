"""Compares with another run, and cuts out reproducers."""

from .core import SessionCore


class Comparison(SessionCore):
    pass
