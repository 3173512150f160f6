"""Watches PyTorch inside the program: its training, and with `--all` its calls of modules.

    hooks -> tape (events) -> steps (which is the bad one?) -> replaying -> a stored graph

Nothing is recorded op by op until a step has gone wrong, and is made again.
"""
