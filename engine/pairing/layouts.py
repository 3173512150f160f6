"""The ways in which two models may hold one tensor: with axes transposed, split or merged."""

import math
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, permutations
from operator import mul
from typing import NamedTuple, TypeAlias

from ..values import Array

Shape: TypeAlias = tuple[int, ...]

_MOST_AXES = 5
_MOST_LAYOUTS = 24


class Layout(NamedTuple):
    """Splits the `source` shape's axes to `split`, puts them in `order`, and merges to `target`."""

    source: Shape
    split: Shape
    order: tuple[int, ...]
    target: Shape

    @property
    def is_plain(self) -> bool:
        """Whether the elements keep their order."""
        return self.order == tuple(range(len(self.order)))

    def is_like(self, other: "Layout") -> bool:
        """Whether both do the same."""
        walks = (_walk(layout.split, layout.order) for layout in (self, other))
        return self.target == other.target and next(walks) == next(walks)

    def apply(self, array: Array) -> Array:
        if self.is_plain and array.shape == self.target:
            return array
        return array.reshape(self.split).transpose(self.order).reshape(self.target)

    def undo(self, array: Array) -> Array:
        back = [self.order.index(axis) for axis in range(len(self.order))]
        moved = array.reshape([self.split[axis] for axis in self.order])
        return moved.transpose(back).reshape(self.source)


@lru_cache(maxsize=4096)
def layouts_between(source: Shape, target: Shape) -> tuple[Layout, ...]:
    """The simplest first. Both shapes must have as many elements."""
    sizes = {size for size in target if size > 1}
    ends = set(accumulate(target, mul)) - {1}
    found: dict[object, Layout] = {}
    splits = [tuple(size for size in source if size > 1)]
    for split in splits:
        if len(found) >= _MOST_LAYOUTS:
            break
        for order in permutations(range(len(split))) if len(split) <= _MOST_AXES else ():
            if ends <= set(accumulate((split[axis] for axis in order), mul)):
                found.setdefault(_walk(split, order), Layout(source, split, order, target))
        if len(split) < min(len(splits[0]) + 2, _MOST_AXES):
            splits += [finer for finer in _finer(split, sizes) if finer not in splits]
    flat = (math.prod(source),)
    found.setdefault(_walk(flat, (0,)), Layout(source, flat, (0,), target))
    return tuple(found.values())[:_MOST_LAYOUTS]


def _finer(shape: Shape, sizes: set[int]) -> Iterator[Shape]:
    """With one axis split into one of these sizes and the rest."""
    for axis, whole in enumerate(shape):
        for size in sorted(size for size in sizes if size < whole and whole % size == 0):
            for parts in (size, whole // size), (whole // size, size):
                yield *shape[:axis], *parts, *shape[axis + 1 :]


def _walk(split: Shape, order: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """The sizes and strides by which it reads the elements. Equal for layouts that do the same."""
    steps: list[tuple[int, int]] = []
    for axis in order:
        size, stride = split[axis], math.prod(split[axis + 1 :])
        if steps and steps[-1][1] == size * stride:
            size *= steps.pop()[0]
        steps += [(size, stride)] * (size > 1)
    return tuple(steps)


def channel_moves(source: Shape) -> list[Layout]:
    """The ways that take the channels from after the batch to the end, and back."""
    inner = range(1, len(source))
    orders = dict.fromkeys([(0, *inner[1:], 1), (0, len(source) - 1, *inner[:-1])])
    return [
        Layout(source, source, order, tuple(source[axis] for axis in order))
        for order in orders
        if len(source) > 2
    ]
