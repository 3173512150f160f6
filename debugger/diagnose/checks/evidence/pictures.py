"""What a picture looks like, and the usual ways to mend an input that was prepared wrongly."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .....engine.values import Array
from ....lookup.names import quoted

_SMALLEST_SIDE = 8
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


class Repair(NamedTuple):
    assignment: str  # As `set` takes it.
    words: str
    handicap: float = 0  # For one that would fit many inputs by chance.


def channel_axis(value: Array) -> int | None:
    """Of a batch of pictures. None for anything else."""
    for axis, sides in ((1, value.shape[2:]), (3, value.shape[1:3])) if value.ndim == 4 else ():
        if value.shape[axis] in (1, 3, 4) and min(sides) >= _SMALLEST_SIDE:
            return axis
    return None


def _roughness(value: Array, axis: int) -> float:
    """How far neighbouring pixels are apart, as a share of how far any two are: 1 for noise."""
    planes = np.moveaxis(value[:4], axis, 1)
    steps = sum(float(np.square(np.diff(planes, axis=side)).mean()) for side in (2, 3))
    return steps / (4 * float(value[:4].var()) + 1e-30)


def is_noise(value: Array) -> bool:
    """Whether it looks like randn() or rand(), which stand in for data."""
    if (axis := channel_axis(value)) and _roughness(value, axis) < 0.8:
        return False
    mean, deviation, slack = value.mean(), value.std(), 4 / np.sqrt(value.size)
    usual = ((0, 1), (0.5, 12**-0.5))
    return any(abs(mean - m) < slack * s and abs(deviation / s - 1) < slack for m, s in usual)


def unscrambling(name: str, value: Array) -> Repair | None:
    if (axis := channel_axis(value)) is None:
        return None
    rows, channels = len(value), value.shape[axis]
    height, width = (size for at, size in enumerate(value.shape) if at not in (0, axis))
    if axis == 1:
        ways = [((rows, height, width, channels), (0, 3, 1, 2))]
        ways += [((rows, channels, width, height), (0, 1, 3, 2))]
    else:
        ways = [((rows, channels, height, width), (0, 2, 3, 1))]
        ways += [((rows, width, height, channels), (0, 2, 1, 3))]
    given = _roughness(value, axis)
    for shape, order in ways:
        mended = _roughness(value.reshape(shape).transpose(order), axis)
        if mended < min(given / 2, 0.5):
            text = quoted(name)
            words = f"make it from the array of {list(shape)} by transpose{order}, not by a reshape"
            return Repair(f"{text} = {text}.reshape({shape}).transpose({order})", words)
    return None


def rescalings(name: str, value: Array, *, is_far: bool) -> Iterator[Repair]:
    """Unless it `is_far` off, only those that its range suggests."""
    text, axis = quoted(name), channel_axis(value)
    is_colour = axis is not None and value.shape[axis] == 3
    least, most = float(value.min()), float(value.max())
    ways = [(text, "")] * is_colour
    if is_far and most > 1:
        ways += [(f"{text} / {n}", f"divide it by {n}") for n in (255, 32768)]
    elif is_far:
        ways += [(f"{text} * {n}", f"multiply it by {n}") for n in (255, 32768)]
    if axis and least >= 0 and most <= 255:
        unit, first = (text, "") if most <= 1 else (f"{text} / 255", "divide it by 255, then ")
        ways.append((f"{unit} * 2 - 1", f"{first}scale it to run from -1 to 1"))
        if is_colour:
            mean, deviation = (_along(numbers, axis, 4) for numbers in _IMAGENET)
            words = f"{first}normalise it by ImageNet's mean {_IMAGENET[0]} and std {_IMAGENET[1]}"
            ways.append((f"({unit} - {mean}) / {deviation}", words))
    for expression, words in ways:
        if words:
            yield Repair(f"{text} = {expression}", words)
        if is_colour:
            swapped = expression.replace(text, f"{text}[{':, ' * int(axis or 0)}::-1]", 1)
            swap = "swap its red and blue channels (BGR and RGB)"
            yield Repair(f"{text} = {swapped}", f"{swap}, then {words}" if words else swap, 0.1)
    if is_far:
        over = ", axis=0" if value.ndim == 2 and len(value) >= 4 else ""
        standard = f"({text} - mean({text}{over})) / (std({text}{over}) + 1e-12)"
        words = "standardise it, by the mean and standard deviation of the training data"
        yield Repair(f"{text} = {standard}", words, 0.3)


def _along(numbers: list[float], axis: int, rank: int) -> str:
    return f"array({numbers}){'[:, None, None]' * (axis != rank - 1)}"
