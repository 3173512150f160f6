"""Finds out which input each `-i` argument is for, and reads it."""

import ast
import json
import os
import re
from collections.abc import Mapping
from itertools import count, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import GraphdbgError, InputError, did_you_mean
from ..ir.graph import Model, ValueType
from ..storage.files import read_text
from ..storage.tensor_files import read_tensors

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_WORDS |= {word: float(word) for word in ("nan", "inf", "infinity")}
# How ONNX test data and np.savez name tensors that have only a position.
_POSITIONAL = re.compile(r"(?:input|arr)_(\d{1,9})")
_FILE_KINDS = (".npz", ".npy", ".safetensors", ".pb", ".json")
_SAMPLE_KINDS = _FILE_KINDS[:3]
_TEST_DATA = "input_*.[pP][bB]"


class InputArgument(NamedTuple):
    """`FILE`, `NAME=FILE` or `NAME=LITERAL`, taken apart. `str` puts it together again."""

    name: str | None
    path: Path | None
    literal: str | None

    def __str__(self) -> str:
        value = str(self.path or self.literal)
        return value if self.name is None else f"{self.name}={value}"


def parse_input(model: Model, text: str) -> InputArgument:
    """Takes an `-i` argument apart. Names may hold `=`, so the model's names decide where."""
    names = [name for name in model.graph.inputs if text.startswith(f"{name}=")]
    if not names:
        if "=" in text and not os.path.exists(os.path.expanduser(text)):
            name = text.partition("=")[0]
            if name.strip() not in model.graph.inputs:
                raise _unknown_input(model, name)
            return parse_input(model, name.strip() + text[len(name) :])
        return InputArgument(None, Path(os.path.expanduser(text)), None)
    name = max(names, key=len)
    value = text[len(name) + 1 :].strip()
    try:
        parse_literal(value)
    except ValueError:
        path = Path(os.path.expanduser(value))
        if value and (os.path.exists(path) or path.suffix.lower() in _FILE_KINDS):
            return InputArgument(name, path, None)
        raise InputError(
            f"input {name}: {value[:80]!r} is neither a file nor a literal "
            'such as 3, [[1, 2.5], [nan, 4]], true or "text"'
        ) from None
    return InputArgument(name, None, value)


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        return ast.Constant(_WORDS[word]) if word in _WORDS else node


def parse_literal(text: str) -> Any:
    """Numbers, strings and lists as JSON or Python writes them. Raises ValueError."""
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError(error) from None


class Given:
    """The values that the user gave, by input name and not yet checked."""

    def __init__(self, model: Model) -> None:
        self.values: dict[str, Any] = {}
        self.files: list[Path] = []
        self.notes: list[str] = []
        self._model = model
        graph = model.graph
        self._required = [name for name in graph.inputs if name not in graph.constants]

    def add(self, source: str | Path | Mapping[str, Any]) -> None:
        if isinstance(source, Mapping):
            for name, value in source.items():
                self._put(name, value)
            return
        is_text = isinstance(source, str)
        name, path, literal = parse_input(self._model, source) if is_text else (None, source, None)
        if path is None:
            self._put(str(name), parse_literal(str(literal)))
        elif os.path.isdir(path) and name is None:
            self._add_folder(path)
        else:
            self._add_file(path, name)

    def _put(self, name: str, value: Any) -> None:
        if name not in self._model.graph.inputs:
            raise _unknown_input(self._model, name)
        if name in self.values:
            self.notes.append(f"input {name} is given twice; the later value is used")
        self.values[name] = value

    def _add_folder(self, folder: Path) -> None:
        paths = sorted(folder.glob(_TEST_DATA)) or samples_in(folder)[:1]
        if not paths:
            raise InputError(f"{folder}: the folder has no input_0.pb; name a file in it")
        if samples_in(folder)[1:]:
            self.notes.append(f"of the files in {folder}, this run uses {paths[0].name}")
        for path in paths:
            self._add_file(path, None)

    def _add_file(self, path: Path, name: str | None) -> None:
        tensors = self._with_sequences(_read(path))
        self.files.append(path)
        if not tensors:
            raise InputError(f"{path}: the file holds no tensors")
        if name is None:
            targets = {key: self._target(key, path) for key in tensors}
        elif name in tensors or len(tensors) == 1:
            targets = {name if name in tensors else next(iter(tensors)): name}
        else:
            raise InputError(f"{path} has no tensor {name}, but {_listed(list(tensors))}")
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
        is_nameless = key == path.stem and path.suffix.lower() in (".npy", ".pb", ".json")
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
                f"where NAME is one of {_listed(self._required)}"
            )
        raise InputError(f"{path}: {_unknown_input(self._model, key)}")


def samples_in(folder: Path) -> list[Path]:
    """The tensor files in a folder, each a set of inputs. ONNX's test data is one set, so none."""
    if any(folder.glob(_TEST_DATA)):
        return []
    return [path for path in sorted(folder.glob("*")) if path.suffix.lower() in _SAMPLE_KINDS]


def _read(path: Path) -> dict[str, Any]:
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file")
    if path.suffix.lower() not in _FILE_KINDS:
        raise InputError(f"{path}: an input file must end in {', '.join(_FILE_KINDS)}")
    try:
        if path.suffix.lower() != ".json":
            return read_tensors(path)
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON: {error}") from None
    except GraphdbgError as error:
        raise InputError(str(error)) from None
    return content if isinstance(content, dict) else {path.stem: content}


def _unknown_input(model: Model, name: str) -> InputError:
    graph = model.graph
    required = [key for key in graph.inputs if key not in graph.constants]
    inputs = _listed([f"{key} ({graph.types.get(key, ValueType())})" for key in required])
    hint = did_you_mean(str(name), graph.inputs)
    return InputError(f"the model has no input {name}: it takes {inputs}{hint}")


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - 10} more" if len(names) > 10 else ""
    return ", ".join(names[:10]) + more or "none"
