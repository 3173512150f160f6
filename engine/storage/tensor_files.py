"""Reads and writes files of named tensors. No code in a file is ever run."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .. import dtypes
from ..errors import GraphdbgError
from ..values import Value, describe
from .numpy_files import read_value, write_value
from .outputs import Output, file_kind
from .torch_files import read_torch_file

_LONGEST_NPZ_KEY = 0xFFFF - len(".npy")  # A zip file has two bytes for the length of a name.
_SIGNATURE = "saved by graphdbg"
_SIGNATURE_ROOM = 100  # It stands within so many bytes of the start or the end.
_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_tensors(path: Path) -> dict[str, Value]:
    """Reads the tensors of a file, by name.

    That of an .npy file, or of a .pb file that gives no name, is named after the file.
    """
    reader = _READERS.get(path.suffix.lower())
    if reader is None:
        raise GraphdbgError(f"{path}: a tensor file must end in {', '.join(_READERS)}")
    try:
        if path.stat().st_size == 0:
            raise GraphdbgError(f"{path}: the file is empty")
        return reader(path)
    except GraphdbgError:
        raise
    except Exception as error:  # zipfile, zlib, NumPy and protobuf each have kinds of their own.
        reason = getattr(error, "strerror", None) or f"not a valid {path.suffix} file: {error}"
        raise GraphdbgError(f"{path}: {reason}") from None


def write_tensors(path: Path, tensors: Mapping[str, Value]) -> None:
    """Writes a part of some larger output, in its draft."""
    with path.open("wb") as file:
        _write(file, path, tensors, is_signed=False)


def save_tensors(output: Output, tensors: Mapping[str, Value]) -> None:
    """Writes an output of the kind SAVED_TENSORS."""
    with output.draft() as draft, draft.open("wb") as file:
        _write(file, output.path, tensors, is_signed=True)


def _write(file: BinaryIO, path: Path, tensors: Mapping[str, Value], is_signed: bool) -> None:
    writer = _WRITERS.get(path.suffix.lower())
    if writer is None:
        raise GraphdbgError(f"cannot write {path}: the name must end in {', '.join(_WRITERS)}")
    try:
        writer(file, tensors, is_signed)
    except ValueError as error:
        raise GraphdbgError(f"cannot write {path}: {error}") from None


def _is_signed(path: Path) -> bool:
    """A file of tensors may as well be someone's weights or data, so `save` signs its own."""
    with path.open("rb") as file:
        start = file.read(_SIGNATURE_ROOM)
        file.seek(max(0, path.stat().st_size - _SIGNATURE_ROOM))
        return _SIGNATURE.encode() in start + file.read()


SAVED_TENSORS = file_kind("a file from `save`", _is_signed)


def _read_npy(path: Path) -> dict[str, Value]:
    with path.open("rb") as file:
        return {path.stem: read_value(file)}


def _read_npz(path: Path) -> dict[str, Value]:
    tensors = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            try:
                with archive.open(member) as file:
                    tensors[name] = read_value(file)
            except ValueError as error:
                raise GraphdbgError(f"{path}: cannot read {name}: {error}") from None
    return tensors


def _read_safetensors(path: Path) -> dict[str, Value]:
    # safetensors.numpy cannot give bfloat16 or float8.
    from safetensors import deserialize

    tensors = {}
    for name, entry in sorted(deserialize(path.read_bytes())):
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise GraphdbgError(f"{path}: {name} has the unsupported dtype {entry['dtype']}")
        dtype = dtypes.BY_NAME[_SAFETENSORS_DTYPES[entry["dtype"]]]
        tensors[name] = np.frombuffer(entry["data"], dtype).reshape(entry["shape"])
    return tensors


def _read_proto(path: Path) -> dict[str, Value]:
    """Reads an ONNX .pb file. An optional reads as a sequence, since a file holds both alike."""
    import onnx
    from google.protobuf.message import DecodeError

    data = path.read_bytes()
    try:
        tensor = onnx.TensorProto.FromString(data)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raise GraphdbgError(f"{path}: the tensor's data is in another file")
        return {tensor.name or path.stem: onnx.numpy_helper.to_array(tensor)}
    except (DecodeError, ValueError, TypeError, KeyError):
        sequence = onnx.SequenceProto.FromString(data)
    sequence.DiscardUnknownFields()
    if sequence.ByteSize() != len(data):
        raise ValueError("it holds no whole ONNX tensor, sequence or optional")
    items = onnx.numpy_helper.to_list(sequence) if sequence.elem_type else []
    return {sequence.name or path.stem: items}


def _write_npy(file: BinaryIO, tensors: Mapping[str, Value], is_signed: bool) -> None:
    if len(tensors) != 1:
        raise ValueError(f"an .npy file holds one tensor, not {len(tensors)}; use .npz")
    write_value(file, next(iter(tensors.values())), _SIGNATURE * is_signed)


def _write_npz(file: BinaryIO, tensors: Mapping[str, Value], is_signed: bool) -> None:
    # np.savez takes names as keywords, so it cannot save a tensor called `file`.
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _SIGNATURE.encode() * is_signed
        for name, value in tensors.items():
            if "\0" in name:
                raise ValueError(f"the name {name!r} holds a NUL; use .safetensors")
            if len(name.encode()) > _LONGEST_NPZ_KEY:
                raise ValueError(
                    f"the name {name[:40]}... is longer than the {_LONGEST_NPZ_KEY:,} bytes "
                    "that an .npz file allows; use .safetensors"
                )
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                write_value(member, value)


def _write_safetensors(file: BinaryIO, tensors: Mapping[str, Value], is_signed: bool) -> None:
    from safetensors.numpy import save

    for name, value in tensors.items():
        fits = isinstance(value, np.ndarray) and value.dtype.name in _SAFETENSORS_DTYPES.values()
        if not fits or name == "__metadata__":
            raise ValueError(f"safetensors cannot hold {name}, a {describe(value)}; use .npz")
    arrays = {name: np.asarray(value, order="C") for name, value in tensors.items()}
    # transformers refuses metadata that names no format.
    file.write(save(arrays, {"format": "pt", "note": _SIGNATURE} if is_signed else None))


_READERS: dict[str, Callable[[Path], dict[str, Value]]] = {
    ".npz": _read_npz,
    ".npy": _read_npy,
    ".safetensors": _read_safetensors,
    ".pb": _read_proto,
    ".pt": read_torch_file,
    ".pth": read_torch_file,
}
_WRITERS = {".npz": _write_npz, ".npy": _write_npy, ".safetensors": _write_safetensors}
