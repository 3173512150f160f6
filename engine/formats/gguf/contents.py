"""What a GGUF file's header says: its settings, and where its weights are.

ggml reads it, in the child process. The `gguf` package would take seconds over the vocabulary.
"""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import LoadError
from ...values import format_size
from .abi import installed_build
from .llama import last_error, started, type_of

_STRING, _ARRAY = 8, 9
_NUMBERS = dict(enumerate(("u1", "i1", "u2", "i2", "u4", "i4", "f4", "?")))
_NUMBERS |= {10: "u8", 11: "i8", 12: "f8"}
_LONGEST_LIST = 1024  # A longer one is part of the vocabulary.
_SHARD = re.compile(r"-(\d{5})(-of-\d{5}\.gguf)$")


class Weight(NamedTuple):
    type: str  # As ggml names it: F16, Q4_K.
    shape: tuple[int, ...]  # In NumPy's order, without leading ones.
    file: Path
    offset: int
    size: int  # In bytes.


class Contents(NamedTuple):
    metadata: dict[str, Any]
    weights: dict[str, Weight]
    files: tuple[Path, ...]


class _Reading(ctypes.Structure):
    _fields_ = (("no_alloc", c_bool), ("ctx", c_void_p))


def read_contents(path: Path) -> Contents:
    with _header(path) as ask:
        metadata = dict(_metadata(ask))
    files, count = [path], metadata.get("split.count", 1)
    if count > 1 and (shard := _SHARD.search(path.name)):
        names = [_SHARD.sub(rf"-{at + 1:05}\2", path.name) for at in range(count)]
        if int(shard[1]) != 1:
            raise LoadError(f"it is part {int(shard[1])} of {count}; open {names[0]}")
        files = list(map(path.with_name, names))
        if missing := next((file for file in files if not file.is_file()), None):
            raise LoadError(f"it is one of {count} parts, and {missing.name} is not beside it")
    weights = {}
    for file in files:
        weights |= _weights(file, "the file" if file == path else f"its part {file.name}")
    return Contents(metadata, weights, tuple(files))


@contextmanager
def _header(path: Path) -> Iterator[Callable[..., Any]]:
    """Gives a way to call `gguf_NAME` on it."""
    started()
    function = installed_build().function
    read = function("gguf_init_from_file", c_void_p, c_char_p, _Reading)
    if not (header := read(os.fsencode(path), _Reading(True))):
        raise LoadError(_bad_header(path))

    def ask(name: str, result: Any, *numbers: int) -> Any:
        parameters = [c_int64] * len(numbers)
        return function(f"gguf_{name}", result, c_void_p, *parameters)(header, *numbers)

    try:
        yield ask
    finally:
        ask("free", None)


def _bad_header(path: Path) -> str:
    with path.open("rb") as file:
        version = file.read(8)[4:]
    if version in (b"\0\0\0\2", b"\0\0\0\3"):
        return f"{path.name} is big-endian; `gguf-convert-endian FILE little` turns it round"
    if version == b"\1\0\0\0":
        return f"{path.name} is of GGUF's version 1, which llama.cpp has dropped; convert it again"
    return f"the header of {path.name} is cut short or damaged (ggml: {last_error()})"


def _metadata(ask: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    def text(name: str, *numbers: int) -> str:
        return ask(name, c_char_p, *numbers).decode(errors="replace")

    def numbers(address: int, kind: int, count: int) -> list[Any]:
        dtype = np.dtype(_NUMBERS[kind])
        array = np.frombuffer(ctypes.string_at(address, count * dtype.itemsize), dtype)
        return [float(str(x)) for x in array] if dtype.kind == "f" else array.tolist()

    for at in range(ask("get_n_kv", c_int64)):
        key, kind = text("get_key", at), ask("get_kv_type", c_int, at)
        if kind == _STRING:
            yield key, text("get_val_str", at)
        elif kind != _ARRAY:
            yield key, numbers(ask("get_val_data", c_void_p, at), kind, 1)[0]
        elif 0 < (count := ask("get_arr_n", c_size_t, at)) <= _LONGEST_LIST:
            if (kind := ask("get_arr_type", c_int, at)) == _STRING:
                yield key, [text("get_arr_str", at, item) for item in range(count)]
            else:
                yield key, numbers(ask("get_arr_data", c_void_p, at), kind, count)


def _weights(file: Path, subject: str) -> dict[str, Weight]:
    weights = {}
    with _header(file) as ask:
        start = ask("get_data_offset", c_size_t)
        for at in range(ask("get_n_tensors", c_int64)):
            sizes = ask("get_tensor_ne", ctypes.POINTER(c_int64), at)[:4]
            weights[ask("get_tensor_name", c_char_p, at).decode(errors="replace")] = Weight(
                type_of(ask("get_tensor_type", c_int, at))[0],
                trimmed(tuple(sizes[::-1])),
                file,
                start + ask("get_tensor_offset", c_size_t, at),
                ask("get_tensor_size", c_size_t, at),
            )
    needed, size = (
        max((w.offset + w.size for w in weights.values()), default=0),
        file.stat().st_size,
    )
    if size < needed:
        raise LoadError(
            f"{subject} is cut short: it has {format_size(size)}, and lacks the last "
            f"{format_size(needed - size)} of its weights. Download or convert it again"
        )
    return weights


def trimmed(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """ggml gives every tensor four axes. We leave out those of length 1 in front."""
    return next((shape[at:] for at, size in enumerate(shape) if size != 1), (1,))
