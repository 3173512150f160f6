"""Reads, saves and edits the values of a run."""
