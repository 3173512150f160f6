"""Checks a recorded run against the real one. What is found in a wrong recording means nothing."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np

from ....engine import dtypes
from ....engine.errors import OpError
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Model
from ....engine.values import Array, Value, describe, format_shape, same_values
from ...results.judgement import Finding, Judgement
from ...tensors.nonfinite import first_position

# Shares of an output's largest value. Autograd makes PyTorch choose other kernels for some ops.
_ROUNDING, _NARROW_ROUNDING = 1e-3, 5e-2
_CHECKED = "the recording's outputs against a plain run of the module"
_JUDGED: WeakKeyDictionary[Model, Judgement] = WeakKeyDictionary()


def judge_recording(ended: Machine) -> Judgement:
    """The machine has finished, or stands before a node that fails."""
    model = ended.model
    if model.run_for_real is None:
        return Judgement()
    is_custom = (ended.dispatcher.definition(node).runs_on == "custom" for node in model.nodes)
    if ended.edits or any(is_custom):
        changed = "edits" if ended.edits else "custom ops"
        return Judgement(not_checked=(f"{_CHECKED}, which the {changed} would not be part of",))
    if model not in _JUDGED:
        _JUDGED[model] = _judged(ended)
    return _JUDGED[model]


def _judged(ended: Machine) -> Judgement:
    real = _real_outcome(ended.model)
    if ended.node is not None:
        if isinstance(real, OpError):
            return Judgement(checked=("that a plain run of the module fails too",))
        difference = f"the recording fails at {ended.node.label}, and PyTorch itself does not"
    elif isinstance(real, OpError):
        difference = f"the recording runs, and PyTorch itself fails with {real}"
    elif difference := _difference(ended.outputs(), real):
        again = _real_outcome(ended.model)
        if isinstance(again, OpError) or _difference(again, real):
            return Judgement(not_checked=(f"{_CHECKED}, as no two plain runs agree",))
    if difference is None:
        return Judgement(checked=(_CHECKED,))
    finding = Finding(
        "diverge",
        "The recording is not the real run",
        difference,
        cure="look for code that PyTorch's dispatcher does not see, such as an extension that "
        "writes to a tensor, and for state outside the module; values after that cannot be trusted",
        commands=("continue",),
    )
    return Judgement((finding,), checked=(_CHECKED,))


def _real_outcome(model: Model) -> dict[str, Value] | OpError:
    assert model.run_for_real is not None
    try:
        return model.run_for_real()
    except OpError as error:
        return error


def _difference(recorded: Mapping[str, Value], real: Mapping[str, Value]) -> str | None:
    if lone := sorted(recorded.keys() ^ real.keys()):
        return f"only {'the recording' if lone[0] in recorded else 'PyTorch itself'} has {lone[0]}"
    unequal = [name for name in recorded if not same_values(recorded[name], real[name])]
    # A gradient that cancels to nothing holds only the rounding of the others.
    floor = 1e-4 * max(map(_largest, real.values())) if unequal else 0
    for name in unequal:
        ours, theirs = recorded[name], real[name]
        if describe(ours) != describe(theirs):
            return f"{name} is {describe(ours)} in the recording, and {describe(theirs)} in PyTorch"
        if (wrong := _wrong_elements(ours, theirs, floor * name.endswith(".grad"))).any():
            at = first_position(wrong)
            element = name + format_shape(at) * bool(at)
            return f"{element} is {ours[at]!s} in the recording, and {theirs[at]!s} in PyTorch"
    return None


def _wrong_elements(ours: Array, theirs: Array, floor: float) -> Array:
    if ours.dtype not in dtypes.INEXACT:
        return np.asarray(ours != theirs)
    share = _NARROW_ROUNDING if ours.dtype in dtypes.NARROW_FLOATS else _ROUNDING
    ours, theirs = (x.astype(dtypes.native(x.dtype), copy=False) for x in (ours, theirs))
    allowed = share * max(_largest(theirs), floor)
    return ~np.asarray(np.isclose(ours, theirs, 0, allowed, equal_nan=True))


def _largest(array: Array) -> float:
    """Not counting what stands for the -inf of a mask."""
    sizes = np.abs(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64))
    return float(sizes[sizes < 1e30].max(initial=0))
