"""How far a value is from a reference, measured in cache-sized pieces and in float64."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...engine import dtypes
from ...engine.values import Array, Value, describe

_PIECE = 1 << 15
# Attention masks are huge and negative. Where both sides have the same, they stay out of the
# norms, which they would swamp. The mild ones stay out of the typical size too.
_MASK, _MILD_MASK = -1e9, -9e3
_LOWEST = -1e30  # So low that it can only be a mask.


@dataclass(frozen=True, slots=True)
class Distance:
    """How far a value is from its reference.

    A NaN or Inf that the other side lacks is infinitely far. So is a value of another shape or
    structure, and `misfit` then says why.
    """

    relative_l2: float = 0.0  # The plain L2 distance, if the reference is all zero.
    max_abs: float = 0.0
    cosine: float = 1.0
    changed: int = 0
    excess: float = 0.0  # The largest |value - reference| - rtol * |reference|.
    typical: float = 0.0  # The root mean square of the reference.
    misfit: str | None = None


class _Misfit(Exception):
    pass


@np.errstate(all="ignore")
def gaps_between(value: Array, reference: Array) -> Array:
    """|value - reference|, where equal infinities and two NaNs are no distance apart."""
    ours, theirs = _wide(value), _wide(reference)
    gaps = np.abs(ours - theirs)
    if value.dtype.kind in "iu" and reference.dtype.kind in "iu":
        return np.maximum(gaps, value != reference)  # float64 cannot tell all int64 apart.
    if not math.isfinite(gaps.sum()):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        gaps = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
    return gaps


def are_masks(value: Array, reference: Array) -> Array:
    """Where both hold a finite attention mask, each perhaps the lowest that its dtype allows."""
    ours, theirs = np.real(_wide(value)), np.real(_wide(reference))
    low, high = np.minimum(ours, theirs), np.maximum(ours, theirs)
    return (-np.inf < low) & (low <= _LOWEST) & (high <= _MILD_MASK)


@np.errstate(all="ignore")
def distance(
    value: Value, reference: Value, rtol: float = 0.0, where: Array | None = None
) -> Distance:
    """Measures a value against a reference.

    `where` selects elements of a tensor. A sequence or map counts as all of its elements.
    """
    try:
        pairs = list(_array_pairs(value, reference))
    except _Misfit as misfit:
        return Distance(math.inf, math.inf, 0.0, 0, math.inf, misfit=str(misfit))
    if all(ours.dtype == theirs.dtype and np.array_equal(ours, theirs) for ours, theirs in pairs):
        return Distance()
    sums = _Sums(rtol)
    for ours, theirs in pairs:
        pair = _with_finite_mask(ours, theirs), _with_finite_mask(theirs, ours)
        ours, theirs = (side.ravel() if where is None else side[where] for side in pair)
        for start in range(0, ours.size, _PIECE):
            sums.add(ours[start : start + _PIECE], theirs[start : start + _PIECE])
    return sums.distance()


def _with_finite_mask(half: Array, other: Array) -> Array:
    """float16's lowest number plus a score may be -inf, which masks as well if its row has more."""
    if half.dtype != np.float16 or other.dtype != np.float32 or not half.ndim:
        return half
    if not (sunk := np.isneginf(half)).any():
        return half
    sunk &= (half > _MILD_MASK).any(-1, keepdims=True) & (-np.inf < other) & (other <= _LOWEST)
    return np.where(sunk, np.finfo(np.float16).min, half)


def _array_pairs(value: Value, reference: Value) -> Iterator[tuple[Array, Array]]:
    match value, reference:
        case None, None:
            return
        case list(), list() if len(value) == len(reference):
            for pair in zip(value, reference):
                yield from _array_pairs(*pair)
        case dict(), dict() if value.keys() == reference.keys():
            items = ([side[key] for key in value] for side in (value, reference))
            yield from _array_pairs(*map(np.array, items))
        case np.ndarray(), np.ndarray() if _are_alike(value, reference):
            if _is_text(value):
                yield np.asarray(value == reference), np.ones(value.shape, bool)
            else:
                yield value, reference
        case _:
            raise _Misfit(f"{describe(value)} against {describe(reference)}")


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OSU"


def _are_alike(value: Array, reference: Array) -> bool:
    return value.shape == reference.shape and _is_text(value) == _is_text(reference)


def _wide(array: Array) -> Array:
    wide = np.complex128 if array.dtype in dtypes.COMPLEX else np.float64
    return array.astype(wide, copy=False)


def _dot(first: Array, second: Array) -> float:
    # On pieces this small, BLAS spends more on waking its threads than on the sum.
    return float(np.einsum("i,i->", first.conj(), second).real)


def _norm(piece: Array) -> float:
    norm = math.sqrt(_dot(piece, piece))
    if 1e-150 < norm < math.inf:
        return norm
    peak = float(np.abs(piece).max(initial=0))  # The squares may have left float64's range.
    return peak * _norm(piece / peak) if 0 < peak < math.inf else peak


class _Sums:
    def __init__(self, rtol: float) -> None:
        self.rtol = rtol
        self.changed = self.plain_count = 0
        self.gap = self.ours = self.theirs = self.plain = self.dot = 0.0
        self.max_abs = self.excess = 0.0

    def _add_ordinary(self, ours: Array, theirs: Array) -> bool:
        """A quick way for float32 with no mask and no extreme number, which it need not widen."""
        if not ours.dtype == theirs.dtype == dtypes.FLOAT32 or ours.size != _PIECE:
            return False
        gaps = np.abs(ours - theirs)
        # Short rows keep the sums exact enough, and BLAS on one thread.
        rows = (side.reshape(-1, 512) for side in (gaps, ours, theirs))
        gap, own, size = (float(np.vecdot(x, x).sum(dtype=np.float64)) for x in rows)
        if not all(1e-24 < x < 1e30 for x in (gap, own, size)) or theirs.min() <= _MILD_MASK:
            return False
        widest = float(gaps.max())
        self.changed += int(np.count_nonzero(gaps != 0))
        self.max_abs = max(self.max_abs, widest)
        if widest > self.excess:
            self.excess = max(self.excess, float((gaps - self.rtol * np.abs(theirs)).max()))
        self.gap = math.hypot(self.gap, math.sqrt(gap))
        self.ours = math.hypot(self.ours, math.sqrt(own))
        self.theirs = math.hypot(self.theirs, math.sqrt(size))
        self.plain = math.hypot(self.plain, math.sqrt(size))
        self.plain_count += theirs.size
        self.dot += (own + size - gap) / 2
        return True

    def add(self, ours: Array, theirs: Array) -> None:
        if self._add_ordinary(ours, theirs):
            return
        if ours.dtype.kind == "f":  # Only once. Integers must first be compared as they are.
            ours, theirs = _wide(ours), _wide(theirs)
        gaps = gaps_between(ours, theirs)
        ours, theirs = _wide(ours), _wide(theirs)
        widest, lowest = float(gaps.max()), np.real(theirs).min()
        if widest > 1 and lowest <= _MILD_MASK:
            rest = ~are_masks(ours, theirs)
            ours, theirs, gaps = ours[rest], theirs[rest], gaps[rest]
            if not gaps.size:
                return
            widest, lowest = float(gaps.max()), np.real(theirs).min()
        self.changed += int(np.count_nonzero(gaps != 0))
        self.max_abs = max(self.max_abs, widest)
        self.gap = math.hypot(self.gap, _norm(gaps))
        plain, size = theirs, _norm(theirs)
        if not (math.isfinite(self.gap + size) and lowest > _MILD_MASK):
            is_mask = (np.real(theirs) <= _MASK) & (gaps == 0)
            kept = np.isfinite(ours) & np.isfinite(theirs) & ~is_mask
            ours, theirs, gaps = ours[kept], theirs[kept], gaps[kept]
            plain, size = theirs[np.real(theirs) > _MILD_MASK], _norm(theirs)
        if widest > self.excess:  # No excess is larger than its gap.
            excesses = gaps - self.rtol * np.abs(theirs) if self.rtol else gaps
            self.excess = max(self.excess, float(excesses.max(initial=0)))
        self.ours = math.hypot(self.ours, _norm(ours))
        self.theirs = math.hypot(self.theirs, size)
        self.plain = math.hypot(self.plain, size if plain is theirs else _norm(plain))
        self.plain_count += plain.size
        self.dot += _dot(ours, theirs)

    def distance(self) -> Distance:
        if not self.changed:
            return Distance()
        return Distance(
            relative_l2=self.gap / (self.theirs or 1),
            max_abs=self.max_abs,
            cosine=self.dot / self.ours / self.theirs if self.ours and self.theirs else 0.0,
            changed=self.changed,
            excess=self.excess if math.isfinite(self.max_abs) else math.inf,
            typical=self.plain / math.sqrt(self.plain_count or 1),
        )
