"""The data behind histograms and heatmaps."""

from dataclasses import field

from ...engine.records import record
from .common import VOLATILE
from .notebook import Displayed, bars, captioned, shades


@record
class Spread:
    """The range of the ordinary values, and how many others there are."""

    min: float | None
    max: float | None
    ordinary: int
    nan: int
    inf: int
    huge: int  # Finite, but so far from the rest that a shared scale would show nothing else.
    hugest: float | None


@record
class Bin:
    """From `low` up to `high`, which only the last bin includes. They are equal for one value."""

    low: float
    high: float
    count: int


@record
class Histogram(Displayed):
    name: str
    dtype: str
    shape: tuple[int, ...]
    spread: Spread
    bins: tuple[Bin, ...]

    def _repr_html_(self) -> str:
        return captioned(self.name, self.spread, bars([found.count for found in self.bins]))


@record
class Tile:
    """The matrices from `first` to `last`, which index the leading axes."""

    first: tuple[int, ...]
    last: tuple[int, ...]
    cells: tuple[tuple[float, ...], ...]


@record
class Heatmap(Displayed):
    """What depends on the size of the screen is volatile."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    spread: Spread
    axes: tuple[int, ...]  # Those that run down and across; a vector has only the second.
    block: tuple[int, ...] = field(metadata=VOLATILE)  # Matrices, rows and columns in a cell.
    across: int = field(metadata=VOLATILE)  # Tiles side by side.
    tiles: tuple[Tile, ...] = field(metadata=VOLATILE)

    def _repr_html_(self) -> str:
        low, high = self.spread.min or 0, self.spread.max or 0
        drawn = "".join(shades(tile.cells, low, high) for tile in self.tiles)
        return captioned(self.name, self.spread, drawn)
