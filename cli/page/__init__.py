"""Serves the page of `view`, and keeps it in step with the shell."""
