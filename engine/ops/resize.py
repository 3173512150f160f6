"""Resize and Upsample: one axis at a time, through tables of sources and weights."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..primitives.checks import checked_axes, checked_choice
from ..primitives.elementwise import clamp, maximum, minimum, round_nearest_even, select
from ..primitives.indexing import take
from ..primitives.reductions import reduce_sum
from ..primitives.structure import constant
from ..tracing.tensor import Tensor
from ..values import Array, format_shape
from .registry import op
from .shape import along_axis
from .slicing import pad

Distance = TypeVar("Distance", Array, Tensor)


class _Axis(NamedTuple):
    """An axis of `size` becomes one of `length`. `start` and `end` crop it, as fractions."""

    number: int
    size: int
    length: int
    scale: float
    start: float
    end: float


def _half_pixel(at: Array, axis: _Axis) -> Array:
    return (at + 0.5) / axis.scale - 0.5


def _centred_half_pixel(at: Array, axis: _Axis) -> Array:
    scale = np.float32(axis.scale)
    offset = axis.size / 2 * (1 - axis.length / (scale * axis.size))
    return (offset + (at.astype(np.float64) + 0.5) / scale - 0.5).astype(np.float32)


def _cropped(at: Array, axis: _Axis) -> Array:
    last = axis.size - 1
    if axis.length == 1:
        return at + (axis.start + axis.end) / 2 * last
    return axis.start * last + at * (axis.end - axis.start) * last / (axis.length - 1)


# Where in the input each position of the result lies.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _centred_half_pixel,
    "pytorch_half_pixel": lambda at, axis: _half_pixel(at, axis) if axis.length > 1 else at,
    "align_corners": lambda at, axis: at * (axis.size - 1) / max(axis.length - 1, 1),
    "asymmetric": lambda at, axis: at / axis.scale,
    "tf_half_pixel_for_nn": lambda at, axis: (at + 0.5) / axis.scale,
    "tf_crop_and_resize": _cropped,
}
_TIE = 0.5 + 1e-6  # As in onnxruntime, a half that rounding has moved a little is still a tie.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.floor(at) + (at % 1 > _TIE),
    "round_prefer_ceil": lambda at: np.ceil(at) - (-at % 1 > _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}


def cubic_weights(distance: Distance, a: float) -> tuple[Distance, Distance]:
    """Keys' cubic kernel: its piece for distances up to 1, and its piece from 1 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * a


@op("Resize", 11, resizes=True)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    transformation = coordinate_transformation_mode
    locate = checked_choice("coordinate_transformation_mode", transformation, _COORDINATES)
    rounding = checked_choice("nearest_mode", nearest_mode, _ROUNDINGS)
    radius = checked_choice("mode", mode, _RADII)
    crops = locate is _cropped
    numbers = checked_axes(axes or range(x.ndim), x.ndim)
    plan = _plan(x, numbers, roi if crops else None, scales, sizes, keep_aspect_ratio_policy)
    if not x.size:  # Only its shape changes, which needs no tables.
        growth = {axis.number: axis.length - axis.size for axis in plan}
        return pad(x, [0] * x.ndim, [growth.get(number, 0) for number in range(x.ndim)])

    y = _interpolable(x) if radius and plan else x
    # In float32, as runtimes do it: that decides which neighbour is the nearest in a tie.
    located = [(axis, locate(np.arange(axis.length, dtype=np.float32), axis)) for axis in plan]
    for axis, at in located:
        if radius:
            stretch = max(1 / axis.scale, 1) if antialias else 1
            taps = _taps(at, axis.size, radius, stretch, cubic_coeff_a, exclude_outside)
            y = _weighted_sum(y, axis.number, *taps)
        else:
            y = take(y, constant(value=_clipped(rounding(at), axis.size)), axis=axis.number)
    if crops:
        y = _extrapolated(y, located, extrapolation_value)
    # onnxruntime truncates integers after plain linear interpolation, and rounds otherwise.
    return _narrowed(y, x.dtype, rounds=bool(antialias) or mode == "cubic")


def _interpolable(x: Tensor) -> Tensor:
    return x.astype(dtypes.FLOAT64) if x.dtype in dtypes.INTEGERS else x.widened()


def _narrowed(y: Tensor, dtype: dtypes.DType, rounds: bool) -> Tensor:
    if y.dtype != dtype and dtype in dtypes.INTEGERS:
        lowest, highest = dtypes.finite_range(dtype)
        y = clamp(lowest, round_nearest_even(y) if rounds else y, highest)
    return y.astype(dtype)


def _extrapolated(y: Tensor, located: Sequence[tuple[_Axis, Array]], value: float) -> Tensor:
    for axis, at in located:
        outside = (at < 0) | (at > axis.size - 1)
        if outside.any():
            y = select(along_axis(constant(value=outside), axis.number, y.ndim), value, y)
    return y


def _numbers(name: str, given: Tensor | None, count: int) -> list[Any]:
    """The `count` numbers of an optional input. There are none if it is omitted or empty."""
    if given is None or not given.size:
        return []
    if given.size != count:
        raise OpError(f"{name} has {given.size} entries, but the resized axes need {count}")
    return given.read().ravel().tolist()


def _plan(
    x: Tensor,
    numbers: Sequence[int],
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    policy: str,
) -> list[_Axis]:
    """The axes that change. Those that shrink come first, to keep what lies between small."""
    count, old = len(numbers), [x.shape[number] for number in numbers]
    factors, lengths = _numbers("scales", scales, count), _numbers("sizes", sizes, count)
    if bool(factors) == bool(lengths):
        raise OpError("exactly one of scales and sizes must be given")
    if lengths:
        factors, lengths = _fitted(old, lengths, policy)
    elif all(0 < factor < math.inf for factor in factors):
        lengths = [int(np.float32(factor * size)) for factor, size in zip(factors, old)]
    else:
        raise OpError(f"the scales {factors} must be positive and finite")
    kept = [size for number, size in enumerate(x.shape) if number not in numbers]
    if x.size:
        ensure_fits([max(length, 1) for length in kept + lengths], x.dtype)
    crop = _numbers("roi", roi, 2 * count) or [0] * count + [1] * count
    axes = map(_Axis, numbers, old, lengths, factors, crop[:count], crop[count:])
    changed = [
        axis
        for axis in axes
        if (axis.start, axis.end) != (0, 1) or (axis.scale != 1 and lengths != old)
    ]
    return sorted(changed, key=lambda axis: (axis.scale, -axis.number))


def _fitted(old: list[int], lengths: list[int], policy: str) -> tuple[list[float], list[int]]:
    """The scales and lengths to use, given the wanted lengths and the aspect ratio policy."""
    if any(length < 0 or (length == 0) != (size == 0) for size, length in zip(old, lengths)):
        raise OpError(f"cannot resize {format_shape(old)} to {format_shape(lengths)}")
    factors = [length / size if size else 1 for size, length in zip(old, lengths)]
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    choose = checked_choice("keep_aspect_ratio_policy", policy, policies)
    if choose is None:
        return factors, lengths
    factor = choose(factors)
    return [factor] * len(old), [int(factor * size + 0.5) for size in old]


def _clipped(positions: Array, size: int) -> Array:
    return positions.clip(0, size - 1).astype(dtypes.INT64)


def _taps(
    at: Array, size: int, radius: int, stretch: float, a: float, exclude_outside: int
) -> tuple[Array, Array]:
    """The sources and their weights, as [tap, position]. Antialiasing stretches the kernel."""
    reach = math.ceil(radius * stretch) if at.size else radius
    sources = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    distance = np.minimum(np.abs(sources - at) / stretch, radius)
    weights = 1 - distance if radius == 1 else np.where(distance <= 1, *cubic_weights(distance, a))
    if exclude_outside:
        weights = np.where((sources >= 0) & (sources < size), weights, 0)
    # 0 * inf is NaN, so taps without weight join the heaviest one and share its weight.
    heaviest = weights.argmax(0), np.arange(at.size)
    sharing = weights == 0
    sharing[heaviest] = True
    sources = np.where(sharing, sources[heaviest], sources)
    weights = np.where(sharing, weights[heaviest] / sharing.sum(0), weights)
    return _clipped(sources, size), weights / weights.sum(0)


def _weighted_sum(x: Tensor, axis: int, sources: Array, weights: Array) -> Tensor:
    neighbours = take(x, constant(value=sources), axis=axis)
    aligned = weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    return reduce_sum(neighbours * constant(value=aligned), axes=(axis,))


@op("Upsample", 9, 9)
@op("Resize", 10, 10)
def _resize_10(x: Tensor, scales: Tensor, *, mode: str = "nearest") -> Tensor:
    """The nearest neighbour is the next one on an axis that shrinks, else the previous one."""
    resized = partial(resize, coordinate_transformation_mode="asymmetric", mode=mode)
    if mode == "nearest" and min(_numbers("scales", scales, x.ndim), default=1) < 1:
        x = resized(x, None, minimum(scales, 1), nearest_mode="ceil")
        scales = maximum(scales, 1)
    return resized(x, None, scales, nearest_mode="floor")


@op("Upsample", 7, 8)
def _upsample_7(x: Tensor, *, scales: Sequence[float], mode: str = "nearest") -> Tensor:
    return _resize_10(x, constant(value=np.array(scales, np.float32)), mode=mode)
