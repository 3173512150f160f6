"""The values that nodes pass to one another, and helpers to describe and compare them."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import dtypes

Array: TypeAlias = NDArray[Any]
# An array, a sequence (a list), a map (a dict) or an empty optional (None). Never changed in place.
Value: TypeAlias = Any

_NUMBERS_AT_A_TIME = 1 << 20


def format_shape(shape: Sequence[object]) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def format_size(size: float) -> str:
    for unit in ("B", "KB", "MB", "GB", "TB", "PB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.3g} EB"


def describe(value: Value, *, with_small_data: bool = False) -> str:
    """A value's type as text, such as `float32[2, 3]`.

    `with_small_data` adds the elements of a short integer vector, which are often sizes.
    """
    if value is None:
        return "none"
    if not isinstance(value, np.ndarray):
        return f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"
    value = outline_of(value)
    text = dtypes.name_of(value.dtype) + format_shape(value.shape)
    if with_small_data and value.dtype.kind in "iu" and value.ndim <= 1 and value.size <= 8:
        text += f" = {value.tolist()}"
    return text


def arrays_in(value: Value) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from arrays_in(item)


def is_packed(value: Value) -> bool:
    """Whether it is a weight in a file's blocks, whose numbers may be too many to hold at once.

    Its dtype has one field, named for the packing, and as metadata the `weights` in a block and the
    function to `unpack` blocks as float32.
    """
    return "unpack" in (getattr(getattr(value, "dtype", None), "metadata", None) or ())


def unpacked(value: Value) -> Value:
    return value.dtype.metadata["unpack"](value) if is_packed(value) else value


def outline_of(value: Value) -> Value:
    """For asking a dtype or a shape: the value, or for a packed one a stand-in with no numbers."""
    if not is_packed(value):
        return value
    length = value.shape[-1] * value.dtype.metadata["weights"]
    return np.broadcast_to(np.float32("nan"), (*value.shape[:-1], length))


def pieces_in(value: Value) -> Iterator[Array]:
    """Like `arrays_in`, but a packed weight comes as vectors of its numbers, in order."""
    for array in arrays_in(value):
        if not is_packed(array):
            yield array
            continue
        blocks, step = array.ravel(), _NUMBERS_AT_A_TIME * array.size // outline_of(array).size
        yield from (unpacked(blocks[at : at + step]) for at in range(0, blocks.size, step))


def numbers_at(array: Array, places: Array) -> Array:
    """Some elements, by their places in row order."""
    if not is_packed(array):
        return array.flat[places]
    blocks, within = np.divmod(places, outline_of(array).size // array.size)
    return unpacked(array.ravel()[blocks, None])[np.arange(len(places)), within]


def buffer_of(array: Array) -> Array:
    """The array that owns the memory: a small view keeps all of it alive."""
    owner, link = array, array.base
    while link is not None:
        if isinstance(link, np.ndarray):
            owner = link
        link = getattr(link, "base", None)
    return owner


def freeze(array: Array) -> Array:
    """Makes a weight, constant or input read-only, so that the history does not count it."""
    buffer_of(array).flags.writeable = False
    array.flags.writeable = False
    return array


def read_only(value: Value) -> Value:
    """A view that is safe to hand to code outside graphdbg."""
    if isinstance(value, list):
        return [read_only(item) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    view = value.view()
    view.flags.writeable = False
    return view


def is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype != dtypes.STRING


def same_values(first: Value, second: Value) -> bool:
    """Whether two values are equal in type and content, where NaN equals NaN."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same_values, first, second))
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return type(first) is type(second) and first == second
    inexact = first.dtype in dtypes.INEXACT
    return first.dtype == second.dtype and np.array_equal(first, second, equal_nan=inexact)


# A size, a symbol or expression, or unknown.
Dim: TypeAlias = int | str | None
