"""Says how one array comes from another: as its multiple, its transpose, and so on."""

from typing import NamedTuple

import numpy as np

from ....engine.values import Array, Value, describe
from ...tensors.distances import distance
from .gradients import is_real

_EXACT = 2e-3  # A relative error that rounding to 16 bits can leave.
MASK = -9e3  # What is lower stands for minus infinity.
TRANSPOSE_IT, REORDER_IT = "transpose it", "put its rows and axes in the other side's order"


class Relation(NamedTuple):
    words: str  # They complete "ours is ...".
    undoing: str | None = None  # What to do to ours, to get theirs.


@np.errstate(all="ignore")
def fitted_factor(ours: Value, theirs: Value) -> float | None:
    """By least squares, without attention masks. None for what are not two such arrays."""
    if not (is_real(ours) and is_real(theirs)) or ours.shape != theirs.shape:
        return None
    a, b = unmasked(ours, theirs)
    factor = float(np.einsum("i,i->", a, b) / np.square(b).sum())
    return factor if np.isfinite(factor) and factor else None


def unmasked(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """The elements that neither side has masked, as attention does with its scores."""
    a, b = (side.astype(np.float64).ravel() for side in (ours, theirs))
    kept = ~((a < MASK) | (b < MASK))
    return a[kept], b[kept]


def exact_factor(ours: Value, theirs: Value, slack: float = 0) -> float | None:
    """The number, other than 1, by which ours is a multiple of theirs."""
    factor = fitted_factor(ours, theirs)
    if factor is None or abs(factor - 1) < 1e-5 or ours.size == 1:
        return None
    a, b = unmasked(ours, theirs)
    is_exact = distance(a / factor, b).relative_l2 < min(
        _EXACT + slack, distance(a, b).relative_l2 / 20
    )
    return factor if is_exact else None


def is_rearranged(ours: Array, theirs: Array, slack: float = 0) -> bool:
    return ours.size == theirs.size > 1 and _are_equal(
        np.sort(ours, None), np.sort(theirs, None), slack
    )


def is_repeated(vector: Array, array: Array) -> bool:
    """Whether the array is that vector all over, along one of its axes."""
    axes = [axis for axis, size in enumerate(array.shape) if size == vector.size]
    rows = (np.moveaxis(array, axis, -1) for axis in axes if vector.any())
    return any(abs(x - vector.ravel()).max() < _EXACT * abs(vector).max() for x in rows)


@np.errstate(all="ignore")
def is_scaled_by_channel(ours: Array, theirs: Array, axis: int, slack: float = 0) -> bool:
    """Whether each channel of ours is theirs times one number, plus another."""
    a, b = (
        np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1).astype(float) for x in (ours, theirs)
    )
    a, b = (rows - rows.mean(1, keepdims=True) for rows in (a, b))
    factors = (a * b).sum(1, keepdims=True) / ((b * b).sum(1, keepdims=True) + 1e-300)
    return a.shape[1] > 3 and _are_equal(a, factors * b, slack)


def relation(ours: Value, theirs: Value, slack: float = 0) -> Relation | None:
    """None if no simple rule turns theirs into ours."""
    if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
        return None
    if theirs.ndim > 1 and ours.shape == theirs.mT.shape and _are_equal(ours, theirs.mT, slack):
        return Relation("the transpose of the other side's", TRANSPOSE_IT)
    if ours.shape != theirs.shape:
        return Relation(f"{describe(ours)}, against {describe(theirs)} there")
    if not (is_real(ours) and is_real(theirs)):
        return None
    if factor := exact_factor(ours, theirs, slack):
        return Relation(f"{factor:.4g} times the other side's", f"multiply it by {1 / factor:.4g}")
    if is_rearranged(ours, theirs, slack):
        words = "a permutation of the other side's: the same numbers in another order"
        return Relation(words, REORDER_IT)
    gaps = ours.astype(float) - theirs
    if ours.size > 1 and np.ptp(gaps) < _EXACT * abs(gaps.mean()) + 2 * slack * theirs.std():
        sign = "plus" if gaps.mean() > 0 else "minus"
        words = f"the other side's {sign} {abs(gaps.mean()):.4g}"
        return Relation(words, f"add {-gaps.mean():.4g} to it")
    return None


def _are_equal(ours: Array, theirs: Array, slack: float = 0) -> bool:
    return distance(ours, theirs).relative_l2 < 1e-5 + slack + _EXACT * (ours.itemsize < 4)
