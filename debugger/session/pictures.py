"""Gives the data for histograms, heatmaps and drawings of the graph."""

from .core import SessionCore


class Pictures(SessionCore):
    pass
