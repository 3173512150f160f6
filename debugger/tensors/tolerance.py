"""Decides which elements count in a comparison, and how far apart they may be."""

from collections.abc import Sequence
from copy import copy

import ml_dtypes
import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.values import Array, Value, arrays_in
from ..results.summaries import summarise
from .distances import Distance, distance
from .masks import checked_mask, spread

# By the size of a float in bytes. Narrower ones get a few units in their last place.
_RTOL = {8: 1e-9, 4: 1e-4}
_LAST_PLACES = 8
_LOOSEST = 0.2
# A sum that cancels keeps the rounding of its operands, which is about this share of rtol.
_CANCELLATION = 0.01
# Rounding builds up with depth, so by default an inherited error may be this many times larger.
_INHERITED = 100


def _suited_rtol(value: Value) -> float:
    """0 for a value that holds no floats."""
    for array in arrays_in(value):
        if array.dtype in dtypes.INEXACT:
            info = ml_dtypes.finfo(array.dtype)
            return _RTOL.get(info.bits // 8) or _LAST_PLACES * float(info.eps)
    return _RTOL[4] if _holds_map(value) else 0.0


def _holds_map(value: Value) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_map, value)))


class Tolerance:
    """An element is past it if |ours - theirs| > atol + rtol * |theirs|, as in `allclose`.

    Without a given rtol, the coarsest float met so far decides. Without a given atol, it is rtol
    times the tensor's typical size. Integers get no rtol.
    """

    def __init__(
        self, rtol: float | None = None, atol: float | None = None, mask: Value = None
    ) -> None:
        for name, number in (("rtol", rtol), ("atol", atol)):
            if number is not None and not 0 <= number < np.inf:
                raise GraphdbgError(f"{name} must be finite and not negative, not {number}")
        self._rtol, self._atol = rtol, atol
        self._coarsest = self.slack = 0.0
        self.mask = None if mask is None else checked_mask(mask)

    @property
    def is_default(self) -> bool:
        return self._rtol is None and self._atol is None

    def meet(self, values: Sequence[Value]) -> None:
        """What was rounded to float16 stays that coarse when it is widened again."""
        for array in arrays_in(values):
            if array.itemsize > 1:  # Smaller floats are storage, whose loss is worth a report.
                self._coarsest = max(self._coarsest, _suited_rtol(array))

    def masked(self, mask: Value) -> "Tolerance":
        """The same, for other elements. With None, for all."""
        other = copy(self)
        other.mask = None if mask is None else checked_mask(mask)
        return other

    def loosened(self, slack: float) -> "Tolerance":
        """The same, but it also allows this relative L2 distance."""
        looser = copy(self)
        looser.slack = max(slack, self.slack)
        return looser

    def selection(self, value: Value) -> Array | None:
        if self.mask is None or not isinstance(value, np.ndarray):
            return None
        return spread(self.mask, value.shape)

    def judge(
        self, ours: Value, theirs: Value, operands: Sequence[Value] = (), *, inherited: bool = False
    ) -> tuple[Distance, bool]:
        """How far apart they are, and whether that is too far."""
        rtol = max(_suited_rtol(ours), _suited_rtol(theirs))
        if rtol and self._rtol is not None:
            rtol = self._rtol
        elif rtol:
            is_lenient = inherited and self._atol is None
            rtol = min(max(rtol, self._coarsest) * (_INHERITED if is_lenient else 1), _LOOSEST)
        apart = distance(ours, theirs, rtol, self.selection(ours))
        if apart.relative_l2 < self.slack:
            return apart, False
        if self._atol is not None:
            return apart, apart.excess > self._atol
        is_past = apart.excess > rtol * apart.typical
        return apart, is_past and not _is_cancellation(apart.excess, rtol, operands)


def _is_cancellation(excess: float, rtol: float, operands: Sequence[Value]) -> bool:
    if excess > _CANCELLATION * rtol:
        return False
    floats = [summarise(array) for array in arrays_in(operands) if array.dtype in dtypes.INEXACT]
    peak = max(
        (max(summary.max or 0, -(summary.min or 0)) for summary in floats if summary), default=0
    )
    return excess <= _CANCELLATION * rtol * peak
