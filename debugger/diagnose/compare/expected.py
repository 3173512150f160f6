"""Reads a file of expected tensors, or a folder of ONNX's test data."""

import re
from pathlib import Path

from ....engine.errors import GraphdbgError
from ....engine.formats import TEST_OUTPUTS
from ....engine.ir.graph import Graph, ValueType
from ....engine.storage.tensor_files import read_tensors
from ....engine.values import Value

_OUTPUT_NUMBER = re.compile(r"output_(\d{1,9})")


def read_expected(path: Path, graph: Graph) -> dict[str, Value]:
    tensors: dict[str, Value] = {}
    for file in sorted(path.glob(TEST_OUTPUTS)) if path.is_dir() else [path]:
        read = read_tensors(file)
        tensors |= _as_output(read, file, graph) if file.suffix.lower() == ".pb" else read
    if not tensors:
        raise GraphdbgError(f"{path}: the file holds no tensors")
    return {_by_number(name, graph): value for name, value in tensors.items()}


def _by_number(name: str, graph: Graph) -> str:
    number = None if graph.defines(name) else _OUTPUT_NUMBER.fullmatch(name)
    return next(iter(graph.outputs[int(number[1]) :]), name) if number else name


def _as_output(read: dict[str, Value], file: Path, graph: Graph) -> dict[str, Value]:
    """A `.pb` file with no name inside goes by its number, or is for the only output."""
    ((name, value),) = read.items()
    if name == file.stem and not graph.defines(name):
        if _OUTPUT_NUMBER.fullmatch(name):
            name = _by_number(name, graph)
        elif len(graph.outputs) == 1 and not name.startswith("input_"):
            name = graph.outputs[0]
    if graph.types.get(name, ValueType()).optional and isinstance(value, list):
        value = value[0] if value else None
    return {name: value}
