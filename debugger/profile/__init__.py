"""`profile` and the fused plan."""
