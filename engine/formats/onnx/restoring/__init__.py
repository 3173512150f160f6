"""Rewrites a converted model so that it is nearer to its original, in one of two ways.

From a pairing of the two graphs, `sites` lists what can be restored, and `blending` builds the
graph for a choice of sites. Or `requantising` starts again from the original, with a cure for each
of its `layers` and scales from `ranges`. `saving` writes either, and `timing` tries the file.
"""
