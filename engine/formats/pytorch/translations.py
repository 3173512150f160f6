"""torch's `prims` as our primitives, with the few ATen ops that torch has no decomposition for.

A translation takes torch's own result, for its shape and dtype, and then the op's arguments in
the order of its schema. It may give only the first results.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import dtypes
from ...primitives import (
    contraction,
    convolution,
    elementwise,
    indexing,
    reductions,
    structure,
    windows,
)
from ...tracing.tensor import PRIMITIVES, Tensor, literal
from .arrays import numpy_dtype

TRANSLATIONS: dict[str, Callable[..., Any]] = {}


class Untranslatable(Exception):
    """These arguments have no translation, so the op stays whole."""


def _translates(names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        TRANSLATIONS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def _dtype(like: torch.Tensor) -> dtypes.DType:
    return numpy_dtype(like.dtype)


def _is_number(operand: Any, number: float) -> bool:
    return not isinstance(operand, Tensor) and operand == number


# Element by element.

_SAME_NAME = """
    abs acos acosh add asin asinh atan atanh ceil cos cosh erf exp expm1 floor log log1p maximum
    minimum pow rsqrt shift_left sign sin sinh sqrt tan tanh
"""
_RENAMED = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor", "not")},
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "fmod": "remainder",
    "neg": "negate",
    "round": "round_nearest_even",
    "shift_right_arithmetic": "shift_right",
}


def _same_dtype(operands: Sequence[Any], dtype: dtypes.DType) -> list[Tensor]:
    """torch lets a number, or a tensor of no axes, stand beside a tensor of another dtype."""
    return [x.astype(dtype) if isinstance(x, Tensor) else literal(x, dtype) for x in operands]


def _elementwise(name: str) -> Callable[..., Tensor]:
    def translate(like: torch.Tensor, *operands: Any) -> Tensor:
        # The decompositions multiply by `alpha` and `beta` even when those are 1.
        others = [operand for operand in operands if not _is_number(operand, 1)]
        if name == "multiply" and len(others) == 1:
            return others[0]
        return PRIMITIVES[name](*_same_dtype(operands, _dtype(like)))

    return translate


def _comparison(direction: str) -> Callable[..., Tensor]:
    return lambda like, x, y: elementwise.compare(x, y, direction=direction)


TRANSLATIONS |= {f"prims.{theirs}": _elementwise(ours) for theirs, ours in _RENAMED.items()}
TRANSLATIONS |= {f"prims.{n}": _comparison(n.upper()) for n in ("eq", "ne", "lt", "le", "gt", "ge")}
TRANSLATIONS |= {
    "prims.reciprocal": lambda like, x: 1 / x,
    "prims.log2": lambda like, x: elementwise.log(x) / math.log(2),
    "prims.log10": lambda like, x: elementwise.log(x) / math.log(10),
    "prims.exp2": lambda like, x: elementwise.pow_(2, x),
    "prims.isfinite": lambda like, x: elementwise.abs_(x) < math.inf,
    "prims.convert_element_type": lambda like, x, dtype: x.astype(_dtype(like)),
}


@_translates("prims.where")
def _where(like: torch.Tensor, condition: Tensor, *sides: Any) -> Tensor:
    return elementwise.select(condition, *_same_dtype(sides, _dtype(like)))


# Numbers and new tensors.


@_translates("aten._local_scalar_dense aten.item prims.item")
def _read(like: Any, x: Tensor) -> list[Tensor]:
    x.read()
    return []


@_translates("""
    prims.fill aten.fill.Scalar aten.full aten.full_like aten.new_full aten.scalar_tensor
    aten.zeros aten.zeros_like aten.new_zeros aten.ones aten.ones_like aten.new_ones
""")
def _full(like: torch.Tensor, *options: Any) -> Tensor:
    return _filled(like, like.reshape(-1)[0].item() if like.numel() else 0)


@_translates("aten.empty aten.empty_like aten.empty_strided aten.empty_permuted aten.new_empty")
def _empty(like: torch.Tensor, *options: Any) -> Tensor:
    return _filled(like, 0)


def _filled(like: torch.Tensor, value: Any) -> Tensor:
    return _spread(literal(value, _dtype(like)), tuple(like.shape))


@_translates("prims.iota")
def _iota(like: torch.Tensor, length: int, start: int, step: int, *options: Any) -> Tensor:
    numbers = PRIMITIVES["iota"](length=length, dtype=_dtype(like))
    numbers = numbers if step == 1 else numbers * step
    return numbers + start if start else numbers


# Moving elements. torch decomposes most views into strides, which say nothing to a reader.


@_translates("""
    aten.view aten._unsafe_view aten._reshape_alias aten.squeeze aten.unsqueeze aten.detach
    aten.squeeze_ aten.unsqueeze_ aten.detach_
    aten.alias aten.clone aten.lift_fresh aten.lift_fresh_copy prims.reshape prims.collapse_view
    prims.split_dim prims.squeeze prims.view_of prims.clone prims.copy_strided prims.device_put
""")
def _reshape(like: torch.Tensor, x: Tensor, *options: Any) -> Tensor:
    return x.reshape(like.shape)


@_translates("aten.as_strided")
def _restride(like: torch.Tensor, x: Tensor, *options: Any) -> Tensor:
    if x.size != like.numel() or not like.is_contiguous():
        raise Untranslatable
    return x.reshape(like.shape)


@_translates("prims.copy_to aten.copy_ aten.copy")
def _copy(like: torch.Tensor, target: Tensor, source: Tensor, *options: Any) -> Tensor:
    axes = range(like.ndim - source.ndim, like.ndim)
    return _broadcast(like, source.astype(_dtype(like)), like.shape, axes)


@_translates("prims.broadcast_in_dim")
def _broadcast(like: torch.Tensor, x: Tensor, shape: Any, dimensions: Sequence[int]) -> Tensor:
    if x.size == like.numel():
        return x.reshape(like.shape)
    return structure.broadcast_in_dim(x, shape=tuple(like.shape), dimensions=tuple(dimensions))


def _sliced(x: Tensor, axis: int, start: int | None, end: int | None, step: int = 1) -> Tensor:
    first, limit, _ = slice(start, end).indices(x.shape[axis])
    starts, limits, strides = [0] * x.ndim, list(x.shape), [1] * x.ndim
    starts[axis], limits[axis], strides[axis] = first, max(first, limit), step
    return structure.slice_(x, start=starts, limit=limits, strides=strides if step > 1 else None)


@_translates("aten.select.int")
def _select(like: torch.Tensor, x: Tensor, axis: int, index: int) -> Tensor:
    return _sliced(x, axis, index, index + 1 or None).reshape(like.shape)


@_translates("aten.split_with_sizes aten.unsafe_split_with_sizes")
def _split(like: torch.Tensor, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    ends = [sum(sizes[: at + 1]) for at in range(len(sizes))]
    return [_sliced(x, axis, end - size, end) for size, end in zip(sizes, ends)]


@_translates("aten.constant_pad_nd")
def _pad(like: torch.Tensor, x: Tensor, pads: Sequence[int], value: Any) -> Tensor:
    edges = [*pads, *[0] * (2 * x.ndim - len(pads))]
    return structure.pad(x, value, low=edges[-2::-2], high=edges[::-2])


@_translates("aten.index.Tensor aten._unsafe_index.Tensor")
def _index(like: torch.Tensor, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    if len(given) == 1:
        [(axis, index)] = given.items()
        if index.dtype != dtypes.BOOL:
            return indexing.take(x, index, axis=axis)
    return indexing.take_nd(x, _rows(indices))


@_translates("aten.index_put.default aten.index_put_.default aten._unsafe_index_put")
def _index_put(
    like: torch.Tensor, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool
) -> Tensor:
    rows = _rows(indices)
    updates = _spread(values, (*rows.shape[:-1], *x.shape[len(indices) :]))
    return indexing.put_nd(x, rows, updates, combine="add" if adds else "replace")


def _rows(indices: Sequence[Tensor | None]) -> Tensor:
    """The indices of the first axes, side by side."""
    columns = [index for index in indices if index is not None and index.dtype != dtypes.BOOL]
    if len(columns) < len(indices):
        raise Untranslatable
    shape = tuple(torch.broadcast_shapes(*(column.shape for column in columns)))
    columns = [_spread(column, shape).reshape((*shape, 1)) for column in columns]
    return structure.concatenate(*columns, axis=-1) if len(columns) > 1 else columns[0]


def _spread(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    axes = tuple(range(len(shape) - x.ndim, len(shape)))
    return x if x.shape == shape else structure.broadcast_in_dim(x, shape=shape, dimensions=axes)


TRANSLATIONS |= {
    "prims.transpose": lambda like, x, order: x.transpose(order),
    "prims.rev": lambda like, x, axes: structure.reverse(x, axes=tuple(axes)),
    "prims.cat": lambda like, parts, axis: structure.concatenate(*parts, axis=axis),
    "aten.slice.Tensor": lambda like, *arguments: _sliced(*arguments),
    "aten.index_select": lambda like, x, axis, index: indexing.take(x, index, axis=axis),
    "aten.gather": lambda like, x, axis, index, *_: indexing.take_along_axis(x, index, axis=axis),
    "aten.scatter.src": lambda like, x, axis, index, updates: indexing.put_along_axis(
        x, index, updates, axis=axis
    ),
    "aten.scatter.value": lambda like, x, axis, index, value: indexing.put_along_axis(
        x, index, _spread(literal(value, x.dtype), index.shape), axis=axis
    ),
    "aten.scatter_add": lambda like, x, axis, index, updates: indexing.put_along_axis(
        x, index, updates, axis=axis, combine="add"
    ),
}


# Reductions and products.


def _reduction(name: str) -> Callable[..., Tensor]:
    def translate(like: torch.Tensor, x: Tensor, axes: Sequence[int], *options: Any) -> Tensor:
        return PRIMITIVES[name](x.astype(_dtype(like)), axes=tuple(axes))

    return translate


@_translates("prims.var")
def _variance(
    like: torch.Tensor, x: Tensor, axes: Sequence[int], correction: float, *options: Any
) -> Tensor:
    axes, count = tuple(axes), math.prod(x.shape[axis] for axis in axes)
    centred = x - reductions.reduce_sum(x, axes=axes, keepdims=True) / count
    return reductions.reduce_sum(centred * centred, axes=axes) / max(count - correction, 0)


def _extreme(name: str) -> Callable[..., list[Tensor]]:
    return lambda like, x, axis, keep: [
        PRIMITIVES[f"reduce_{name}"](x, axes=(axis,), keepdims=keep),
        PRIMITIVES[f"arg{name}"](x, axis=axis, keepdims=keep),
    ]


TRANSLATIONS |= {
    "prims.sum": _reduction("reduce_sum"),
    "prims.prod": _reduction("reduce_prod"),
    "prims.amax": _reduction("reduce_max"),
    "prims.amin": _reduction("reduce_min"),
    "aten.max.default": lambda like, x: reductions.reduce_max(x, axes=tuple(range(x.ndim))),
    "aten.min.default": lambda like, x: reductions.reduce_min(x, axes=tuple(range(x.ndim))),
    "aten.max.dim": _extreme("max"),
    "aten.min.dim": _extreme("min"),
    "aten.argmax": lambda like, x, axis, keep: reductions.argmax(x, axis=axis, keepdims=keep),
    "aten.argmin": lambda like, x, axis, keep: reductions.argmin(x, axis=axis, keepdims=keep),
    "aten.cumsum": lambda like, x, axis, _: reductions.cumsum(x.astype(_dtype(like)), axis=axis),
    "aten.mm.default": lambda like, x, y: contraction.dot_general(x, y, contracting=((1,), (0,))),
    "aten.bmm.default": lambda like, x, y: contraction.dot_general(
        x, y, contracting=((2,), (1,)), batch=((0,), (0,))
    ),
}


def _per_axis(numbers: Sequence[int], count: int) -> tuple[int, ...]:
    return tuple(numbers) * (count // len(numbers))


@_translates("aten.convolution")
def _convolution(
    like: torch.Tensor, x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor:
    strides, padding, dilations = (_per_axis(numbers, x.ndim - 2) for numbers in rest[:3])
    is_transposed, _, groups = rest[3:]
    if is_transposed:
        raise Untranslatable
    result = convolution.convolution(
        x.widened(),
        w.widened(),
        strides=strides,
        padding=tuple((size, size) for size in padding),
        rhs_dilation=dilations,
        feature_group_count=groups,
    )
    if bias is not None:
        result += bias.widened().reshape((bias.size, *[1] * (x.ndim - 2)))
    return result.astype(x.dtype)


@_translates("aten.max_pool2d_with_indices aten.max_pool2d")
def _max_pool(like: torch.Tensor, x: Tensor, window: Any, strides: Any, *rest: Any) -> Tensor:
    def all_axes(numbers: Sequence[int], others: int) -> tuple[int, ...]:
        return (others,) * (x.ndim - 2) + _per_axis(numbers, 2)

    return windows.reduce_window(
        x,
        reducer="maximum",
        window_dimensions=all_axes(window, 1),
        window_strides=all_axes(strides or window, 1),
        padding=tuple((size, size) for size in all_axes(rest[0], 0)),
        window_dilations=all_axes(rest[1], 1),
    )
