"""A tensor as the page shows it: statistics, pictures, and its values if they are few.

What is to be shared gets two digits, and no cell of its picture is one element. Otherwise the
tensors before and after a weight would give it away.
"""

from dataclasses import asdict
from typing import Any

import numpy as np

from ...engine import dtypes
from ...engine.values import Array, Value, describe, is_numeric, outline_of, unpacked
from ..results.common import Shown
from ..results.pictures import Heatmap
from ..results.summaries import summarise
from ..tensors.distributions import histogram
from ..tensors.heatmaps import heatmap
from ..tensors.nonfinite import is_finite

_MOST_LISTED = 16
_LONGEST_STRING = 60
_BINS = 32
_ROWS, _COLUMNS = 28, 56
_SHADES = "abcdefghijklmnopqrstuvwxy"  # From the most negative, through zero, to the most positive.
_HALF_LIMIT = 65504  # Rounded, it would be past itself.


def coarse(number: float | None) -> float | None:
    if number is None or abs(number) == _HALF_LIMIT:
        return number
    return float(f"{number:.2g}")


def tensor_figures(
    name: str, value: Value, is_drawn: bool, is_shared: bool = False
) -> dict[str, Any]:
    is_few = isinstance(value, np.ndarray) and outline_of(value).size <= _MOST_LISTED
    shown = Shown(name, value)
    data: dict[str, Any] = {"type": describe(value)}
    if is_few and not is_shared:
        data["values"] = _spelt(unpacked(value))
    if shown.summary is None or not is_numeric(value) or not value.size:
        return data
    told = coarse if is_shared else lambda number: number
    data |= asdict(shown.summary)
    data |= {key: told(data[key]) for key in ("min", "max", "mean", "std")}
    if is_drawn and value.size > 1:
        counted = histogram(shown, _BINS)
        data["histogram"] = {
            "counts": [found.count for found in counted.bins],
            "low": told(counted.spread.min),
            "high": told(counted.spread.max),
            "masked": counted.spread.huge,
        }
        data["heatmap"] = _picture(heatmap(shown, _ROWS, _COLUMNS), is_shared)
    return data


def withheld_figures(value: Value, is_counted: bool) -> dict[str, Any]:
    """Of a weight, in any form. `is_counted` asks for its NaN and Inf, which give nothing away."""
    summary = summarise(value) if is_counted and not is_finite(value) else None
    faults = {"nan": summary.nan, "inf": summary.inf} if summary else {}
    return {"type": describe(value), "is_withheld": True} | faults


def _spelt(array: Array) -> str:
    """Its elements, with a line for each row."""
    spellings: Any = {
        "float_kind": lambda number: f"{number:.5g}",
        "int_kind": str,
        "bool": str,
        "object": lambda item: repr(item)[:_LONGEST_STRING],
    }
    native = array.astype(dtypes.native(array.dtype), copy=False)
    return np.array2string(native, 1000, separator=", ", formatter=spellings)


def _picture(drawn: Heatmap, is_shared: bool) -> dict[str, Any]:
    """A letter for each cell: a shade, or else N for NaN, I for Inf and M for a mask's value."""
    low, high = drawn.spread.min or 0, drawn.spread.max or 0
    cells: Array = np.array([tile.cells for tile in drawn.tiles], float)
    if is_shared and drawn.block[-1] == 1:
        starts = np.arange(0, max(cells.shape[-1] - 1, 1), 2)
        least, most = (extreme.reduceat(cells, starts, -1) for extreme in (np.minimum, np.maximum))
        cells = np.where(most >= -least, most, least)
    middle = len(_SHADES) // 2
    shares = np.nan_to_num(cells).clip(low, high) / (max(-low, high) or 1)
    # By the square root, so that a few spikes do not leave the rest blank.
    shades = np.rint(np.sign(shares) * np.sqrt(abs(shares)) * middle).astype(int) + middle
    special = [np.isnan(cells), np.isinf(cells), (cells < low) | (cells > high)]
    letters = np.select(special, ["N", "I", "M"], np.array([*_SHADES])[shades])
    return {"across": drawn.across, "tiles": [[*map("".join, tile)] for tile in letters.tolist()]}
