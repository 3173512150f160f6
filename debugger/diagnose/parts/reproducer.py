"""Writes a part as a reproducer: a model, its inputs and outputs, and a script that runs it."""

import mmap
import re
from collections.abc import Mapping
from pathlib import Path
from textwrap import indent

import numpy as np

from ....engine import dtypes
from ....engine.ir.cutting import REPRODUCER_MARK, Cutter
from ....engine.runtimes.base import Engine
from ....engine.storage.outputs import OutputKind, starts_with
from ....engine.storage.tensor_files import write_tensors
from ....engine.values import Array, Value
from .reference import Part

INPUTS, OUTPUTS, SCRIPT = "inputs.npz", "outputs.npz", "run.py"
REPORT, REPORT_TITLE = "report.md", "# What happens"
_SCRIPT_OPENING = '"""A reproducer written by graphdbg'
_MODELS, _WEIGHTS = ("model.onnx", "model.tflite", "model.json"), "weights.bin"
# Plain NumPy lacks these, so such an output comes as float32.
_FOREIGN = dtypes.SUB_BYTE_INTEGERS | (dtypes.NARROW_FLOATS - {dtypes.FLOAT16})


def files_for(cutter: Cutter) -> tuple[str, ...]:
    """The names of those that every reproducer has, the model's first."""
    return f"model{cutter.suffix}", INPUTS, OUTPUTS, SCRIPT


def _files_of_reproducer(folder: Path) -> list[Path]:
    """Only those that are still ours: people keep their notes beside a reproducer."""
    openings = {SCRIPT: _SCRIPT_OPENING, REPORT: f"{REPORT_TITLE}\n\n    Runtime: "}
    texts = [name for name, opening in openings.items() if _opens_with(folder / name, opening)]
    if _opens_with(folder / SCRIPT, f"{_SCRIPT_OPENING}. It needs only torch"):
        has_parts = b"\nMODULE = ()" in (folder / SCRIPT).read_bytes()
        return [folder / name for name in (*texts, *["parts.py", "calls.pt"] * has_parts)]
    for model in (folder / name for name in _MODELS):
        if _holds(model, REPRODUCER_MARK):
            weights = [_WEIGHTS] * ((folder / _WEIGHTS).exists() and _holds(model, _WEIGHTS))
            return [folder / name for name in (model.name, INPUTS, OUTPUTS, *texts, *weights)]
    return []


def _holds(file: Path, text: str) -> bool:
    if not (file.is_file() and file.stat().st_size):
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text.encode()) >= 0


def _opens_with(file: Path, text: str) -> bool:
    return file.is_file() and starts_with(text.encode())(file)


REPRODUCER = OutputKind("a reproducer", _files_of_reproducer, is_folder=True)


def write_reproducer(
    folder: Path, part: Part, engine: Engine, right: Engine | None = None, **settings: object
) -> None:
    """Its script runs `engine`, against `right` or else our outputs. See script.py for settings."""
    model = files_for(part.cutter)[0]
    inputs = part.cutter.write_reproducer(part.cut, folder / model, part.inputs)
    outputs = {
        name: value.astype("f4") if value.dtype in _FOREIGN else value
        for name, value in flattened(part.expected or {}).items()
    }
    write_tensors(folder / INPUTS, flattened(inputs))
    write_tensors(folder / OUTPUTS, outputs)
    lengths = {name: len(value) for name, value in inputs.items() if isinstance(value, list)}
    bodies = {"run": engine, "right_outputs": right}
    if part.cutter.runs_in_place and not part.cut:  # Any engine can run the file itself.
        model = str(part.whole.files[0].absolute())
    script = _script(bodies, MODEL=model, SEQUENCE_LENGTHS=lengths, **settings)
    (folder / SCRIPT).write_text(script, "utf-8")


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
