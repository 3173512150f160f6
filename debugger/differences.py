"""How an edited run's value differs from the unedited run's."""

from dataclasses import dataclass, field

import numpy as np

from ..engine import dtypes
from ..engine.values import Array
from .nonfinite import first_position
from .results import VOLATILE, Shown
from .summaries import is_numeric, same_values

_LARGEST_SHOWN = 5


@dataclass(frozen=True, slots=True)
class ElementChange:
    position: tuple[int, ...]
    old: object
    new: object


@dataclass(frozen=True, slots=True)
class Difference:
    """The measures are None if the two values cannot be laid over each other."""

    equal: bool
    old: Shown
    new: Shown
    changed: int | None = None
    max_abs: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    argmax: tuple[tuple[int, ...], tuple[int, ...]] | None = None  # Before, and now.
    largest: tuple[ElementChange, ...] = field(default=(), metadata=VOLATILE)


def _wide(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype in dtypes.COMPLEX else np.float64).ravel()


@np.errstate(all="ignore")
def difference(old: Shown, new: Shown) -> Difference:
    before, after = old.value, new.value
    equal = old.available and same_values(before, after)
    if not (
        is_numeric(before) and is_numeric(after) and before.shape == after.shape and after.size
    ):
        return Difference(equal, old, new)
    a, b = _wide(before), _wide(after)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    gaps = np.where(same, 0, np.nan_to_num(np.abs(b - a), nan=np.inf, posinf=np.inf))
    finite = np.isfinite(a) & np.isfinite(b)
    size_a, size_b = np.linalg.norm(a[finite]), np.linalg.norm(b[finite])
    count = int(np.count_nonzero(~same))
    top = np.argpartition(-gaps, min(_LARGEST_SHOWN, gaps.size) - 1)[:_LARGEST_SHOWN]
    positions = [
        tuple(map(int, np.unravel_index(at, after.shape)))
        for at in sorted(top, key=lambda at: (-gaps[at], at))[:count]
    ]
    return Difference(
        *(equal, old, new, count, float(gaps.max())),
        relative_l2=float(np.linalg.norm(gaps) / size_a) if count else 0.0,
        cosine=float(np.vdot(a[finite], b[finite]).real / (size_a * size_b)) if count else 1.0,
        argmax=(
            first_position(np.real(a).reshape(after.shape)),
            first_position(np.real(b).reshape(after.shape)),
        ),
        largest=tuple(ElementChange(at, before[at], after[at]) for at in positions),
    )
