"""A value in one of gdb's output formats, as `print/x` shows it."""

from collections.abc import Callable
from dataclasses import field
from typing import Any

import ml_dtypes
import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.records import record
from ...engine.values import Array, describe
from .common import Shown


def _signed(bits: int, width: int) -> int:
    return bits - (bits >> (width - 1) << width)


def _bits(element: Any) -> tuple[int, int]:
    """An element's bit pattern, and the number of bits in its type."""
    array = np.asarray(element)
    info = ml_dtypes.finfo if array.dtype in dtypes.FLOATS else ml_dtypes.iinfo
    width = 8 if array.dtype == dtypes.BOOL else info(array.dtype).bits
    return int(array.view(f"u{array.itemsize}")) % 2**width, width


def _of_bits(spell: Callable[[int, int], str]) -> Callable[[Any], str]:
    return lambda element: spell(*_bits(element))


def _as_float(element: Any) -> str:
    """An integer's bits are read as the float of its size, if there is one."""
    array = np.asarray(element)
    if array.dtype not in dtypes.FLOATS and array.itemsize > 1:
        array = array.view(f"f{array.itemsize}")
    return f"{float(array):.{17 if array.itemsize == 8 else 9}g}"


def _as_character(element: Any) -> str:
    """The lowest byte of the number, not of its bit pattern."""
    number = np.asarray(element).astype(dtypes.native(element.dtype)).item()
    if not np.isfinite(number):
        return str(number)
    code = int(number) % 256
    letter = chr(code) if 32 <= code < 127 else f"\\{code:03o}"
    escape = "\\" * (letter in "'\\")
    return f"{code if 'uint' in element.dtype.name else _signed(code, 8)} '{escape}{letter}'"


# Each format's letter, and how it spells one element.
FORMATS: dict[str, Callable[[Any], str]] = {
    "x": _of_bits(lambda bits, width: hex(bits)),
    "z": _of_bits(lambda bits, width: f"0x{bits:0{(width + 3) // 4}x}"),
    "o": _of_bits(lambda bits, width: f"0{bits:o}" if bits else "0"),
    "t": _of_bits(lambda bits, width: f"{bits:b}"),
    "d": _of_bits(lambda bits, width: str(_signed(bits, width))),
    "u": _of_bits(lambda bits, width: str(bits)),
    "c": _as_character,
    "f": _as_float,
}


@record
class Formatted(Shown):
    """A tensor of real numbers, with the format that its elements are shown in."""

    format: str = field(kw_only=True)

    @staticmethod
    def of(shown: Shown, format: str) -> "Formatted":
        if format not in FORMATS:
            raise GraphdbgError(f"there is no format /{format}; there are {', '.join(FORMATS)}")
        value = shown.value
        if not isinstance(value, np.ndarray) or value.dtype in {dtypes.STRING, *dtypes.COMPLEX}:
            raise GraphdbgError(f"/{format} is for real numbers, not for {describe(value)}")
        return Formatted(name=shown.name, value=value, note=shown.note, format=format)

    def spell(self, element: Any) -> str:
        return FORMATS[self.format](element)

    @property
    def formatted(self) -> Array:
        """The text of every element, in the tensor's shape."""
        texts = [self.spell(element) for element in self.value.flat]
        return np.array(texts, dtypes.STRING).reshape(self.value.shape)
