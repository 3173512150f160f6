"""The user's Python behind a node: its line, and the variables there. Nothing is computed."""

import re
from textwrap import dedent
from typing import Any

from ...engine.execution.machine import Machine
from ...engine.ir.graph import Node
from ...engine.ir.origin import LineRun
from ...engine.ir.variables import Held, HeldModule, HeldTensor, Unrecorded
from ..lookup.scope import Scope
from ..run import Run
from ..structure.source import source_rows
from .figures import tensor_figures

_LINES = 7
_MOST_VARIABLES = 24
_UNLISTED = ("self", "__class__")
_WITHOUT_SECRETS = (HeldModule, Unrecorded, list, dict, bool, type(None))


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
    named = {name: held for name, held in line.variables.items() if name not in _UNLISTED}
    types = [variables.kind(held) for held in named.values() if isinstance(held, HeldTensor)]
    sizes = re.findall(r"\b\d+", " ".join(types))

    def told(name: str, held: Held) -> dict[str, Any]:
        text = variables.kind(held)
        if not isinstance(held, HeldTensor):
            # A number may have been read from a weight, and a string may be a given text.
            is_open = not is_shared or isinstance(held, _WITHOUT_SECRETS) or text in sizes
            return {"name": name, "text": text if is_open else type(held).__name__}
        tensor = variables.version(held).name
        writer = next((node.index for node in frame.graph.producers.get(tensor, ())), None)
        is_at_hand = not is_shared and not held.view and tensor in frame.values
        figures = tensor_figures(name, frame.values[tensor], is_drawn=False) if is_at_hand else {}
        return {"name": name, "text": text, "writer": writer} | figures

    return [told(name, held) for name, held in [*named.items()][-_MOST_VARIABLES:]]


def _line_of(node: Node) -> LineRun | None:
    line = node.graph.lines.at(node.position) if node.origin.line_run else None
    return line if line and line.source == node.origin.source else None
