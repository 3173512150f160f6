"""How an op function computes: on `Tensor` wrappers, through a tape that can record."""
