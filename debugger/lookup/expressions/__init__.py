"""NumPy-style expressions over tensors, from an allow-listed syntax tree."""
