"""Turns results into strict JSON data: a dataclass gives its fields."""

import math
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...debugger.results.common import Shown
from ...debugger.results.formats import Formatted
from ...debugger.results.judgement import Judged
from ...engine import dtypes
from ...engine.values import Array

MOST_ELEMENTS = 1000


def array_data(array: Array) -> dict[str, Any]:
    """A tensor's dtype and shape, and its elements unless there are too many."""
    data: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    # An empty tensor can still have very many rows.
    if math.prod(max(size, 1) for size in array.shape) <= MOST_ELEMENTS:
        data["data"] = JsonData()(array.astype(dtypes.native(array.dtype)).tolist())
    return data


class JsonData:
    """Converts a result when called.

    It skips the fields whose metadata has a mark in `left_out`, and gives tensors to `array`.
    """

    def __init__(
        self,
        left_out: tuple[str, ...] = ("unlisted",),
        array: Callable[[Array], dict[str, Any]] = array_data,
    ) -> None:
        self._left_out, self._array = left_out, array

    def __call__(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case float():
                return float(value) if math.isfinite(value) else str(float(value))
            case complex():
                return {"real": self(value.real), "imag": self(value.imag)}
            case list() | tuple():
                return [self(item) for item in value]
            case Mapping():
                return {str(key): self(item) for key, item in value.items()}
            case np.ndarray():
                return self._array(value)
            case np.generic():
                return array_data(np.asarray(value))["data"]
            case Path() if "volatile" in self._left_out:
                return None
            case Shown():
                return self._shown(value)
        if not is_dataclass(value):
            return str(value)
        data = {
            field.name: self(getattr(value, field.name))
            for field in fields(value)
            if not any(mark in field.metadata for mark in self._left_out)
        }
        if isinstance(value, Judged):
            wording = {} if "volatile" in self._left_out else self(value.judgement)
            own = {field.name for field in fields(value)}
            data |= {key: item for key, item in wording.items() if key not in own}
            data["has_finding"] = value.has_finding
        return data

    def _shown(self, shown: Shown) -> dict[str, Any]:
        data: dict[str, Any] = {"name": shown.name, "available": shown.available}
        if shown.note and "volatile" not in self._left_out:
            data["note"] = shown.note
        if shown.quantised:
            data["quantised"] = shown.quantised
        if isinstance(shown, Formatted):
            texts = array_data(shown.formatted) if shown.value.size <= MOST_ELEMENTS else {}
            data |= {"format": shown.format, "formatted": texts.get("data")}
        if isinstance(shown.value, np.ndarray):
            return data | self._array(shown.value) | {"summary": self(shown.summary)}
        if not shown.available:
            return data
        kind = {list: "sequence", dict: "map"}.get(type(shown.value), "none")
        size = len(shown.value or ())
        data |= {"dtype": kind, "shape": [size]}
        return data | ({"data": self(shown.value)} if size <= MOST_ELEMENTS else {})
