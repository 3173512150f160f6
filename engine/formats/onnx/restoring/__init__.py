"""Rewrites a converted model so that chosen parts of it are the original's again.

From a pairing of the two graphs, `sites` lists what can be restored. `blending` builds the graph
for a choice of sites, and `saving` writes it.
"""
