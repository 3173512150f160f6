"""Measures arrays: NaN and Inf, distances, histograms and heatmaps."""
