"""Compares the part of a tensor that a change to other rows or tokens must leave alone.

Nothing says which axes of an inner tensor are its rows and tokens. So each reading that its sizes
allow is tried, and the tensor is untouched if it is under any. A wrong reading takes in some of
what was changed on purpose, so it does not make a touched tensor look untouched.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from .....engine import dtypes
from .....engine.values import Array

_MASKED = -9e3  # A score below this is masked, and its last digits count for nothing.
_MOST_APPENDED = 8
_SAMPLED, _PLAIN = 4096, 0.1
WHOLLY_APART = 1e3  # As a number is from a NaN or an Inf.


@dataclass(frozen=True, eq=False)
class Axis:
    """The places along an axis that must agree: in the first run, and in the second."""

    kind: Literal["rows", "tokens", "both"]
    sizes: tuple[int, int]
    kept: tuple[Array, Array]

    @staticmethod
    def keeping(kind: Literal["rows", "tokens"], size: int, kept: Sequence[int] | Array) -> "Axis":
        return Axis(kind, (size, size), (np.array(kept), np.array(kept)))

    def merged_with(self, inner: "Axis") -> "Axis":
        """As after [rows, tokens] is flattened."""
        sizes = [outer * size for outer, size in zip(self.sizes, inner.sizes)]
        kept = [
            (outer[:, None] * size + places).ravel()
            for outer, size, places in zip(self.kept, inner.sizes, inner.kept)
        ]
        kind = "both" if self.kind != inner.kind else self.kind
        return Axis(kind, (sizes[0], sizes[1]), (kept[0], kept[1]))


class Gap(NamedTuple):
    size: float  # The largest difference, as a share of the element's size and the usual one.
    is_blank: bool = False  # It is all zeros, which proves nothing.
    is_pairwise: bool = False  # It has an element for each pair of rows.


def gap_between(
    first: Array, second: Array, axes: Sequence[Axis], rows: int, enough: float
) -> Gap | None:
    """The least under any reading, or the first that is small `enough`. None if no reading fits."""
    if first.ndim != second.ndim:
        return None
    shape = list(zip(first.shape, second.shape))
    has_rows = first.shape[:1] == (rows,)
    tokens = [axis for axis in axes if axis.kind == "tokens"]
    is_plain = any(axis.sizes in shape[has_rows:] for axis in tokens)
    is_pooled = has_rows and first.ndim == 2 and not is_plain
    # The tokens are not where the rows are, nor among a pooled row's features.
    options = [
        list(_readings_of(sizes, axes, not is_plain, not (is_pooled or (has_rows and not at))))
        for at, sizes in enumerate(shape)
    ]
    gaps = []
    for reading in sorted(filter(_is_plausible, product(*options)), key=_complexity):
        blocks = [first, second]
        for at, axis in enumerate(reading):
            if axis:
                blocks = [block.take(kept, at) for block, kept in zip(blocks, axis.kept)]
        kinds = [axis.kind for axis in reading if axis]
        is_blank = bool(kinds) and not blocks[0].any()
        gaps.append(Gap(apart(*blocks), is_blank, kinds.count("rows") == 2))
        if gaps[-1].size <= enough and not is_blank:
            return gaps[-1]
    return min(gaps, default=None)


def _readings_of(
    sizes: tuple[int, int], axes: Sequence[Axis], may_shift: bool, may_be_tokens: bool
) -> Iterator[Axis | None]:
    if sizes[0] == sizes[1]:
        yield None
    merged = [axes[0].merged_with(axes[1]), axes[1].merged_with(axes[0])] if axes[1:] else []
    for axis in (*axes, *merged):
        if axis.kind == "tokens" and not may_be_tokens:
            continue
        times, extra = sizes[0] // axis.sizes[0], sizes[0] - axis.sizes[0]
        if sizes == axis.sizes:
            yield axis
        elif times > 1 and sizes == (axis.sizes[0] * times, axis.sizes[1] * times):
            every = np.arange(times)
            others = Axis(axis.kind, (times, times), (every, every))  # Such as the heads.
            yield from (axis.merged_with(others), others.merged_with(axis))
        is_shifted = extra and extra >= -1 and sizes[1] - axis.sizes[1] == extra
        if axis.kind == "tokens" and may_shift and is_shifted:
            # A class token or a cache stands in front, or the sequence is shifted by one.
            shifted = [np.r_[0:extra, kept[kept >= -extra] + extra] for kept in axis.kept]
            cut = [kept[kept < size] for kept, size in zip(axis.kept, sizes)]
            for one, other in [shifted, cut][: 1 + (extra <= _MOST_APPENDED)]:
                if len(one) == len(other) > 0:
                    yield Axis("tokens", sizes, (one, other))


def _is_plausible(reading: Sequence[Axis | None]) -> bool:
    """Rows and tokens are each on one axis, or on two of one size, as in a matrix of scores."""
    for kind in "rows", "tokens":
        sizes = [axis.sizes for axis in reading if axis and axis.kind in (kind, "both")]
        if len(sizes) > 2 or len(set(sizes)) > 1:
            return False
    return True


def _complexity(reading: Sequence[Axis | None]) -> int:
    return sum(axis is not None for axis in reading)


@np.errstate(all="ignore")
def apart(first: Array, second: Array) -> float:
    """The largest relative difference. Of large tensors that differ plainly, that in a sample."""
    if first.size > _SAMPLED:
        every = (first.size // _SAMPLED + 1) | 1
        if (sampled := apart(first.flat[::every], second.flat[::every])) > _PLAIN:
            return sampled
    if np.array_equal(first, second):
        return 0.0
    wide = np.result_type(dtypes.native(first.dtype), dtypes.FLOAT32)
    first, second = first.astype(wide, copy=False), second.astype(wide, copy=False)
    is_masked = np.less(np.real(first), _MASKED) & np.less(np.real(second), _MASKED)
    counts = ~(is_masked | (first == second) | (np.isnan(first) & np.isnan(second)))
    if not counts.any():
        return 0.0
    ordinary = np.abs(first[np.isfinite(first) & ~is_masked])
    usual = ordinary.mean() if ordinary.size else 0
    first, second = first[counts], second[counts]
    shares = np.abs(first - second) / (usual + np.abs(first))
    return min(float(np.nan_to_num(shares, nan=WHOLLY_APART).max()), WHOLLY_APART)
