"""Finds and rewrites the numbers in a report's words."""

import math
import re
from collections.abc import Callable

import numpy as np

from ...engine.values import Array

GONE = "…"

# An index, or a type's shape, is matched whole, so that its numbers stay.
_SKIPPED = r"\w\[[\d, :]*\]"
_NUMBER = r"(?<![\w./@$%#])(-?\d[\d,]*(?<!,)(?:\.\d+)?(?:e[-+]?\d+)?)(?!\w|\.\w)"
_ANY = re.compile(f"{_SKIPPED}|{_NUMBER}")
# What is no trained number: a size, a line, an iteration, a share, a count of something,
# and the limits of float16 and float32, with which masks are filled.
_COUNTS = (
    r"shape\[\d+\] (?:=|is) \d+|\w:\d+|iteration \d+|[\d.]+%|-?\b(?:65504|3\.40282e\+38)\b"
    r"|(?<![\w.+-])[\d,]+ (?!t?here)(?=[A-Za-z]{2})"
)
_VALUE = re.compile(f"{_COUNTS}|{_SKIPPED}|{_NUMBER}")
_DIGITS_THAT_TELL = 3


def values_in(text: str) -> list[str]:
    """The numbers that may be elements of tensors."""
    return [*filter(None, _VALUE.findall(text))]


def rewritten(text: str, change: Callable[[str], str], *, counts_too: bool = False) -> str:
    pattern = _ANY if counts_too else _VALUE
    return pattern.sub(lambda found: change(found[1]) if found[1] else found[0], text)


def is_whole(written: str) -> bool:
    return not re.search("[.e]", written)


def digits_of(written: str) -> int:
    """How many of them are significant."""
    return len(re.sub(r"e.*|\D", "", written).strip("0"))


def is_round(written: str) -> bool:
    """As people write a constant: with two digits at most, or a power of two such as 0.125."""
    number = abs(float(written.replace(",", "")))
    return digits_of(written) <= 2 or math.frexp(number)[0] == 0.5


def is_among(written: str, magnitudes: Array) -> bool:
    """Whether it is one of them, rounded to the digits that it has. Zero never is."""
    size = np.float64(abs(float(written.replace(",", ""))))
    margin = size * 5 * 10.0 ** -max(min(digits_of(written), 7), _DIGITS_THAT_TELL)
    return bool(size and ((magnitudes >= size - margin) & (magnitudes <= size + margin)).any())
