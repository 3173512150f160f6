"""How an edited run's value differs from the unedited run's."""

import numpy as np

from ...engine import dtypes
from ...engine.values import Array, is_numeric, same_values
from ..results.common import Shown
from ..results.values import Difference, ElementChange
from .distances import distance, gaps_between
from .nonfinite import first_position

_LARGEST_SHOWN = 5


def difference(old: Shown, new: Shown) -> Difference:
    before, after = old.value, new.value
    equal = old.available and same_values(before, after)
    if not (
        is_numeric(before) and is_numeric(after) and before.shape == after.shape and after.size
    ):
        return Difference(equal, old, new)
    apart = distance(after, before)
    gaps = gaps_between(after.ravel(), before.ravel())
    top = np.argpartition(-gaps, min(_LARGEST_SHOWN, gaps.size) - 1)[:_LARGEST_SHOWN]
    positions = [
        tuple(map(int, np.unravel_index(at, after.shape)))
        for at in sorted(top, key=lambda at: (-gaps[at], at))[: apart.changed]
    ]
    return Difference(
        *(equal, old, new, apart.changed, apart.max_abs, apart.relative_l2, apart.cosine),
        argmax=(_argmax(before), _argmax(after)),
        largest=tuple(ElementChange(at, before[at], after[at]) for at in positions),
    )


def _argmax(array: Array) -> tuple[int, ...]:
    return first_position(np.real(array.astype(dtypes.native(array.dtype), copy=False)))
