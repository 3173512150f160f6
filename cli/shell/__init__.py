"""Holds the open session, and runs lines and scripts on it."""
