"""Answers about the graph itself: listings, modules, neighbours and diagrams."""
