"""Symbolic sizes: their arithmetic, and the language in which files write them."""
