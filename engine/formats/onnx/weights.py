"""Turns TensorProtos into arrays: checked when the model opens, read when first needed."""

import math
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx

from ... import dtypes
from ...errors import LoadError
from ...graph import Model
from ...values import Array, format_shape, freeze

# The location of data that stayed in the model's own file. ONNX reserves names that start with #.
_IN_MODEL_FILE = "#model"
_PACKED_BITS = {"int4": 4, "uint4": 4, "float4_e2m1fn": 4, "int2": 2, "uint2": 2}
_PACKED_BITS |= {"float6_e2m3fn": 6, "float6_e3m2fn": 6}


class LazyArrays(Mapping[str, Array]):
    def __init__(self, readers: dict[str, Callable[[], Array]]) -> None:
        self._readers = readers
        self._arrays: dict[str, Array] = {}

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            self._arrays[name] = self._readers[name]()
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


class _DataFile:
    """Kept open, so that the weights stay the same if the file is replaced."""

    def __init__(self, path: Path, *, mapped: bool) -> None:
        self.path = path
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self.size, self._written = self._stamp()
        self._lock = threading.Lock()
        self._map = None
        if mapped and self.size:
            self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def read(self, offset: int, length: int, alignment: int) -> Array:
        if self._stamp() != (self.size, self._written):
            raise LoadError(f"{self.path} changed after it was opened; load the model again")
        # NumPy would copy a misaligned array at every use.
        if self._map is not None and offset % alignment == 0:
            return np.frombuffer(self._map, np.uint8, length, offset)
        data = np.empty(length, np.uint8)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(data.data)
        return data


class WeightStore:
    """The files that one model's tensors are in, each opened once."""

    def __init__(self, model_path: Path | None) -> None:
        self.model_path = model_path
        self._files: dict[str, _DataFile] = {}

    @classmethod
    def of(cls, model: Model) -> "WeightStore":
        return cls(model.files[0] if model.files else None)

    @property
    def paths(self) -> tuple[Path, ...]:
        own = [self.model_path] if self.model_path else []
        return tuple(dict.fromkeys([*own, *(file.path for file in self._files.values())]))

    def leave_in_file(self, tensor: onnx.TensorProto, offset: int, length: int) -> None:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        del tensor.external_data[:]
        for key, value in (("location", _IN_MODEL_FILE), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))

    def reader(self, tensor: onnx.TensorProto, label: str) -> Callable[[], Array]:
        """Checks now that the tensor can be read later."""
        dtype, shape = element_type(tensor.data_type, label), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise LoadError(f"{label} has the negative shape {format_shape(shape)}")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            array = _decode(tensor, dtype, label)
            return lambda: array

        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = self._open(entries.get("location", ""), label)
        needed = stored_size(dtype, shape)
        numbers = entries.get("offset") or "0", entries.get("length") or str(needed)
        if not all(number.isdecimal() for number in numbers) or dtype == dtypes.STRING:
            raise LoadError(f"the external data of {label} has no valid offset and length")
        offset, length = map(int, numbers)
        if length != needed:
            raise LoadError(
                f"{label} is {dtype.name}{format_shape(shape)}, which takes {needed} bytes, "
                f"but its data in {file.path.name} has {length}"
            )
        if offset + length > file.size:
            raise LoadError(
                f"the external data file {file.path.name} is too short: it has {file.size} bytes, "
                f"and {label} ends at byte {offset + length}"
            )
        return partial(_read_external, file, offset, length, dtype, shape)

    def sparse(self, tensor: onnx.SparseTensorProto, label: str) -> Array:
        values, indices = self.reader(tensor.values, label)(), self.reader(tensor.indices, label)()
        try:
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
            dense.reshape(-1)[flat] = values
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise LoadError(f"the sparse tensor {label} is not valid: {error}") from None
        return freeze(dense)

    def _open(self, location: str, label: str) -> _DataFile:
        if location not in self._files:
            if self.model_path is None:
                raise LoadError(f"{label} has external data; load it into the model first")
            if location == _IN_MODEL_FILE:
                self._files[location] = _DataFile(self.model_path, mapped=False)
            else:
                path = _locate(self.model_path, location, label)
                self._files[location] = _DataFile(path, mapped=True)
        return self._files[location]


def _locate(model_path: Path, location: str, label: str) -> Path:
    relative = PureWindowsPath(location)  # Reads both kinds of separator.
    outside = f"the external data of {label} is at {location}, outside the model's folder"
    if relative.anchor or ".." in relative.parts or "\0" in location:
        raise LoadError(outside)
    # A model reached through a link has its data beside the link or beside the real file.
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    candidates = [folder.joinpath(*relative.parts) for folder in folders]
    path = next((candidate for candidate in candidates if candidate.is_file()), None)
    if path is None:
        raise LoadError(f"the external data file {location}, which holds {label}, is missing")
    # In a Hugging Face cache, both the model and its data are links into one folder of blobs.
    if not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise LoadError(outside)
    return path


def element_type(code: int, label: str) -> dtypes.DType:
    if code not in dtypes.BY_ONNX_CODE:
        raise LoadError(f"{label} has the unknown element type {code}")
    return dtypes.BY_ONNX_CODE[code]


def stored_size(dtype: dtypes.DType, shape: Sequence[int]) -> int:
    """In bytes. ONNX packs the types that are narrower than one."""
    return (math.prod(shape) * _PACKED_BITS.get(dtype.name, dtype.itemsize * 8) + 7) // 8


def from_stored(data: Array, dtype: dtypes.DType, shape: Sequence[int]) -> Array:
    """The tensor that these bytes hold: a view of them, unless they are packed."""
    if dtype.name not in _PACKED_BITS:
        return data.view(dtype).reshape(shape)
    code = dtypes.ONNX_CODE[dtype]
    packed = onnx.TensorProto(data_type=code, dims=shape, raw_data=data.tobytes())
    return onnx.numpy_helper.to_array(packed)


def _read_external(
    file: _DataFile, offset: int, length: int, dtype: dtypes.DType, shape: tuple[int, ...]
) -> Array:
    return freeze(from_stored(file.read(offset, length, dtype.alignment), dtype, shape))


def _decode(tensor: onnx.TensorProto, dtype: dtypes.DType, label: str) -> Array:
    try:
        return freeze(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, MemoryError) as error:
        declared = dtypes.name_of(dtype) + format_shape(tensor.dims)
        raise LoadError(f"the data of {label} does not fit its type {declared}: {error}") from None
