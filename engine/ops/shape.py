"""Ops that change a tensor's shape or the order of its axes, and keep its elements."""

import math
from collections.abc import Sequence

from ..errors import OpError
from ..primitives.checks import broadcast_shape, checked_axes, checked_axis, checked_choice
from ..primitives.structure import broadcast_in_dim
from ..tracing.tensor import Tensor
from ..values import format_shape
from .registry import op


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    """Repeats x to fill a shape, with the last axes lined up."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if x.ndim > len(shape):
        raise OpError(f"cannot broadcast {format_shape(x.shape)} to {format_shape(shape)}")
    dimensions = tuple(range(len(shape) - x.ndim, len(shape)))
    return broadcast_in_dim(x, shape=shape, dimensions=dimensions)


def require_broadcasts_to(role: str, x: Tensor, shape: Sequence[int]) -> None:
    pairs = zip(reversed(x.shape), reversed(shape))
    if x.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in pairs):
        raise OpError(
            f"{role} is {format_shape(x.shape)}, which does not broadcast to {format_shape(shape)}"
        )


def along_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped so that it broadcasts along one axis of a tensor."""
    return vector.reshape((vector.size, *[1] * (rank - 1 - checked_axis(axis, rank))))


def as_scalar(role: str, x: Tensor) -> Tensor:
    if x.size != 1:
        raise OpError(f"{role} must be a single value, not of shape {format_shape(x.shape)}")
    return x.reshape(())


@op("Identity", moves="first", view="plain", recodes="same")
def identity(x: Tensor | None = None) -> Tensor | None:
    return x


@op("Reshape", 5, moves="first", passes_all_on=True, view="if_in_order", reshapes=True)
def _reshape_5(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    if shape.ndim != 1:
        raise OpError(f"the shape must be a vector, but it has rank {shape.ndim}")
    return reshape(x, shape=shape.ints(), allowzero=allowzero)


@op("Reshape", 1, 4)
def reshape(x: Tensor, *, shape: Sequence[int], allowzero: int = 0) -> Tensor:
    """A size of -1 takes what is left, and 0 keeps the input's size unless `allowzero`."""
    sizes = list(shape)
    if 0 in sizes and not allowzero:
        if 0 in sizes[x.ndim :]:
            raise OpError(f"a 0 in {sizes} copies an axis that {format_shape(x.shape)} lacks")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1:
        raise OpError(f"the shape {list(shape)} may have one -1 and no other negative size")
    if -1 in sizes:
        total, known = x.size, -math.prod(sizes)
        if allowzero and total == known == 0:  # As in onnxruntime, the other axes then decide.
            total, known = math.prod(filter(None, x.shape)), -math.prod(filter(None, sizes))
        if known == 0 or total % known:
            raise OpError(
                f"cannot reshape {format_shape(x.shape)} ({x.size} elements) into {list(shape)}: "
                f"{total} does not divide by {known}"
            )
        sizes[sizes.index(-1)] = total // known
    return x.reshape(sizes)


@op("Flatten", moves="first", view="if_in_order")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if axis != x.ndim:
        axis = checked_axis(axis, x.ndim)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", 13, moves="first", passes_all_on=True, view="plain")
def _squeeze_13(x: Tensor, axes: Tensor | None = None) -> Tensor:
    return squeeze(x, axes=() if axes is None else axes.ints())


@op("Squeeze", 1, 12)
def squeeze(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    """Drops the given axes or, given none, every axis of size 1."""
    if not axes:
        return x.reshape([size for size in x.shape if size != 1])
    dropped = [checked_axis(axis, x.ndim) for axis in axes]
    for axis in dropped:
        if x.shape[axis] != 1:
            raise OpError(
                f"cannot squeeze axis {axis} of {format_shape(x.shape)}: "
                f"its size is {x.shape[axis]}, not 1"
            )
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


@op("Unsqueeze", 13, moves="first", passes_all_on=True, view="plain")
def _unsqueeze_13(x: Tensor, axes: Tensor) -> Tensor:
    return unsqueeze(x, axes=axes.ints())


@op("Unsqueeze", 1, 12)
def unsqueeze(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(checked_axes(axes, x.ndim + len(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@op("Transpose", moves="first", view="strided")
def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return x.transpose(range(x.ndim)[::-1] if perm is None else perm)


@op("Expand", 8, fills_shape=True, moves="first", passes_all_on=True, view="strided")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return broadcast_to(x, broadcast_shape(x.shape, shape.ints()))


@op("Tile", 6, fills_shape=True, moves="first")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = repeats.ints()
    if len(counts) != x.ndim or min(counts, default=0) < 0:
        raise OpError(f"the repeats {counts} must be one count for each of the {x.ndim} axes")
    if all(count == 1 for count in counts):
        return x
    pairs = list(zip(counts, x.shape))
    copies = broadcast_in_dim(
        x,
        shape=tuple(size for pair in pairs for size in pair),
        dimensions=tuple(range(1, 2 * x.ndim, 2)),
    )
    return copies.reshape([count * size for count, size in pairs])


def _image_shape(x: Tensor, blocksize: int) -> tuple[int, ...]:
    if x.ndim != 4 or blocksize < 1:
        raise OpError(f"needs rank 4 and a positive blocksize, not {x.ndim} and {blocksize}")
    return x.shape


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    depth, left_over = divmod(channels, blocksize**2)
    if left_over:
        raise OpError(f"{channels} channels do not divide into blocks of {blocksize**2}")
    layouts = {
        "DCR": ((blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)),
        "CRD": ((depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
    }
    parts, order = checked_choice("mode", mode, layouts)
    blocks = x.reshape((batch, *parts, height, width)).transpose(order)
    return blocks.reshape((batch, depth, height * blocksize, width * blocksize))


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = _image_shape(x, blocksize)
    if height % blocksize or width % blocksize:
        raise OpError(f"an image of {height} x {width} does not divide into blocks of {blocksize}")
    rows, columns = height // blocksize, width // blocksize
    order = checked_choice("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    blocks = x.reshape((batch, channels, rows, blocksize, columns, blocksize)).transpose(order)
    return blocks.reshape((batch, channels * blocksize**2, rows, columns))
