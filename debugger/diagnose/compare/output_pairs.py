"""Pairs the outputs of two models that may name them differently, or give them in another order."""

from ....engine.execution.machine import Machine
from ....engine.pairing.layouts import Layout
from ....engine.values import Value
from ...tensors.tolerance import Tolerance


def pair_outputs(
    ours: Machine, theirs: Machine, tolerance: Tolerance
) -> dict[str, tuple[str, Layout | None]]:
    """Their output for each of ours: by value, then by name, by shape and by position."""
    own, free = ours.outputs(), theirs.outputs()
    found: dict[str, tuple[str, Layout | None]] = {}
    tests = (
        lambda name, key: name == key and not tolerance.judge(own[name], free[key])[1],
        lambda name, key: not tolerance.judge(own[name], free[key])[1],
        lambda name, key: name == key and _shape(own[name]) == _shape(free[key]),
        lambda name, key: _shape(own[name]) == _shape(free[key]),
        lambda name, key: name == key,
        lambda name, key: True,
    )
    for test in tests:
        for name in own:
            key = None if name in found else next((key for key in free if test(name, key)), None)
            if key is not None:
                found[name] = key, None
                del free[key]
    return found


def _shape(value: Value) -> object:
    return getattr(value, "shape", None)
