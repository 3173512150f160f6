"""Moves through a run, forwards and back."""
