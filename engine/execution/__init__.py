"""Runs a model: the machine, who runs each node, and the walk from step to step."""
