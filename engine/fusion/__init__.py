"""Runs groups of neighbouring nodes in one go. It is faster, and gives the same bits."""
