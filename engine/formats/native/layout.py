"""The ops that give, pass on, cut, join and index tensors."""

from collections.abc import Sequence

from ... import dtypes
from ...errors import OpError
from ...ir.definition import OpFunction
from ...ops import indexing, shape, slicing
from ...primitives import structure
from ...primitives.checks import checked_axes, checked_axis
from ...primitives.elementwise import select
from ...tracing.tensor import Tensor
from ...values import Array, describe
from .promotion import promoted


def _constant(*, value: Array | None) -> Tensor | None:
    return None if value is None else structure.constant(value=value)


def _pass_on(*values: Tensor | None) -> tuple[Tensor | None, ...]:
    return values


def _reshape(x: Tensor, **attrs: Sequence[int]) -> Tensor:
    return shape.reshape(x, shape=attrs["shape"], allowzero=1)


def _transpose(x: Tensor, *, dims: Sequence[int] | None) -> Tensor:
    if dims is None:
        return shape.transpose(x)
    order = list(range(x.ndim))
    if len(dims) == 2:
        first, second = (checked_axis(dim, x.ndim) for dim in dims)
        order[first], order[second] = second, first
    elif len(dims) == x.ndim:
        order = checked_axes(dims, x.ndim)
    else:
        raise OpError(f"dims {list(dims)} must be two axes to swap, or all {x.ndim} axes")
    return x.transpose(order)


def _squeeze(x: Tensor, *, dims: Sequence[int] | None) -> Tensor:
    axes = range(x.ndim) if dims is None else checked_axes(dims, max(x.ndim, 1))
    return x.reshape([size for axis, size in enumerate(x.shape) if size != 1 or axis not in axes])


def _unsqueeze(x: Tensor, *, dims: Sequence[int]) -> Tensor:
    return shape.unsqueeze(x, axes=dims)


def _slice(x: Tensor, *, ranges: Sequence[tuple[int | None, int | None, int]]) -> Tensor:
    if len(ranges) > x.ndim:
        raise OpError(f"there are {len(ranges)} ranges, but {describe(x.value)} has {x.ndim} axes")
    kept = [range(size)[slice(*bounds)] or range(0) for size, bounds in zip(x.shape, ranges)]
    return slicing.slice_axes(
        x,
        starts=[axis.start for axis in kept],
        # Going backwards, a stop of -1 means past the first element.
        ends=[axis.stop if axis.stop >= 0 else -size - 1 for axis, size in zip(kept, x.shape)],
        steps=[axis.step for axis in kept],
    )


def _concat(*tensors: Tensor, axis: int) -> Tensor:
    checked_axis(axis, tensors[0].ndim)
    return slicing.concat(*promoted(*tensors), axis=axis)


def _split(
    x: Tensor,
    *,
    sections: Sequence[int] | int | None,
    size: int | None,
    dim: int,
    output_count: int,
) -> list[Tensor]:
    length = x.shape[checked_axis(dim, x.ndim)]
    if size is not None:
        pieces = max(-(-length // size), 1)
        if pieces != output_count:
            raise OpError(
                f"axis {dim} of size {length} makes {pieces} pieces of {size}, "
                f"but the node has {output_count} outputs"
            )
        sections = [min(size, length - piece * size) for piece in range(pieces)]
    elif not isinstance(sections, Sequence):
        least, longer = divmod(length, output_count)
        sections = [least + (piece < longer) for piece in range(output_count)]
    return slicing.split_sizes(x, sections, dim)


def _gather(x: Tensor, index: Tensor, *, dim: int) -> Tensor:
    with indexing.from_zero(index, x) as positions:
        return indexing.gather_elements(x, positions, axis=dim)


def _scatter(x: Tensor, index: Tensor, src: Tensor, *, dim: int) -> Tensor:
    if src.ndim == 0:
        src = shape.broadcast_to(src.astype(x.dtype), index.shape)
    elif src.ndim == index.ndim:  # What lies beyond the index is not used.
        src = slicing.slice_axes(src, starts=(0,) * src.ndim, ends=index.shape)
    with indexing.from_zero(index, x) as positions:
        return indexing.scatter_elements(x, positions, src, axis=dim)


def _merge(*values: Tensor | None, mode: str, axis: int) -> Tensor:
    present = [value for value in values if value is not None]
    if mode == "phi":
        if not present:
            raise OpError("every input is none")
        return present[0]
    if len(present) < len(values):
        raise OpError(f"input {values.index(None)} is none, which only the mode phi skips")
    if mode == "select":
        return select(present[0].astype(dtypes.BOOL), *promoted(*present[1:]))
    if mode == "stack":
        present = [shape.unsqueeze(value, axes=(axis,)) for value in present]
    return _concat(*present, axis=axis)


FUNCTIONS: dict[str, OpFunction] = {
    "input": _pass_on,
    "parameter": _pass_on,
    "constant": _constant,
    "nop": _pass_on,
    "reshape": _reshape,
    "transpose": _transpose,
    "squeeze": _squeeze,
    "unsqueeze": _unsqueeze,
    "slice": _slice,
    "concat": _concat,
    "split": _split,
    "gather": _gather,
    "scatter": _scatter,
    "merge": _merge,
}
