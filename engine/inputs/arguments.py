"""Finds out which input each `-i` argument is for, and reads it."""

import json
import os
import re
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from ..errors import GraphdbgError, InputError
from ..ir.graph import Model, ValueType
from ..storage.files import read_text
from ..storage.tensor_files import read_tensors
from .parsing import (
    FILE_KINDS,
    JSON,
    LINES,
    LOADER,
    PICTURES,
    SOUNDS,
    listed,
    parse_literal,
    required_inputs,
    split_selection,
    unknown_input,
)
from .pieces import TEST_INPUTS, Piece, Source

# How ONNX test data, np.savez and a saved tuple name tensors that have only a position.
_POSITIONAL = re.compile(r"(?:input|arr)_(\d{1,9})")
_MAY_BE_NAMELESS = (".npy", ".pb", ".json", ".pt", ".pth")


class Given:
    """The values that the user gave, by input name and not yet checked."""

    def __init__(self, model: Model) -> None:
        self.values: dict[str, Any] = {}
        self.files: list[Path] = []
        self.notes: list[str] = []
        self._model, self._required = model, required_inputs(model)

    def add(self, source: Source) -> None:
        """Of a source that holds many samples, it takes the first."""
        if isinstance(source, Mapping):
            for name, value in source.items():
                self._put(name, value)
            return
        piece, note = (source if isinstance(source, Piece) else Piece(source)).first(self._model)
        self.notes += filter(None, [note])
        name, path, literal = piece.argument(self._model)
        if piece.problem:
            raise InputError(piece.problem)
        if path is None:
            self._put(str(name), parse_literal(str(literal)))
        elif os.path.isdir(path):
            for file in sorted(path.glob(TEST_INPUTS)):
                self._add_tensors(_read(file), file, None)
        elif (file := split_selection(path)[0]).suffix.lower() in (*PICTURES, *SOUNDS, LINES):
            self._add_media(piece, file, name)
        else:
            is_loaded = file.suffix.lower() == LOADER
            self._add_tensors(dict(piece.content) if is_loaded else _read(file), file, name)

    def _add_media(self, piece: Piece, file: Path, name: str | None) -> None:
        from .media import prepare

        prepared = prepare(self._model, piece, file, name)
        self.add(prepared.values)
        self.files += [file, *prepared.configs]
        self.notes.append(f"input {', '.join(prepared.values)}: {prepared.account}")

    def _put(self, name: str, value: Any) -> None:
        if (name := self._model.own_name(name)) not in self._model.graph.inputs:
            raise unknown_input(self._model, name)
        if name in self.values:
            self.notes.append(f"input {name} is given twice; the later value is used")
        self.values[name] = value

    def _add_tensors(self, tensors: dict[str, Any], path: Path, name: str | None) -> None:
        tensors = self._with_sequences({self._model.own_name(k): x for k, x in tensors.items()})
        self.files.append(path)
        if not tensors:
            raise InputError(f"{path}: the file holds no tensors")
        if name is None:
            targets = {key: self._target(key, path) for key in tensors}
        elif name in tensors or len(tensors) == 1:
            targets = {name if name in tensors else next(iter(tensors)): name}
        else:
            raise InputError(f"{path} has no tensor {name}, but {listed(list(tensors))}")
        for key, target in targets.items():
            value = tensors[key]
            is_optional = self._model.graph.types.get(target, ValueType()).optional
            if is_optional and path.suffix.lower() == ".pb" and isinstance(value, list):
                value = value[0] if value else None
            self._put(target, value)

    def _with_sequences(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """A reproducer has the items of a sequence as name[0], name[1] ..."""
        for name in self._required:
            if self._model.graph.types.get(name, ValueType()).kind == "sequence":
                keys = takewhile(tensors.__contains__, (f"{name}[{at}]" for at in count()))
                if items := [tensors.pop(key) for key in keys]:
                    tensors[name] = items
        return tensors

    def _target(self, key: str, path: Path) -> str:
        """The input that a file's tensor is for: by name, by position, or the only one."""
        if key in self._model.graph.inputs:
            return key
        is_nameless = key == path.stem and path.suffix.lower() in _MAY_BE_NAMELESS
        position = _POSITIONAL.fullmatch(key) if is_nameless or key.startswith("arr") else None
        if is_nameless and not position and len(self._required) == 1:
            return self._required[0]
        if position and int(position[1]) < len(self._required):
            target = self._required[int(position[1])]
            self.notes.append(f"input {target} is {key} of {path.name}, by its position")
            return target
        if is_nameless:
            raise InputError(
                f"{path} does not say which input it is for; give it as NAME={path}, "
                f"where NAME is one of {listed(self._required)}"
            )
        raise InputError(f"{path}: {unknown_input(self._model, key)}")


def _read(path: Path) -> dict[str, Any]:
    if path.suffix.lower() not in FILE_KINDS:
        raise InputError(f"{path}: an input file must end in {', '.join(FILE_KINDS)}")
    try:
        if path.suffix.lower() != JSON:
            return read_tensors(path)
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    except GraphdbgError as error:
        raise InputError(str(error)) from None
    return content if isinstance(content, dict) else {path.stem: content}
