"""Cuts parts out of a model, runs them on an engine, judges them, and writes reproducers."""
