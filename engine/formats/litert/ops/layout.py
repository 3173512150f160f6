"""Ops that reshape, cut, join and pad tensors. Codes pass through them as they are."""

from collections.abc import Sequence

import numpy as np

from .... import dtypes
from ....errors import OpError
from ....ops import constants, shape, slicing
from ....ops.coding import dequantised
from ....primitives import structure
from ....primitives.checks import broadcast_shape, checked_axes, checked_axis
from ....primitives.dynamic import dynamic_update_slice
from ....primitives.indexing import take
from ....tracing.tensor import Tensor, literal
from .registry import Coding, op

_FAR = 2**62


def zero_of(coding: Coding) -> Tensor | None:
    """The code that pads a quantised result."""
    return coding.output and Tensor(coding.output.zero_point)


@op("RESHAPE", like="Reshape", on_codes=True)
def reshape(x: Tensor, sizes: Tensor | None = None, *, new_shape: Sequence[int] = ()) -> Tensor:
    if sizes is not None and sizes.ndim == 1:
        new_shape = sizes.ints()
    elif tuple(new_shape) == (0,):  # How old converters wrote a scalar.
        new_shape = ()
    return shape.reshape(x, shape=new_shape, allowzero=1)


@op("SQUEEZE", like="Squeeze", on_codes=True)
def squeeze(x: Tensor, *, squeeze_dims: Sequence[int] = ()) -> Tensor:
    return shape.squeeze(x, axes=squeeze_dims)


@op("EXPAND_DIMS", like="Unsqueeze", on_codes=True)
def expand_dims(x: Tensor, axis: Tensor) -> Tensor:
    return shape.unsqueeze(x, axes=axis.ints())


@op("TRANSPOSE", like="Transpose", on_codes=True)
def transpose(x: Tensor, permutation: Tensor) -> Tensor:
    return x.transpose(permutation.ints())


op("TILE", like="Tile", on_codes=True)(shape.tile)


@op("BROADCAST_TO", like="Expand", on_codes=True)
def broadcast_to(x: Tensor, sizes: Tensor) -> Tensor:
    return shape.broadcast_to(x, sizes.ints())


@op("RANGE", like="Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if (limit.item() - start.item()) * delta.item() < 0:
        raise OpError(f"steps of {delta.item()} never lead from {start.item()} to {limit.item()}")
    return constants.range_(start, limit, delta)


@op("FILL", fills_shape=True, on_codes=True)
def fill(sizes: Tensor, value: Tensor) -> Tensor:
    return shape.broadcast_to(shape.as_scalar("the value", value), sizes.ints())


@op("SHAPE", reads_only="shape", on_codes=True)
def shape_of(x: Tensor) -> Tensor:
    return structure.shape(x)


@op("RANK", reads_only="shape", on_codes=True)
def rank(x: Tensor) -> Tensor:
    return literal(x.ndim, dtypes.INT64)


@op("BROADCAST_ARGS")
def broadcast_args(first: Tensor, second: Tensor) -> Tensor:
    return structure.constant(
        value=np.array(broadcast_shape(first.ints(), second.ints()), dtypes.INT64)
    )


@op("REVERSE_V2", on_codes=True, moves="first", passes_all_on=True, view="strided")
def reverse(x: Tensor, axes: Tensor) -> Tensor:
    return structure.reverse(x, axes=checked_axes(axes.ints(), x.ndim))


@op("CONCATENATION", like="Concat")
def concatenation(*parts: Tensor, coding: Coding, axis: int = 0) -> Tensor:
    if not (coding.output and all(map(coding.output.is_like, coding.inputs))):
        parts = tuple(map(dequantised, parts, coding.inputs))
    return slicing.concat(*parts, axis=axis)


@op("PACK", like="Concat", on_codes=True)
def pack(*parts: Tensor, axis: int = 0) -> Tensor:
    return slicing.concat(*[shape.unsqueeze(part, axes=(axis,)) for part in parts], axis=axis)


@op("UNPACK", like="Split", on_codes=True)
def unpack(x: Tensor, *, output_count: int, axis: int = 0) -> list[Tensor]:
    return [
        shape.squeeze(y, axes=(axis,)) for y in slicing.split_sizes(x, [1] * output_count, axis)
    ]


@op("SPLIT", on_codes=True)
def split(axis: Tensor, x: Tensor, *, output_count: int) -> list[Tensor]:
    along = checked_axis(axis.item(), x.ndim)
    return slicing.split_sizes(x, [x.shape[along] // output_count] * output_count, along)


@op("SPLIT_V", like="Split", on_codes=True)
def split_v(x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    along, given = checked_axis(axis.item(), x.ndim), sizes.ints()
    rest = x.shape[along] - sum(given) - 1
    return slicing.split_sizes(x, [rest if size == -1 else size for size in given], along)


@op("SLICE", like="Slice", on_codes=True, slices=False)
def slice_(x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    starts = begin.ints()
    ends = [whole if n == -1 else at + n for at, n, whole in zip(starts, size.ints(), x.shape)]
    return structure.slice_(x, start=tuple(starts), limit=tuple(ends))


@op("STRIDED_SLICE", like="Slice", on_codes=True, slices=False)
def strided_slice(
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """Python's `x[...]`. Each bit of a mask speaks of one item of the index."""
    items = list(zip(begin.ints(), end.ints(), strides.ints(), strict=True))
    skipped = x.ndim - len(items) + (new_axis_mask | ellipsis_mask).bit_count()
    axis, sizes = 0, []
    for at, (start, stop, step) in enumerate(items):
        if ellipsis_mask >> at & 1:
            sizes += x.shape[axis : axis + skipped]
            axis += skipped
        elif new_axis_mask >> at & 1:
            sizes.append(1)
        elif shrink_axis_mask >> at & 1:
            size = x.shape[checked_axis(axis, x.ndim)]
            if not -size <= (start := 0 if begin_mask >> at & 1 else start) < size:
                raise OpError(f"index {start} is out of range: axis {axis} has size {size}")
            x = slicing.slice_axis(x, axis, start % size, start % size + 1)
            axis += 1
        else:
            before, past = (0, _FAR) if step > 0 else (_FAR, -_FAR)
            stop = past if end_mask >> at & 1 else stop + start * offset
            x = slicing.slice_axis(x, axis, before if begin_mask >> at & 1 else start, stop, step)
            sizes.append(x.shape[axis])
            axis += 1
    return x.reshape((*sizes, *x.shape[axis:]))


@op("DYNAMIC_UPDATE_SLICE", on_codes=True)
def update_slice(x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    return dynamic_update_slice(x, update, *slicing.split_sizes(starts, [1] * x.ndim, 0))


@op("PAD", "PADV2", like="Pad")
def pad(x: Tensor, paddings: Tensor, value: Tensor | None = None, *, coding: Coding) -> Tensor:
    if min(widths := paddings.ints(), default=0) < 0:
        raise OpError(f"the paddings {widths} must not be negative")
    return slicing.pad(
        x, widths[::2], widths[1::2], value=zero_of(coding) if value is None else value
    )


@op("MIRROR_PAD", on_codes=True, moves="first", passes_all_on=True)
def mirror_pad(x: Tensor, paddings: Tensor, *, mode: str = "REFLECT") -> Tensor:
    widths = paddings.ints()
    for axis, pair in enumerate(zip(widths[::2], widths[1::2])):
        if any(pair):
            size = x.shape[checked_axis(axis, x.ndim)]
            if not all(0 <= width <= size for width in pair):
                raise OpError(
                    f"cannot mirror axis {axis} of size {size} by {pair[0]} and {pair[1]}"
                )
            sources = np.pad(np.arange(size), pair, "reflect" if mode == "REFLECT" else "symmetric")
            x = take(x, structure.constant(value=sources), axis=axis)
    return x
