"""The user's Python behind a node: its line, and the variables there. Nothing is computed."""

from textwrap import dedent
from typing import Any

from ...engine.execution.machine import Machine
from ...engine.ir.graph import Node
from ...engine.ir.origin import LineRun
from ...engine.ir.variables import HeldModule, HeldTensor, Unrecorded
from ..lookup.scope import Scope
from ..run import Run
from ..structure.source import source_rows
from .figures import tensor_figures

_LINES = 7
_MOST_VARIABLES = 24
_WITHOUT_SECRETS = (HeldModule, Unrecorded, list, dict, int, type(None))


def source_of(node: Node, is_shared: bool) -> dict[str, Any] | None:
    """A report gets the node's own line alone."""
    if (source := node.origin.source) is None:
        return None
    codes, line = {source.line: source.code}, _line_of(node)
    if line and line.call.file_lines and not is_shared:
        rows = source_rows(node.graph, line, node.position, _LINES, ())
        block = dedent("\n".join(row.code for row in rows)).split("\n")
        codes = {row.line: code for row, code in zip(rows, block)}
    return {
        "place": str(source),
        "function": line and line.call.function,
        "line": source.line,
        "lines": [{"line": number, "code": code} for number, code in codes.items()],
    }


def variables_at(run: Run, machine: Machine, depth: int, is_shared: bool) -> list[dict[str, Any]]:
    """A tensor names the node that made it. In a report, that node has all that may be told."""
    frame = machine.frames[depth]
    if frame.node is None or (line := _line_of(frame.node)) is None:
        return []
    variables = Scope(run.timeline, run.target.names, machine, depth, line).variables
    told = []
    for name, held in line.variables.items():
        entry: dict[str, Any] = {"name": name, "type": variables.kind(held)}
        if isinstance(held, HeldTensor):
            tensor = variables.version(held).name
            entry["writer"] = next((x.index for x in frame.graph.producers.get(tensor, ())), None)
            if not is_shared and not held.view and tensor in frame.values:
                entry |= tensor_figures(name, frame.values[tensor], is_drawn=False)
        elif is_shared and not isinstance(held, _WITHOUT_SECRETS):
            entry["type"] = type(
                held
            ).__name__  # It may have been read from a weight, or be a text.
        if name not in ("self", "__class__"):
            told.append({"text": entry.pop("type")} | entry)
    return told[-_MOST_VARIABLES:]


def _line_of(node: Node) -> LineRun | None:
    line = node.graph.lines.at(node.position) if node.origin.line_run else None
    return line if line and line.source == node.origin.source else None
