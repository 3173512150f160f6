"""The sources of a sweep's inputs. Each yields its cases one at a time."""

import glob
import hashlib
import os
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.storage.user_code import UserCode, UserCodeError
from ..capture.files import MANIFEST, calls_for
from ..lookup.names import listed
from .work import Case

_TENSOR_FILES = (".npz", ".npy", ".safetensors", ".pb")


class Data(NamedTuple):
    cases: Iterator[Case]
    total: int | None  # A loader does not say.
    not_checked: Sequence[str] = ()


def from_files(patterns: tuple[str, ...], model: Path | None) -> Data:
    """Each pattern is a folder, a file or a glob."""
    names = [name for pattern in patterns for name in _matches(os.path.expanduser(pattern), model)]
    folders = [path for path in map(Path, patterns) if _holds_cases(str(path))]
    beside = {str(entry) for folder in folders for entry in folder.glob("[!.]*")}
    left_out = _in_order([*beside - {*map(os.path.normpath, names)}])
    gaps = [f"{listed(left_out)}: not taken for inputs; name one to check it"] if left_out else []
    return Data(map(_file_case, names), len(names), gaps)


def _matches(pattern: str, model: Path | None) -> list[str]:
    found = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    if not found:
        raise GraphdbgError(f"{pattern}: no such file or folder")
    is_tree = "**" in pattern  # It matches the files in a folder as well as the folder.
    found = [name for name in found if not (is_tree and _holds_cases(name))]
    names = [name for match in _in_order(found) for name in _cases_in(match, model)]
    if not names:
        raise GraphdbgError(
            f"{pattern} has no {', '.join(_TENSOR_FILES)} or .json file, or test_data_set folder"
        )
    return names


def _holds_cases(name: str) -> bool:
    """Whether it is a folder that is not itself one input, as ONNX's test_data_set_0 is."""
    return os.path.isdir(name) and not any(Path(name).glob("input_*.[pP][bB]"))


def _cases_in(name: str, model: Path | None) -> list[str]:
    if not _holds_cases(name):
        return [name]
    if Path(name, MANIFEST).exists():
        return list(map(str, calls_for(model, Path(name))))
    # A hidden file is a draft, or what macOS leaves beside each file.
    entries = [os.path.join(name, entry) for entry in os.listdir(name) if entry[0] != "."]
    tensors = [
        entry
        for entry in entries
        if (not _holds_cases(entry) if os.path.isdir(entry) else _ends(entry, _TENSOR_FILES))
    ]
    # Beside tensor files, a .json file describes the data.
    return _in_order(tensors or [entry for entry in entries if _ends(entry, (".json",))])


def _ends(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes)


def _in_order(names: list[str]) -> list[str]:
    """By name, with 9 before 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name) + name)


def _file_case(name: str) -> Case:
    path, stamp = Path(name), ""
    with suppress(OSError):  # The worker says what is wrong with it.
        statuses = [file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
        stamp = " ".join(f"{status.st_size}@{status.st_mtime_ns}" for status in statuses)
    return Case(name, stamp, path=path)


def at_random(total: int, ranges: Mapping[str, tuple[int, int]], seed: int) -> Data:
    """The first two cases have the least and the greatest sizes, where faults gather."""

    def case(position: int) -> Case:
        random = Random(f"{seed} {position}")
        dims = {
            dim: ends[position] if position < 2 else random.randint(*ends)
            for dim, ends in ranges.items()
        }
        return generated(dims, seed + position)

    return Data(map(case, range(total)), total)


def generated(dims: Mapping[str, int], seed: int) -> Case:
    name = " ".join([f"seed={seed}", *(f"{dim}={size}" for dim, size in dims.items())])
    return Case(name, dims=dims, seed=seed)


def from_loader(file: Path) -> Data:
    """Runs a Python file that defines `load_data()`. What it prints goes to standard error."""
    code = UserCode(file)
    load_data = code.function("load_data", "load_data(), which yields inputs by name")
    with code.running():
        return Data(_loaded_cases(iter(load_data()), code), None)


def _loaded_cases(items: Iterator[Any], code: UserCode) -> Iterator[Case]:
    for position in count():
        name = f"{code.file.name}[{position}]"
        try:
            with code.running():
                if (item := next(items, code)) is code:
                    return
        except UserCodeError as error:
            problem = f"{error}; the loader gives no more after that"
            yield Case(name, problem, problem=problem)
            return
        try:
            tensors = {str(key): _own_copy(value) for key, value in item.items()}
        except Exception as error:
            problem = f"load_data() must yield a dict of arrays by name: {error}"
            yield Case(name, problem, problem=problem)
        else:
            yield Case(name, digest(tensors), tensors=tensors)


def digest(tensors: Mapping[str, Any]) -> str:
    return hashlib.sha256(pickle.dumps(tensors, protocol=5)).hexdigest()[:16]


def _own_copy(value: Any) -> Any:
    """A loader may fill the same buffer again, and a worker may lack its kind of tensor."""
    if isinstance(value, list | tuple):
        return list(map(_own_copy, value))
    if isinstance(value, dict):
        return {key: _own_copy(item) for key, item in value.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    if not hasattr(value, "__array__"):
        raise TypeError(f"a {type(value).__name__} is no array")
    return np.asarray(value).copy()
