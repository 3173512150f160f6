"""Rewrites a converted model so that chosen parts of it are the original's again.

`matching` says which tensor of the original each converted tensor stands for, `sites` lists what
can be restored, `blending` builds the graph for a choice of sites, and `saving` writes it.
"""
