"""Turns TensorProtos into arrays: checked when the model opens, read when first needed."""

import os
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx

from ... import dtypes
from ...dtypes import stored_size as stored_size
from ...errors import LoadError, OpError
from ...host.memory import ensure_fits
from ...ir.graph import Model
from ...storage import mapped_files
from ...storage.files import is_lfs_pointer
from ...storage.mapped_files import WeightFile
from ...values import Array, format_shape, freeze

# The location of data that stayed in the model's own file. ONNX reserves names that start with #.
_IN_MODEL_FILE = "#model"
_BYTE_COUNT = re.compile("[0-9]{1,20}")
_STORES: "weakref.WeakKeyDictionary[Model, WeightStore]" = weakref.WeakKeyDictionary()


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


def _most_open_files() -> int:
    """How many data files to keep open. Some models have one per tensor; each takes two handles."""
    return os.sysconf("SC_OPEN_MAX") // 8 if hasattr(os, "sysconf") else 256


class WeightStore:
    """The files that one model's tensors are in, each opened once."""

    def __init__(self, model_path: Path | None) -> None:
        self.model_path = model_path
        self._files: dict[str, WeightFile] = {}
        self._data_bytes = 0
        if model_path is not None:
            self._files[_IN_MODEL_FILE] = WeightFile(model_path, is_mapped=False)

    def serve(self, model: Model) -> None:
        _STORES[model] = self

    @staticmethod
    def of(model: Model) -> "WeightStore":
        """The one that it was loaded with. Its files' names may lead to another model by now."""
        return _STORES.get(model) or WeightStore(model.files[0] if model.files else None)

    def is_in_place(self) -> bool:
        """Whether a runtime that opens the model's file would get this model."""
        return all(file.is_in_place() for file in self._files.values())

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(file.path for file in self._files.values()))

    def leave_in_file(self, tensor: onnx.TensorProto, offset: int, length: int) -> None:
        tensor.data_location = onnx.TensorProto.EXTERNAL
        del tensor.external_data[:]
        for key, value in (("location", _IN_MODEL_FILE), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))

    def reader(self, tensor: onnx.TensorProto, label: str) -> Callable[[], Array]:
        """A function that reads the tensor. Whether it can be read is checked right away."""
        dtype, shape = _element_type(tensor.data_type, label), tuple(tensor.dims)
        try:
            np.broadcast_to(np.empty((), dtype), shape)
        except ValueError:
            raise LoadError(f"{label} has the impossible shape {format_shape(shape)}") from None
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            array = _decode(tensor, dtype, label)
            return lambda: array

        entries = {entry.key: text_of(entry.value) for entry in tensor.external_data}
        file = self._open(entries.get("location", ""), label)
        numbers = entries.get("offset") or "0", entries.get("length") or "0"
        if not all(map(_BYTE_COUNT.fullmatch, numbers)) or dtype == dtypes.STRING:
            raise LoadError(f"the external data of {label} has no valid offset and length")
        (offset, length), needed = map(int, numbers), stored_size(dtype, shape)
        if length not in (0, needed):
            raise LoadError(
                f"{label} is {dtype.name}{format_shape(shape)}, which takes {needed} bytes, "
                f"but its data in {file.path.name} has {length}"
            )
        if offset + needed > file.size:
            raise LoadError(
                f"the external data file {file.path.name} is too short: it has {file.size} bytes, "
                f"and {label} ends at byte {offset + needed}"
            )
        return partial(_read_external, file, offset, needed, dtype, shape)

    def sparse(self, tensor: onnx.SparseTensorProto, label: str) -> Array:
        values, indices = self.reader(tensor.values, label)(), self.reader(tensor.indices, label)()
        try:
            ensure_fits(tensor.dims, values.dtype)
            if indices.min(initial=0) < 0:
                raise ValueError(f"it has the index {indices.min()}")
            dense = dtypes.zeros(tuple(tensor.dims), values.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape)
            dense.reshape(-1)[flat] = values
        except (ValueError, IndexError, TypeError, MemoryError, OpError) as error:
            raise LoadError(f"the sparse tensor {label} is not valid: {error}") from None
        return freeze(dense)

    def _open(self, location: str, label: str) -> WeightFile:
        if location not in self._files:
            if self.model_path is None:
                raise LoadError(f"{label} has external data; load it into the model first")
            path = _locate(self.model_path, location, label)
            self._data_bytes += path.stat().st_size
            self._files[location] = WeightFile(
                path,
                is_mapped=self._data_bytes > mapped_files.MOST_COPIED,
                is_kept_open=len(self._files) <= _most_open_files(),
            )
        return self._files[location]


def _locate(model_path: Path, location: str, label: str) -> Path:
    relative = PureWindowsPath(location)  # Reads both kinds of separator.
    outside = f"the external data of {label} is at {location}, outside the model's folder"
    if relative.anchor or ".." in relative.parts or "\0" in location:
        raise LoadError(outside)
    # A model reached through a link has its data beside the link or beside the real file.
    folders = [model_path.parent.resolve(), model_path.resolve().parent]
    candidates = [folder.joinpath(*relative.parts) for folder in folders]
    path = next((candidate for candidate in candidates if os.path.isfile(candidate)), None)
    if path is None:
        raise LoadError(f"the external data file {location}, which holds {label}, is missing")
    # In a Hugging Face cache, both the model and its data are links into one folder of blobs.
    if not any(path.resolve().is_relative_to(folder) for folder in folders):
        raise LoadError(outside)
    if not os.access(path, os.R_OK):
        raise LoadError(f"the external data file {location} may not be read")
    if is_lfs_pointer(path):
        raise LoadError(
            f"the external data file {location} is a Git LFS pointer; run `git lfs pull`"
        )
    return path


def text_of(field: str | bytes) -> str:
    """A protobuf string as text. protobuf hands out bytes for one that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def _element_type(code: int, label: str) -> dtypes.DType:
    if code not in dtypes.BY_ONNX_CODE:
        raise LoadError(f"{label} has the unknown element type {code}")
    return dtypes.BY_ONNX_CODE[code]


def from_stored(data: Array, dtype: dtypes.DType, shape: Sequence[int]) -> Array:
    """The tensor that these bytes hold: a view of them, unless they are packed."""
    if dtype.name not in dtypes.PACKED_BITS:
        return data.view(dtype).reshape(shape)
    code = dtypes.ONNX_CODE[dtype]
    packed = onnx.TensorProto(data_type=code, dims=shape, raw_data=data.tobytes())
    return onnx.numpy_helper.to_array(packed)


def _read_external(
    file: WeightFile, offset: int, length: int, dtype: dtypes.DType, shape: tuple[int, ...]
) -> Array:
    return freeze(from_stored(file.read(offset, length, dtype.alignment), dtype, shape))


def _decode(tensor: onnx.TensorProto, dtype: dtypes.DType, label: str) -> Array:
    try:
        return freeze(onnx.numpy_helper.to_array(tensor))
    except (ValueError, TypeError, MemoryError) as error:
        declared = dtypes.name_of(dtype) + format_shape(tensor.dims)
        reason = str(error).partition("Failed to reshape")[0].strip()  # onnx adds a long guess.
        raise LoadError(f"the data of {label} does not fit its type {declared}: {reason}") from None
