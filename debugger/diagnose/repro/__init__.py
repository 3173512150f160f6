"""`repro`: cuts nodes out of a run as a model that stands alone."""
