"""How a converted weight is made from the source's weights, as a value that can be varied."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from .....engine import dtypes
from .....engine.ir.graph import Graph
from .....engine.values import Array

Shape = tuple[int, ...]


class Sheet(NamedTuple):
    """A matrix: a weight, or one of a stack of experts. A vector counts as one column."""

    weight: str
    number: int = 0
    is_transposed: bool = False


class Rows(NamedTuple):
    """Some rows of sheets that are laid end to end."""

    sheets: tuple[Sheet, ...]
    order: Sequence[int]  # A range wherever one will do, so that equal orders compare equal.


class Making(NamedTuple):
    stack: tuple[Rows, ...]  # One for each sheet of the converted weight.
    factor: float = 1.0
    offset: float = 0.0
    bias: str | None = None  # The source's, to be added to the result, as the file has none.

    @property
    def sources(self) -> list[str]:
        return [*dict.fromkeys(sheet.weight for rows in self.stack for sheet in rows.sheets)]

    def reordered(self, change: Callable[[Sequence[int]], Iterable[int]]) -> "Making":
        stack = (Rows(sheets, as_order(change(order))) for sheets, order in self.stack)
        return self._replace(stack=tuple(stack))

    def with_sheets(self, change: Callable[[Sheet], Sheet]) -> "Making":
        stack = (Rows(tuple(map(change, sheets)), order) for sheets, order in self.stack)
        return self._replace(stack=tuple(stack))


class Weights:
    """Those of one graph that hold real numbers, and that it uses."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        used = {name: graph.types[name] for name in graph.weights if name in graph.consumers}
        shapes = {
            name: cast(Shape, x.shape) for name, x in used.items() if x.dtype in dtypes.FLOATS
        }
        self.shapes = {name: shape for name, shape in shapes.items() if math.prod(shape) > 1}
        self.read = lru_cache(maxsize=4)(graph.constants.__getitem__)  # It may dequantise.

    def stacked(self, name: str) -> tuple[int, int, int]:
        """How many sheets it has, and their rows and columns."""
        sizes = [size for size in self.shapes[name] if size > 1]
        *outer, rows, columns = sizes if len(sizes) > 1 else (*sizes, 1)
        return math.prod(outer), rows, columns

    def size_of(self, sheet: Sheet) -> tuple[int, int]:
        _, rows, columns = self.stacked(sheet.weight)
        return (columns, rows) if sheet.is_transposed else (rows, columns)

    def sheet(self, sheet: Sheet) -> Array:
        matrix = self.read(sheet.weight).reshape(self.stacked(sheet.weight))[sheet.number]
        return matrix.T if sheet.is_transposed else matrix

    def rows(self, rows: Rows) -> Array:
        return _picked(_joined([*map(self.sheet, rows.sheets)]), rows.order)

    def made(self, making: Making, shape: Shape) -> Array:
        """In float32, and where it can be without a copy."""
        array = _joined([*map(self.rows, making.stack)]).astype(np.float32, copy=False)
        if (making.factor, making.offset) != (1, 0):
            array = array * np.float32(making.factor) + np.float32(making.offset)
        return array.reshape(shape)

    def bias_of(self, making: Making) -> Array:
        assert making.bias is not None
        return _picked(self.read(making.bias).ravel(), making.stack[0].order).astype(np.float32)


def as_order(rows: Iterable[int]) -> Sequence[int]:
    order = tuple(map(int, rows))
    plain = range(order[0], order[0] + len(order))
    return plain if order == tuple(plain) else order


def permuted(order: Sequence[int], heads: int) -> Sequence[int]:
    """From the two halves of each head to neighbouring pairs, as a rotary embedding may need."""
    return as_order(np.reshape(order, (heads, 2, -1)).swapaxes(1, 2).flat)


def unpermuted(order: Sequence[int], heads: int) -> Sequence[int]:
    return as_order(np.reshape(order, (heads, -1, 2)).swapaxes(1, 2).flat)


def numbers_in_name(name: str) -> list[int]:
    """Those of its layer and its expert."""
    return [int(digits) for digits in re.findall(r"(?<=\.)\d+(?=\.)", name)]


def _joined(matrices: Sequence[Array]) -> Array:
    return matrices[0] if len(matrices) == 1 else np.concatenate(matrices)


def _picked(array: Array, order: Sequence[int]) -> Array:
    return array[order.start : order.stop] if isinstance(order, range) else array[list(order)]
