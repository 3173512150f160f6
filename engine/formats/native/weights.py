"""Gives parameters and constants their values: from the text, a file beside it, or a seed."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ... import dtypes
from ...errors import GraphdbgError, LoadError, did_you_mean
from ...host.memory import LARGEST_RESULT
from ...ir.graph import ValueType
from ...storage.tensor_files import read_tensors
from ...values import Array, Value, describe, format_shape, format_size, freeze
from .literals import dtype_named, to_array
from .validation import inside

_SOURCES = ("data", "file", "init")
_SOURCE_OF_OPTION = {"key": "file", "seed": "init", "scale": "init"}


@dataclass(frozen=True, slots=True)
class Trainable(ValueType):
    """The type of a parameter that is marked trainable."""

    def __str__(self) -> str:
        return f"trainable {ValueType.__str__(self)}"


class Weights:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes_made = 0
        self.files: dict[Path, dict[str, Value]] = {}

    def constant(self, attrs: Mapping[str, Any]) -> Array | None:
        value = attrs["value"]
        dtype, shape = self._reserve(attrs)
        with inside("value"):
            return None if value is None else freeze(to_array(value, dtype, shape))

    def parameter(self, name: str, fields: Mapping[str, Any]) -> Array:
        source = _source(fields)
        dtype, shape = self._reserve(fields)
        with inside(source):
            if source == "file":
                return freeze(_as_declared(self._stored(name, fields), dtype, shape))
            dtype = dtypes.FLOAT32 if dtype is None else dtype
            if source == "data":
                return freeze(to_array(fields["data"], dtype, shape))
            return freeze(_initialised(name, fields, dtype, shape))

    def _reserve(
        self, fields: Mapping[str, Any]
    ) -> tuple[dtypes.DType | None, tuple[int, ...] | None]:
        """The declared dtype and shape, once it is clear that there is memory for them."""
        dtype = None if fields["dtype"] is None else dtype_named(fields["dtype"])
        if fields["shape"] is None:
            return dtype, None
        if any(isinstance(size, str | None) or size < 0 for size in fields["shape"]):
            raise LoadError(f"shape must have fixed sizes, not {format_shape(fields['shape'])}")
        shape = tuple(map(int, fields["shape"]))
        # NumPy refuses an empty array too if its other sizes overflow.
        count = math.prod(filter(None, shape))
        self._bytes_made += count * (dtypes.FLOAT32 if dtype is None else dtype).itemsize
        if self._bytes_made > LARGEST_RESULT:
            raise LoadError(
                f"the shape {format_shape(shape)} takes the graph's parameters and constants "
                f"past the limit here, which is {format_size(LARGEST_RESULT)}"
            )
        return dtype, shape

    def _stored(self, name: str, fields: Mapping[str, Any]) -> Value:
        written = Path(fields["file"].replace("\\", "/"))
        if written.anchor or ".." in written.parts or not str(written).isprintable():
            raise LoadError(f"{fields['file']} must be a path inside the graph's folder")
        path = self._folder / written
        if path not in self.files:
            self.files[path] = _read_inside(self._folder, path)
        tensors, key = self.files[path], fields["key"] or name
        if path.suffix.lower() == ".npy" and fields["key"] is None:
            return next(iter(tensors.values()))
        if key not in tensors:
            hint = did_you_mean(key, tensors) or f"; it has {', '.join(list(tensors)[:10])}"
            raise LoadError(f"{written} has no tensor {key}{hint}")
        return tensors[key]


def _source(fields: Mapping[str, Any]) -> str:
    given = [source for source in _SOURCES if fields[source] is not None]
    if len(given) != 1:
        raise LoadError(
            f"it needs one of data, file and init, but has {' and '.join(given) or 'none'}"
        )
    for option, source in _SOURCE_OF_OPTION.items():
        if fields[option] is not None and source not in given:
            raise LoadError(f"{option} goes with {source}, not with {given[0]}")
    return given[0]


def _read_inside(folder: Path, path: Path) -> dict[str, Value]:
    try:
        is_inside = path.resolve(strict=True).is_relative_to(folder.resolve())
    except (OSError, RuntimeError) as error:  # Before Python 3.13 a loop of links is the latter.
        raise LoadError(f"{path}: {getattr(error, 'strerror', error)}") from None
    if not is_inside:
        raise LoadError(f"{path} is a link that leads out of the graph's folder")
    try:
        return read_tensors(path)
    except GraphdbgError as error:
        raise LoadError(str(error)) from None


def _as_declared(value: Value, dtype: dtypes.DType | None, shape: tuple[int, ...] | None) -> Array:
    if not isinstance(value, np.ndarray) or shape not in (None, value.shape):
        raise LoadError(f"it holds {describe(value)}, not the declared {ValueType(dtype, shape)}")
    if dtype is None or dtype == value.dtype:
        return value
    if {dtype, value.dtype} <= dtypes.FLOATS or {dtype, value.dtype} <= dtypes.COMPLEX:
        with np.errstate(all="ignore"):
            return value.astype(dtypes.native(value.dtype)).astype(dtype)
    return to_array(value.ravel().tolist(), dtype, value.shape)


def _initialised(
    name: str, fields: Mapping[str, Any], dtype: dtypes.DType, shape: tuple[int, ...] | None
) -> Array:
    if shape is None:
        raise LoadError("it needs a shape")
    if fields["init"] in ("zeros", "ones"):
        scale = 1 if fields["scale"] is None else fields["scale"]
        return to_array(scale if fields["init"] == "ones" else 0, dtype, shape)
    if dtype not in dtypes.FLOATS:
        raise LoadError(f"{fields['init']} needs a float dtype, not {dtypes.name_of(dtype)}")
    # Unlike Generator, RandomState gives the same numbers in every release of NumPy.
    digest = hashlib.sha256(ascii((fields["seed"] or 0, name)).encode()).digest()
    random = np.random.RandomState(np.frombuffer(digest, "<u4"))
    scale = 1.0 if fields["scale"] is None else fields["scale"]
    array = np.empty(math.prod(shape), dtype)
    # In pieces, since the numbers come as float64.
    for piece in np.array_split(array, array.size // 2**20 + 1):
        is_normal = fields["init"] == "normal"
        drawn = random.normal(size=piece.size) if is_normal else random.uniform(-1, 1, piece.size)
        with np.errstate(all="ignore"):
            piece[:] = drawn * scale
    return array.reshape(shape)
