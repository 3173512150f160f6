"""Lists the samples in one `-i` argument: a folder's files, a text's lines, a loader's items."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ..errors import GraphdbgError, InputError
from ..ir.graph import Model
from ..storage.files import read_text
from ..storage.user_code import UserCode, UserCodeError
from .parsing import (
    JSON,
    LINES,
    LOADER,
    PICTURES,
    SOUNDS,
    TENSORS,
    TORCH_TENSORS,
    InputArgument,
    parse_input,
    split_selection,
)

TEST_INPUTS = "input_*.[pP][bB]"  # A folder with these is one sample: ONNX's test_data_set_0.
# A folder's samples are of the first kind that it has. The later kinds may describe those.
_KINDS_IN_FOLDERS = (TENSORS, TORCH_TENSORS, PICTURES + SOUNDS, (JSON,), (LINES,))
_END: Any = object()
# A capture and a reproducer, by the file that marks each. Their other tensors are results.
_INPUTS_IN_OUR_FOLDERS = {"capture.json": "call-*.npz", "outputs.npz": "inputs.npz"}
# As `np.savetxt` writes one. Above a sentence, such a line is a sentence too.
_HEADER_OF_NUMBERS = re.compile(r"(?:#.*\n)+[-+.,\deE \t]+(?:\n|$)")


@dataclass(eq=False)
class Piece:
    """An `-i` argument or one sample of it, with what is to prepare a picture, sound or text."""

    source: str | Path | InputArgument
    processor: str | None = None
    tokenizer: Path | None = None
    content: Any = None  # A line's text or a loader's tensors, which are read as they are listed.
    problem: str | None = None  # Why a loader gave nothing here.
    _first: "tuple[Piece, str] | None" = field(default=None, init=False, repr=False)

    def __str__(self) -> str:
        return str(self.source)

    def argument(self, model: Model) -> InputArgument:
        if isinstance(self.source, str):
            return parse_input(model, self.source)
        is_path = isinstance(self.source, Path)
        return InputArgument(None, self.source, None) if is_path else self.source  # pyright: ignore

    def split(self, model: Model) -> Iterator["Piece"]:
        """Its samples, of which there is at least one. No file of tensors is read for this."""
        name, path, _ = self.argument(model)
        if path is None or self.content is not None or self.problem:
            yield self
            return
        for file in _files_at(path):
            for part, content, problem in _parts_of(file):
                source = InputArgument(name, part, None)
                yield replace(self, source=source, content=content, problem=problem)

    def left_out(self, model: Model) -> list[Path]:
        """What else is in its folder, if it is one."""
        path = self.argument(model).path
        if path is None or not _holds_samples(path):
            return []
        used = {part for file in _files_in(path) for part in (file, file.parent)}
        return [entry for entry in _visible_in(path) if entry not in used]

    def count(self, model: Model) -> int | None:
        """How many samples it has. A loader does not say."""
        path = self.argument(model).path
        is_loader = path is not None and path.suffix.lower() == LOADER
        return None if is_loader else sum(1 for _ in self.split(model))

    def first(self, model: Model) -> "tuple[Piece, str]":
        """Its first sample, and a note if it may have others. A loader that shuffles runs once."""
        if self._first is None:
            piece, total, path = (
                next(self.split(model)),
                self.count(model),
                self.argument(model).path,
            )
            own = str(piece.argument(model).path).removeprefix(f"{path}{os.sep}")
            some = f"{total:,} samples" if total else "samples"
            note = f"of the {some} in {path}, this run uses {own}"
            self._first = piece, "" if total == 1 else note
        return self._first


Source: TypeAlias = str | Path | Mapping[str, Any] | Piece


def _files_at(path: Path) -> list[Path]:
    """The files of a folder, or of all that a glob matches. Any other path stands for itself."""
    if _holds_samples(path):
        found = _files_in(path)
    elif os.path.exists(split_selection(path)[0]):
        return [path]
    else:
        matches = _in_order([*map(Path, glob.glob(str(path), recursive=True))])
        if not matches:
            raise InputError(f"{path}: no such file or folder")
        # `**` matches the files in a folder as well as the folder. No glob runs a Python file.
        found = [
            file
            for match in matches
            if not ("**" in str(path) and _holds_samples(match)) and match.suffix.lower() != LOADER
            for file in _files_at(match)
        ]
    if not found:
        raise InputError(
            f"{path} has no file of tensors, picture, sound, .json or .txt file, and no input_0.pb"
        )
    return found


def _holds_samples(path: Path) -> bool:
    return os.path.isdir(path) and not any(path.glob(TEST_INPUTS))


def _files_in(folder: Path) -> list[Path]:
    """A folder's samples, or else those of the folders in it, such as one for each class."""
    own = _visible_in(folder)
    for mark, pattern in _INPUTS_IN_OUR_FOLDERS.items():
        if folder / mark in own and (found := [entry for entry in own if entry.match(pattern)]):
            return found
    inner = [entry for entry in own if _holds_samples(entry)]
    for kind in _KINDS_IN_FOLDERS:
        for entries in (own, (entry for below in inner for entry in _visible_in(below))):
            if found := [entry for entry in entries if _is_of_kind(entry, kind)]:
                return found
    return []


def _visible_in(folder: Path) -> list[Path]:
    """A hidden file is a draft, or what macOS leaves beside each file."""
    return _in_order([entry for entry in folder.iterdir() if not entry.name.startswith(".")])


def _is_of_kind(entry: Path, kind: tuple[str, ...]) -> bool:
    if os.path.isdir(entry):
        return kind is TENSORS and not _holds_samples(entry)
    return entry.suffix.lower() in kind


def _in_order(paths: list[Path]) -> list[Path]:
    """By name, with 9 before 10."""
    return sorted(paths, key=lambda at: (re.sub(r"\d+", lambda n: n[0].zfill(20), str(at)), at))


_Part: TypeAlias = tuple[Path, Any, str | None]  # How to name it, its content, and any problem.


def _parts_of(path: Path) -> Iterator[_Part]:
    file, chosen = split_selection(path)
    if file.suffix.lower() not in (LINES, LOADER) or file.is_dir():
        yield path, None, None
        return
    try:
        parts = (_lines if file.suffix.lower() == LINES else _loaded)(file, chosen)
        if (first := next(parts, None)) is None:
            raise InputError(f"{path} gives no inputs")
    except GraphdbgError as error:
        raise InputError(str(error)) from None
    yield first
    yield from parts


def _lines(file: Path, chosen: int | None) -> Iterator[_Part]:
    text = read_text(file)
    has_header = _HEADER_OF_NUMBERS.match(text)
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not (has_header and line[0] == "#") and chosen in (None, number):
            yield Path(f"{file}:{number}"), line, None


def _loaded(file: Path, chosen: int | None) -> Iterator[_Part]:
    """What `load_data()` yields. Its failure is that sample's problem, and ends the samples."""
    code = UserCode(file)
    load_data = code.function("load_data", "load_data(), which yields inputs by name")
    with code.running():
        items = islice(load_data(), chosen or 0, None)
    for position in count() if chosen is None else [chosen]:
        name = Path(f"{file}[{position}]")
        try:
            with code.running():
                item: Any = next(items, _END)
        except UserCodeError as error:
            yield name, None, f"{error}; the loader gives no more after that"
            return
        if item is _END:
            return
        try:
            tensors = {str(key): _own_copy(value) for key, value in item.items()}
        except Exception as error:
            yield name, None, f"load_data() must yield a dict of arrays by name: {error}"
        else:
            yield name, tensors, None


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
