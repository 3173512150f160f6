"""The shape rules that native ops and their ONNX twins share."""

import math
from collections.abc import Sequence

from ..errors import OpError
from ..primitives.checks import checked_axes, checked_axis
from ..sizes.arithmetic import UNKNOWN, Shape, Size, at_most, ceil_divide, maximum, minimum
from ..values import format_shape
from .facts import NotKnown
from .requirements import (
    require_at_most,
    require_broadcastable,
    require_divisible,
    require_equal,
)

# Exporters write "to the end" as the largest int32 or int64.
ENDLESS = 2**31 - 1


def require_rank(shape: Shape, role: str, *ranks: int) -> None:
    if len(shape) not in ranks:
        raise OpError(f"{role} must have rank {' or '.join(map(str, ranks))}, not {len(shape)}")


def require_shape(shape: Shape, wanted: Shape, role: str) -> Shape:
    def why() -> str:
        return f"{role} must be {format_shape(wanted)}, not {format_shape(shape)}"

    if len(shape) != len(wanted):
        raise OpError(why())
    return tuple(require_equal(a, b, why) for a, b in zip(shape, wanted))


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    axis = checked_axis(axis, len(shape))
    return (*shape[:axis], size, *shape[axis + 1 :])


def size_at(shape: Shape, axis: int) -> Size:
    return shape[checked_axis(axis, len(shape))]


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank

    def merged(axis: int, a: Size, b: Size) -> Size:
        return require_broadcastable(
            a,
            b,
            lambda: (
                f"cannot broadcast {' with '.join(map(format_shape, shapes))}: "
                f"axis {axis} is {a} in one and {b} in the other"
            ),
        )

    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            result[axis] = merged(axis, result[axis], size)
    return tuple(result)


def require_expandable(shape: Shape, target: Shape, role: str) -> None:
    """Requires that `shape` broadcasts to `target`, without `target` having to stretch."""
    require_shape(broadcast(shape, target), target, f"the result with {role}")


def matmul(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise OpError("a scalar cannot be multiplied as a matrix")
    inner = size_at(b, -2 if len(b) > 1 else 0)
    require_equal(a[-1], inner, lambda: f"the inner dimensions differ: {a[-1]} and {inner}")
    return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


def reduce(shape: Shape, axes: Sequence[int] | None, keep: bool) -> Shape:
    gone = checked_axes(axes, len(shape)) if axes else range(len(shape))
    if keep:
        return tuple(1 if axis in gone else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in gone)


def reshape(shape: Shape | None, target: Shape) -> Shape:
    total = UNKNOWN if shape is None else math.prod(shape)
    stated = math.prod(size for size in target if size != -1)

    def why() -> str:
        wanted = f"a multiple of {stated}" if -1 in target else stated
        return (
            f"cannot reshape {format_shape(shape or ())} to {format_shape(target)}: "
            f"it has {total} elements, not {wanted}"
        )

    if target.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in target):
        raise OpError(
            f"the shape {format_shape(target)} may have one -1 and no other negative size"
        )
    if -1 not in target:
        require_equal(total, stated, why)
        return target
    if stated == 0:
        raise NotKnown  # Runtimes disagree on what is left of an empty tensor.
    return with_size(target, target.index(-1), require_divisible(total, stated, why))


def transpose(shape: Shape, order: Sequence[int] | None) -> Shape:
    if order is None:
        return shape[::-1]
    if len(order) != len(shape):
        raise OpError(f"the order {list(order)} has {len(order)} axes, but the input {len(shape)}")
    return tuple(shape[axis] for axis in checked_axes(order, len(shape)))


def drop_ones(shape: Shape, axes: Sequence[int]) -> Shape:
    """Drops those of `axes` that have size 1. Raises NotKnown if one of them may or may not."""
    if not all(shape[axis] in (0, 1) or at_most(2, shape[axis]) for axis in axes):
        raise NotKnown
    return tuple(size for axis, size in enumerate(shape) if size != 1 or axis not in axes)


def unsqueeze(shape: Shape, axes: Sequence[int]) -> Shape:
    rank, sizes = len(shape) + len(axes), iter(shape)
    new = checked_axes(axes, rank)
    return tuple(1 if axis in new else next(sizes) for axis in range(rank))


def slice_length(size: Size, start: Size | None, end: Size | None, step: Size) -> Size:
    """The length of `x[start:end:step]` in Python."""
    if not isinstance(step, int):
        return UNKNOWN
    if step == 0:
        raise OpError("a slice's step is 0")
    low, high = (0, size) if step > 0 else (-1, size - 1)
    first, last = (low, high) if step > 0 else (high, low)
    first = first if start is None else _position(start, size, low, high)
    last = last if end is None else _position(end, size, low, high)
    return ceil_divide(maximum(last - first if step > 0 else first - last, 0), abs(step))


def _position(index: Size, size: Size, low: Size, high: Size) -> Size:
    if isinstance(index, int) and abs(index) >= ENDLESS and not isinstance(size, int):
        return high if index > 0 else low
    if at_most(0, index):
        return minimum(index, high)
    return maximum(index + size, low) if at_most(index, -1) else UNKNOWN


def concat(shapes: Sequence[Shape | None], axis: int) -> Shape:
    known = [shape for shape in shapes if shape is not None]
    if not known:
        raise NotKnown
    total = sum(UNKNOWN if shape is None else size_at(shape, axis) for shape in shapes)
    result = with_size(known[0], axis, UNKNOWN)

    for shape in known[1:]:

        def why(shape: Shape = shape) -> str:
            return f"cannot join {format_shape(known[0])} and {format_shape(shape)} on axis {axis}"

        if len(shape) != len(result):
            raise OpError(why())
        pairs = zip(result, with_size(shape, axis, UNKNOWN))
        result = tuple(require_equal(a, b, why) for a, b in pairs)
    return with_size(result, axis, total)


def split(shape: Shape, axis: int, lengths: Sequence[Size], count: int) -> list[Shape]:
    size, total = size_at(shape, axis), sum(lengths)
    if len(lengths) != count:
        raise OpError(f"the node has {count} outputs, but there are {len(lengths)} pieces")
    require_equal(total, size, lambda: f"the pieces add up to {total}, but the axis has {size}")
    return [with_size(shape, axis, length) for length in lengths]


def require_within(index: Shape, shape: Shape, role: str, free_axis: int | None = None) -> None:
    """Requires that an index has the rank of the tensor, and no longer axes but `free_axis`."""

    def why() -> str:
        return f"the index {format_shape(index)} does not fit in {role} {format_shape(shape)}"

    if len(index) != len(shape):
        raise OpError(why())
    skipped = None if free_axis is None else checked_axis(free_axis, len(shape))
    for axis, (a, b) in enumerate(zip(index, shape)):
        if axis != skipped:
            require_at_most(a, b, why)


def gather_elements(shape: Shape | None, index: Shape, axis: int) -> Shape:
    if shape is not None:
        require_within(index, shape, "the input", axis)
    return index


def require_per_channel(x: Shape, *parameters: Shape | None) -> None:
    for shape in parameters:
        if shape is not None:
            require_shape(shape, (size_at(x, 1),), "each parameter")
