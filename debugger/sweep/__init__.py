"""Runs a model's checks over many inputs.

`data` yields the cases. `workers` or `cluster` hands each to a child process, where `examining`
gives its outcome. `tally` sums the outcomes up in order, and `journal` keeps them for a resume.
Start at `command`.
"""
