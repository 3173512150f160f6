"""Ops that cut, join and pad tensors."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..primitives import structure
from ..primitives.checks import (
    checked_axes,
    checked_axis,
    checked_choice,
    require_few_parts,
    require_same_dtype,
)
from ..primitives.indexing import take
from ..tracing.tensor import Tensor, literal
from ..values import Array
from .registry import op

_TO_THE_END = (2**31 - 1, 2**63 - 1)


def slice_axis(x: Tensor, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
    """`start:stop:step` of one axis. Bounds may be negative or past the end."""
    return slice_axes(x, starts=(start,), ends=(stop,), axes=(axis,), steps=(step,))


@op("Slice", 10, moves="first", view="strided", slices=True)
def _slice_10(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    return slice_axes(
        x,
        starts=starts.ints(),
        ends=ends.ints(),
        axes=() if axes is None else axes.ints(),
        steps=() if steps is None else steps.ints(),
    )


@op("Slice", 1, 9)
def slice_axes(
    x: Tensor,
    *,
    starts: Sequence[int],
    ends: Sequence[int],
    axes: Sequence[int] = (),
    steps: Sequence[int] = (),
) -> Tensor:
    axes, steps = checked_axes(axes or range(len(starts)), x.ndim), steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise OpError(
            f"there are {len(starts)} starts, {len(ends)} ends, "
            f"{len(axes)} axes and {len(steps)} steps"
        )
    first, limit, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps):
        if step == 0:
            raise OpError(f"the step on axis {axis} is 0")
        first[axis], limit[axis] = _forward_bounds(start, end, step, x.shape[axis])
        strides[axis] = abs(step)
    if backwards := tuple(axis for axis, step in zip(axes, steps) if step < 0):
        x = structure.reverse(x, axes=backwards)
    if max(strides, default=1) > 1:
        return structure.slice_(x, start=tuple(first), limit=tuple(limit), strides=tuple(strides))
    if not any(first) and tuple(limit) == x.shape:
        return x
    return structure.slice_(x, start=tuple(first), limit=tuple(limit))


def _forward_bounds(start: int, end: int, step: int, size: int) -> tuple[int, int]:
    """The clamped bounds; for a negative step, on the reversed axis."""
    start, stop = start + size * (start < 0), end + size * (end < 0)
    if step < 0:
        # As in onnxruntime, the largest integer means "to the end" in either direction.
        start, stop = size - 1 - max(start, 0), size if end in _TO_THE_END else size - 1 - stop
    start = min(max(start, 0), size)
    return start, min(max(stop, start), size)


@op("Concat", 4, moves="all")
def concat(*parts: Tensor, axis: int) -> Tensor:
    if not all(part.size for part in parts):
        # As in onnxruntime, a part that adds nothing need not fit: an empty cache often does not.
        require_same_dtype(*parts)
        parts = (
            tuple(part for part in parts if part.shape[checked_axis(axis, part.ndim)]) or parts[:1]
        )
    return parts[0] if len(parts) == 1 else structure.concatenate(*parts, axis=axis)


@op("Concat", 1, 3)
def _concat_1(*parts: Tensor, axis: int = 1) -> Tensor:
    return concat(*parts, axis=axis)


def split_sizes(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    length = x.shape[checked_axis(axis, x.ndim)]
    if min(sizes, default=0) < 0:
        raise OpError(f"the split {list(sizes)} has a negative size")
    require_few_parts(len(sizes), "parts")
    if sum(sizes) != length:
        raise OpError(
            f"the split {list(sizes)} adds up to {sum(sizes)}, but axis {axis} has size {length}"
        )
    return [slice_axis(x, axis, end - size, end) for size, end in zip(sizes, accumulate(sizes))]


@op("Split", 2, 12, moves="first", view="strided")
def _split_2(
    x: Tensor, *, output_count: int, axis: int = 0, split: Sequence[int] = ()
) -> list[Tensor]:
    if not split:
        length = x.shape[checked_axis(axis, x.ndim)]
        if length % output_count:
            raise OpError(f"axis {axis} of size {length} has no {output_count} equal parts")
        split = [length // output_count] * output_count
    if len(split) != output_count:
        raise OpError(f"the split {list(split)} has {len(split)} parts for {output_count} outputs")
    return split_sizes(x, split, axis)


@op("Split", 13)
def _split_13(
    x: Tensor,
    split: Tensor | None = None,
    *,
    output_count: int,
    axis: int = 0,
    num_outputs: int | None = None,
) -> list[Tensor]:
    sizes = [] if split is None else split.ints()
    if num_outputs is not None:
        if sizes:
            raise OpError(f"both the split {sizes} and num_outputs {num_outputs} are given")
        if num_outputs != output_count:
            raise OpError(f"num_outputs is {num_outputs}, but the node has {output_count} outputs")
        length = x.shape[checked_axis(axis, x.ndim)]
        chunk = -(-length // max(num_outputs, 1))
        sizes = [chunk] * (num_outputs - 1) + [length - chunk * (num_outputs - 1)]
        if sizes[-1] < 0:
            raise OpError(f"axis {axis} of size {length} has no {num_outputs} parts of {chunk}")
    return _split_2(x, output_count=output_count, axis=axis, split=sizes)


@op("Pad", 2, 10)
def _pad_2(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return pad(x, *_pad_widths(pads, range(x.ndim), x.ndim), mode, literal(value, x.dtype))


@op("Pad", 11)
def _pad_11(
    x: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    padded = range(x.ndim) if axes is None else checked_axes(axes.ints(), x.ndim)
    return pad(x, *_pad_widths(pads.ints(), padded, x.ndim), mode, constant_value)


def _pad_widths(pads: Sequence[int], axes: Sequence[int], rank: int) -> tuple[list[int], list[int]]:
    if len(pads) != 2 * len(axes):
        raise OpError(f"{len(axes)} axes need {2 * len(axes)} pads, but there are {len(pads)}")
    low, high = [0] * rank, [0] * rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :]):
        low[axis], high[axis] = before, after
    return low, high


def pad(
    x: Tensor,
    low: Sequence[int],
    high: Sequence[int],
    mode: str = "constant",
    value: Tensor | None = None,
) -> Tensor:
    """Widens each axis at both ends; a negative width cuts."""
    checked_choice("mode", mode, dict.fromkeys(("constant", "reflect", "edge", "wrap")))
    if not any(low) and not any(high):
        return x
    if mode != "constant":
        _require_sources(x, low, high, mode)
    if mode == "constant" or not x.size:  # An empty tensor needs no table of positions.
        if value is None:
            value = literal("" if x.dtype == dtypes.STRING else 0, x.dtype)
        return structure.pad(x, value, low=tuple(low), high=tuple(high))
    for axis, (size, before, after) in enumerate(zip(x.shape, low, high)):
        if before or after:
            sources = _padded_positions(size, before, after, mode)
            x = take(x, structure.constant(value=sources), axis=axis)
    return x


def _require_sources(x: Tensor, low: Sequence[int], high: Sequence[int], mode: str) -> None:
    for axis, (size, before, after) in enumerate(zip(x.shape, low, high)):
        kept = size + min(before, 0) + min(after, 0)
        if size + before + after < 0 or (kept <= 0 and max(before, after) > 0):
            raise OpError(
                f"cannot pad axis {axis} of size {size} by {before} and {after} in {mode} mode"
            )


def _padded_positions(size: int, before: int, after: int, mode: Any) -> Array:
    ensure_fits((size + before + after,), dtypes.INT64)
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)


@op("Trilu", 14)
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    if x.ndim > 1 and not x.size:
        return x
    triangle = structure.triu if upper else structure.tril
    return triangle(x, diagonal=0 if k is None else k.item())
