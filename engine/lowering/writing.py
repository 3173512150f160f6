"""Writes a loaded model as a program, for the shapes of its inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import GraphdbgError
from ..execution.machine import Machine
from ..execution.walk import Observer
from ..formats.program.liveness import check_lifetimes
from ..formats.program.spelling import (
    fits_in_line,
    quoted,
    spell_function,
    spell_literal,
    spell_name,
)
from ..formats.program.syntax import VERSION, Program, is_free_name
from ..ir.graph import Model
from ..storage.outputs import Output, OutputKind
from ..storage.tensor_files import write_tensors
from .control_rules import find_rule
from .walker import Translator

_VERSION_LINE = f"version {VERSION}  # Written by `lower`, which may replace it."


class Written(NamedTuple):
    files: tuple[Path, ...]  # The program, then its large weights if it has any.
    instruction_count: int


def _lowered_files(path: Path) -> list[Path]:
    with path.open(encoding="utf-8", errors="replace") as file:
        _, version, weights = (file.readline(1 << 16).rstrip() for _ in range(3))
    if version != _VERSION_LINE:
        return []
    beside = path.with_suffix(".weights.npz")
    return [path, beside] if weights == f"weights {quoted(beside.name)}" else [path]


_LOWERED = OutputKind("a program from `lower`", _lowered_files)


def lower(machine: Machine, path: Path, progress: Observer | None = None) -> Written:
    """Writes the run as a program: from its start and without edits, wherever the machine stands.

    A graph is first run once, and `progress` observes that run.
    """
    model = machine.model
    if path.suffix.lower() != ".gir":
        raise GraphdbgError(f"cannot write {path}: the name of a program must end in .gir")
    output = Output(path, _LOWERED, model.files)
    program = (
        model.parsed
        if isinstance(model.parsed, Program)
        else _translated(machine, progress or Observer())
    )
    large = {name: value for name, value in program.weights.items() if not fits_in_line(value)}
    weights_path = path.with_suffix(".weights.npz") if large else None
    with output.draft() as draft, draft.open("wb") as file:
        file.writelines(f"{line}\n".encode() for line in _lines(model, program, weights_path))
        if weights_path:
            write_tensors(draft.with_name(weights_path.name), large)
    count = sum(len(function.statements) for function in program.functions.values())
    return Written(output.written, count)


def _translated(machine: Machine, progress: Observer) -> Program:
    graph = machine.model.graph
    for name in (*machine.inputs, *graph.outputs):
        if not is_free_name(name):
            raise GraphdbgError(f"cannot lower {name}: that name would read as a slot or a literal")
    program = Translator(machine, find_rule, progress).program()
    for function in program.functions.values():
        check_lifetimes(function)
    return program


def _lines(model: Model, program: Program, weights_path: Path | None) -> Iterator[str]:
    description = model.description.partition("\n")[0] or f"Lowered from {model.graph.name}"
    yield "# " + "".join(filter(str.isprintable, description))
    yield _VERSION_LINE
    if weights_path:
        yield f"weights {quoted(weights_path.name)}"
    for name, value in program.weights.items():
        if fits_in_line(value):
            yield f"weight ${spell_name(name)} = {spell_literal(value)}"
    for function in program.functions.values():
        yield ""
        yield from spell_function(function)
