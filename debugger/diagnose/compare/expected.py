"""Reads a file of expected tensors, and gives each the name of the tensor that it stands for."""

import re
from pathlib import Path

from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer
from ....engine.ir.graph import Graph, Model, ValueType
from ....engine.storage.tensor_files import read_tensors
from ....engine.values import Value
from .hooks import match_modules
from .sides import Other

_OUTPUT_FILES = "output_*.[pP][bB]"
_OUTPUT_NUMBER = re.compile(r"output_(\d{1,9})")


def holds_tensors(path: Path) -> bool:
    """Whether to read it as tensors and not as a model. A `.pb` file can be either."""
    if path.is_dir():
        return any(path.glob(_OUTPUT_FILES))
    if path.suffix.lower() == ".pb":
        from ....engine.formats.onnx.reading import is_test_data

        return path.is_file() and is_test_data(path)
    return path.suffix.lower() in (".npz", ".npy", ".safetensors")


def open_expected(path: Path, start: Machine, progress: Observer) -> Other:
    """`start` is a run of our model that has not begun. It is used up."""
    graph = start.model.graph
    tensors: dict[str, Value] = {}
    for file in sorted(path.glob(_OUTPUT_FILES)) if path.is_dir() else [path]:
        read = read_tensors(file)
        tensors |= _as_output(read, file, graph) if file.suffix.lower() == ".pb" else read
    if not tensors:
        raise GraphdbgError(f"{path}: the file holds no tensors")
    keys = match_modules(tensors, start, progress)
    weights = {name: tensors[first] for name, (first, *_) in keys.items()}
    expected = Model(Graph(path.name, (), (), [], weights))
    return Other(path.name, Dispatcher(expected), {}, offered=tuple(tensors), keys=keys)


def _as_output(read: dict[str, Value], file: Path, graph: Graph) -> dict[str, Value]:
    """A `.pb` file with no name inside goes by its number, or is for the only output."""
    ((name, value),) = read.items()
    if name == file.stem and not graph.defines(name):
        if number := _OUTPUT_NUMBER.fullmatch(name):
            name = next(iter(graph.outputs[int(number[1]) :]), name)
        elif len(graph.outputs) == 1 and not name.startswith("input_"):
            name = graph.outputs[0]
    if graph.types.get(name, ValueType()).optional and isinstance(value, list):
        value = value[0] if value else None
    return {name: value}
