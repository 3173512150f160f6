"""Runs lines: the command table, arguments, settings and scripts."""
