"""Reads and writes files: text, and named tensors."""
