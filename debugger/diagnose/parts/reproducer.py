"""Writes a part as a reproducer: a model, its inputs and outputs, and a script that runs it."""

import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent

import numpy as np
import onnx

from ....engine import dtypes
from ....engine.formats.onnx.parts import WEIGHTS_FILE, PartWriter
from ....engine.formats.onnx.runners.runtime import is_raw
from ....engine.runtimes.base import Engine
from ....engine.storage.outputs import OutputKind, starts_with
from ....engine.storage.tensor_files import write_tensors
from ....engine.values import Array, Value
from .reference import Part

MODEL, INPUTS, OUTPUTS, SCRIPT = FILES = ("model.onnx", "inputs.npz", "outputs.npz", "run.py")
REPORT, REPORT_TITLE = "report.md", "# What happens"
_PRODUCER = "graphdbg repro"
_SCRIPT_OPENING = '"""A reproducer written by graphdbg'
_INLINE_BYTES = 1 << 30


def _files_of_reproducer(folder: Path) -> list[Path]:
    """Only those that are still ours: people keep their notes beside a reproducer."""
    openings = {SCRIPT: _SCRIPT_OPENING, REPORT: f"{REPORT_TITLE}\n\n    Runtime: "}
    texts = [name for name, opening in openings.items() if _opens_with(folder / name, opening)]
    if _opens_with(folder / SCRIPT, f"{_SCRIPT_OPENING}. It needs only torch"):
        has_parts = b"\nMODULE = ()" in (folder / SCRIPT).read_bytes()
        return [folder / name for name in (*texts, *["parts.py", "calls.pt"] * has_parts)]
    if not ((model := folder / MODEL).is_file() and model.stat().st_size):
        return []
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if _PRODUCER.encode() not in content[:32]:  # The producer's name is the second field.
            return []
        has_weights = (folder / WEIGHTS_FILE).exists() and content.find(WEIGHTS_FILE.encode()) > 0
    return [
        folder / name for name in (MODEL, INPUTS, OUTPUTS, *texts, *[WEIGHTS_FILE] * has_weights)
    ]


def _opens_with(file: Path, text: str) -> bool:
    return file.is_file() and starts_with(text.encode())(file)


REPRODUCER = OutputKind("a reproducer", _files_of_reproducer, is_folder=True)


def write_reproducer(
    folder: Path, part: Part, engine: Engine, right: Engine | None = None, **settings: object
) -> None:
    """Its script runs `engine`, against `right` or else our outputs. See script.py for settings."""
    proto = onnx.ModelProto()
    proto.CopyFrom(part.proto)
    proto.producer_name = _PRODUCER
    # NumPy cannot hand over bfloat16 and its kin, so those go in as weights and out as float32.
    inside = {name: value for name, value in part.inputs.items() if is_foreign(value)}
    proto.graph.initializer.extend(map(onnx.numpy_helper.from_array, inside.values(), inside))
    _widen_outputs(proto.graph)
    inputs = {name: value for name, value in part.inputs.items() if name not in inside}
    outputs = flattened(part.expected or {})
    outputs |= {name: value.astype("f4") for name, value in outputs.items() if is_foreign(value)}
    PartWriter(part.whole, folder, _INLINE_BYTES).write(proto, MODEL)
    write_tensors(folder / INPUTS, flattened(inputs))
    write_tensors(folder / OUTPUTS, outputs)
    lengths = {name: len(value) for name, value in inputs.items() if isinstance(value, list)}
    bodies = {"run": engine, "right_outputs": right}
    (folder / SCRIPT).write_text(_script(bodies, SEQUENCE_LENGTHS=lengths, **settings), "utf-8")


def _script(bodies: Mapping[str, Engine | None], **settings: object) -> str:
    def filled(match: re.Match[str]) -> str:
        setting, heading, function = match.groups()
        if engine := bodies.get(function):
            return heading + indent(engine.running_code(), "    ")
        return f"{setting} = {settings[setting]!a}" if setting in settings else match[0]

    template = Path(__file__).with_name("script.py").read_text("utf-8")
    return re.sub(r"(?m)^(?:([A-Z_]+) = |(def (\w+).*\n)).*$", filled, template)


def flattened(values: Mapping[str, Value]) -> dict[str, Array]:
    """The tensors, with the items of a sequence as name[0], name[1] ..."""
    arrays = {}
    for name, value in values.items():
        if isinstance(value, list):
            arrays |= flattened({f"{name}[{at}]": item for at, item in enumerate(value)})
        elif isinstance(value, np.ndarray):
            arrays[name] = value
    return arrays


def is_foreign(value: Value) -> bool:
    """Whether it is a tensor that plain NumPy cannot hand to an engine."""
    return isinstance(value, np.ndarray) and is_raw(value.dtype)


def _widen_outputs(graph: onnx.GraphProto) -> None:
    for output in graph.output:
        dtype = dtypes.BY_ONNX_CODE.get(output.type.tensor_type.elem_type)
        if dtype is None or not is_raw(dtype):
            continue
        narrow = f"{output.name} as {dtype.name}"
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = [narrow if name == output.name else name for name in names]
        wide = output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        graph.node.append(onnx.helper.make_node("Cast", [narrow], [output.name], to=wide))
