"""Shrinks a tensor to a grid of cells without losing a lone NaN, Inf or spike."""

import math
from itertools import product

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.values import Array
from ..results.common import Shown
from ..results.pictures import Heatmap, Spread, Tile
from .distributions import drawable, sample, separate

MOST_CELLS = 1_000_000
TILE_GAP = 2  # Cells beside and above a tile, for a margin and its label.

_NARROWEST_TILE = 12
_LOWEST_TILE = 6
_MOST_TILES = 32
# An Inf or a huge value that fills this share is a mask: data beside it matters more.
_MASK_SHARE = 0.1


def heatmap(shown: Shown, rows: int, columns: int) -> Heatmap:
    if min(rows, columns) < 1 or rows * columns > MOST_CELLS:
        raise GraphdbgError(f"a heatmap has 1 to {MOST_CELLS} cells, not {rows} by {columns}")
    values = drawable(shown)
    ordinary, spread = separate(values)
    shape = values.shape
    axes = tuple(axis for axis, size in enumerate(shape) if size > 1)[-2:]
    leading = shape[: axes[0]] if axes else ()
    stack = values.reshape(math.prod(leading), -1, shape[axes[-1]] if axes else 1)
    block, across = _layout(stack.shape, rows, columns)
    middle = float(np.quantile(sample(ordinary), 0.5, method="lower")) if ordinary.size else 0

    def index(flat: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(min(flat, len(stack) - 1), leading)))

    tiles = tuple(
        Tile(index(at * block[0]), index((at + 1) * block[0] - 1), tuple(map(tuple, cells)))
        for at, cells in enumerate(_shrunk(stack, block, spread, middle).tolist())
    )
    return Heatmap(shown.name, shown.value.dtype.name, shape, spread, axes, block, across, tiles)


def _layout(shape: tuple[int, ...], rows: int, columns: int) -> tuple[tuple[int, ...], int]:
    """Chooses the block of elements for a cell, and how many matrices stand side by side.

    It shows as many matrices as it can, and then as much of each as it can.
    """
    count, height, width = shape
    best, layout = (1, 0), ((count, math.ceil(height / rows), math.ceil(width / columns)), 1)
    for across, down in product(range(1, min(count, _MOST_TILES) + 1), repeat=2):
        tall, wide = rows // down - TILE_GAP, (columns + TILE_GAP) // across - TILE_GAP
        is_legible = tall >= min(height, _LOWEST_TILE) and wide >= _NARROWEST_TILE
        if count == 1 or not is_legible or across * down > _MOST_TILES:
            continue
        block = tuple(
            math.ceil(size / room) for size, room in zip(shape, (across * down, tall, wide))
        )
        merit = math.ceil(count / block[0]), -max(block[1:]) - min(block[1:]) / (height + width)
        if merit >= best:
            best, layout = merit, (block, across)
    return layout


@np.errstate(over="ignore")
def _shrunk(stack: Array, block: tuple[int, ...], spread: Spread, middle: float) -> Array:
    """One value for each block: a NaN, Inf or huge one, else the furthest from the middle."""

    def by_block(function: np.ufunc, array: Array) -> Array:
        for axis, step in enumerate(block):
            if step > 1:
                array = function.reduceat(array, np.arange(0, array.shape[axis], step), axis)
        return array

    low, high = spread.min or 0, spread.max or 0
    above, below = stack > high, stack < low
    ordinary = np.where(above | below, np.nan, stack)
    least, most = by_block(np.fmin, ordinary), by_block(np.fmax, ordinary)
    cells = np.where(most - middle >= middle - least, most, least)
    if spread.huge or spread.inf:
        is_inf = np.isinf(stack)
        kinds = [side & kind for kind in (~is_inf, is_inf) for side in (below, above)]
        for chosen in sorted(kinds, key=lambda kind: -np.count_nonzero(kind)):
            found = by_block(np.fmax, np.where(chosen, stack, np.nan))
            is_mask = chosen.mean() >= _MASK_SHARE
            cells = np.where(np.isnan(cells) if is_mask else ~np.isnan(found), found, cells)
    return np.where(by_block(np.logical_or, np.isnan(stack)), np.nan, cells)
