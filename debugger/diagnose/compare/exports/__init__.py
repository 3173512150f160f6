"""Compares an export with the PyTorch model that it came from, whose tensors have other names."""
