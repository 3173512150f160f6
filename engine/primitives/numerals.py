"""Numbers to text and back, for `convert`. The spellings are onnxruntime's."""

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..values import Array

_NON_FINITE = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}


def format_numbers(x: Array) -> Array:
    if x.dtype in dtypes.FLOATS:
        texts = [f"{number:.8g}" for number in x.astype(dtypes.FLOAT64).flat]
        texts = [_NON_FINITE.get(text, text) for text in texts]
    else:
        texts = [str(int(number)) for number in x.flat]
    return np.array(texts, dtypes.STRING).reshape(x.shape)


def parse_numbers(x: Array, dtype: dtypes.DType) -> Array:
    """The numbers in the widest type of `dtype`'s kind."""
    if dtype not in dtypes.INTEGERS:
        wide = dtypes.FLOAT64
    else:
        wide = dtype if dtype == np.uint64 else dtypes.INT64
    numbers = np.empty(x.shape, wide)
    for position, text in np.ndenumerate(x):
        try:
            # Through a float, a long integer would lose digits.
            numbers[position] = int(text) if text.lstrip("+-").isdecimal() else float(text)
        except (ValueError, OverflowError):
            where = f" at position {list(position)}" if position else ""
            raise OpError(f"cannot read {text[:80]!r}{where} as {dtype.name}") from None
    return numbers
