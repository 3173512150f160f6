"""A model whose file gives its tensors scales, so that the machine holds their codes.

`numbers` makes a copy of it that holds what the codes stand for. That is compared twice: unrounded,
which pairs the tensors and shows the faults, and then rounded, which measures the rest. `noise`
tells what its rounded weights account for even in the first.
"""
