"""Finds the nodes that a user means by a location."""

import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.ir.graph import Graph, Model, Node
from ...engine.ir.lines import LineStop
from .names import listed, unquoted, with_suffix

_INDEX = re.compile(r"@?(\d{1,12})")
_OP_IN_MODULE = re.compile(r"(\S+)\s+in\s+(.+)", re.IGNORECASE)
_SOURCE_LINE = re.compile(r"(.+\.(?:py|gir)):(\d{1,12})", re.IGNORECASE)


def is_glob(text: str) -> bool:
    return any(mark in text for mark in "*?[")


def _grouped(nodes: Iterable[Node], key: Callable[[Node], str]) -> dict[str, list[Node]]:
    groups: dict[str, list[Node]] = {}
    for node in nodes:
        groups.setdefault(key(node), []).append(node)
    groups.pop("", None)
    return groups


class SourceLine(NamedTuple):
    text: str  # As it was typed, or else the line that stands in for it.
    runs: list[tuple[Graph, LineStop]]


def _file_and_line(text: str) -> tuple[str, int] | None:
    match = _SOURCE_LINE.fullmatch(text)
    return match and ("/" + match[1].replace("\\", "/").lstrip("/"), int(match[2]))


def _stands_in(stop: LineStop, number: int) -> bool:
    """Whether a later line is the same function's, and not outside a block that has `number`."""
    call, later = stop.line.call, stop.line.source.line
    if not 0 < call.first_line <= number < later <= len(call.file_lines):
        return False
    indents = [len(x) - len(x.lstrip()) for x in call.file_lines[number - 1 : later] if x.strip()]
    return indents[0] <= min(indents)


class Locations:
    def __init__(self, model: Model) -> None:
        self._model = model

    @cached_property
    def by_name(self) -> dict[str, list[Node]]:
        return _grouped(self._model.nodes, lambda node: node.name)

    @cached_property
    def by_op(self) -> dict[str, list[Node]]:
        return _grouped(self._model.nodes, lambda node: node.op)

    @cached_property
    def by_module(self) -> dict[str, list[Node]]:
        return _grouped(self._model.nodes, lambda node: node.origin.module)

    def find(self, location: str) -> list[Node]:
        """At least one node, in the order of their indices."""
        text = unquoted(location)
        if not text:
            raise GraphdbgError("give a location: a node's name, @INDEX, an op type or a glob")
        readings = (
            self.by_name.get,
            self._at_index,
            self._of_op,
            self._of_op_in_module,
            self._at_source_line,
            self._matching_glob,
            self._starting_function,
            self._producing,
            self._with_name_suffix,
            self._starting_module,
        )
        for reading in readings:
            if nodes := reading(text):
                return sorted(nodes, key=lambda node: node.index)
        hint = did_you_mean(text, [*self.by_op, *self.by_name])
        hint = hint or f"; the ops here are {listed(sorted(self.by_op)) or 'none'}"
        raise GraphdbgError(f"no node matches {text}{hint}")

    def source_line(self, location: str) -> SourceLine | None:
        """Each run of a line of Python. For one that runs no op, the next that does stands in."""
        text = unquoted(location)
        if not (named := _file_and_line(text)) or text in self.by_name:
            return None
        file, number = named
        stops = [(graph, stop) for graph in self._model.graphs for stop in graph.lines.stops]
        stops = [(graph, x) for graph, x in stops if f"/{x.line.source.file}".endswith(file)]
        numbers = {stop.line.source.line for _, stop in stops}
        if number not in numbers:
            later = [stop.line.source.line for _, stop in stops if _stands_in(stop, number)]
            has_nodes = any(
                at.line == number and f"/{at.file}".endswith(file)
                for node in self._model.nodes
                for at in node.origin.stack
            )
            if not later or has_nodes:
                return None
            text = f"{text.rpartition(':')[0]}:{min(later)} (line {number} runs no op)"
            number = min(later)
        return SourceLine(text, [run for run in stops if run[1].line.source.line == number])

    def _at_index(self, text: str) -> list[Node]:
        match, nodes = _INDEX.fullmatch(text), self._model.nodes
        if match and int(match[1]) < len(nodes):
            return [nodes[int(match[1])]]
        if match and text.startswith("@"):
            raise GraphdbgError(f"there is no node {text}: the last is @{len(nodes) - 1}")
        return []

    def _of_op(self, text: str) -> list[Node]:
        groups = [nodes for op, nodes in self.by_op.items() if op.lower() == text.lower()]
        qualified = self.by_op.get(text.rpartition(".")[2], [])
        plain = [node for nodes in groups for node in nodes]
        return plain or [node for node in qualified if node.qualified_op == text]

    def _of_op_in_module(self, text: str) -> list[Node]:
        match = _OP_IN_MODULE.fullmatch(text)
        if not match:
            return []
        op, module = match[1], unquoted(match[2])
        inside = self._in_module(module)
        if not inside:
            hint = did_you_mean(module, self.by_module) or "; `tree` lists the modules"
            raise GraphdbgError(f"no module matches {module}{hint}")
        nodes = [node for node in inside if fnmatchcase(node.op.lower(), op.lower())]
        if not nodes:
            ops = sorted({node.op for node in inside})
            hint = did_you_mean(op, ops) or f"; it has {listed(ops)}"
            raise GraphdbgError(f"{module} has no {op}{hint}")
        return nodes

    def _in_module(self, module: str) -> list[Node]:
        """Whole parts of a path match, so `h.1` leaves out `h.10`. A function is a module too."""
        wanted = "." + module.replace("/", ".").strip(".") + "."
        groups = [
            nodes
            for path, nodes in self.by_module.items()
            if wanted in f".{path}." or fnmatchcase(f".{path}.", f"*{wanted}*")
        ]
        groups = groups or [graph.nodes for graph in self._model.graphs if graph.name == module]
        return [node for nodes in groups for node in nodes]

    def _at_source_line(self, text: str) -> list[Node]:
        if not (named := _file_and_line(text)):
            return []
        file, line = named
        by_line: dict[int, dict[Node, None]] = {}
        for node in self._model.nodes:
            lines = [frame.line for frame in node.origin.stack if f"/{frame.file}".endswith(file)]
            if node.origin.line is not None:
                lines.append(node.origin.line)
            for number in lines:
                by_line.setdefault(number, {})[node] = None
        if line in by_line:
            return list(by_line[line])
        if by_line:
            nearest = sorted(sorted(by_line, key=lambda number: abs(number - line))[:5])
            raise GraphdbgError(f"no node comes from {text}; the nearest lines are {nearest}")
        files = {
            frame.file.rpartition("/")[2] for n in self._model.nodes for frame in n.origin.stack
        }
        known = f"it names {listed(sorted(files))}" if files else "it holds no stack traces"
        raise GraphdbgError(f"no node of this model comes from {text.rpartition(':')[0]}; {known}")

    def _matching_glob(self, text: str) -> list[Node]:
        if not is_glob(text):
            return []
        nodes = self._model.nodes
        return [node for node in nodes if fnmatchcase(node.name, text)] or [
            node
            for node in nodes
            if any(fnmatchcase(name, text) for name in (node.op, node.origin.module, *node.outputs))
        ]

    def _starting_function(self, text: str) -> list[Node]:
        return [g.nodes[0] for g in self._model.graphs if g.name == text and g.nodes]

    def _producing(self, text: str) -> list[Node]:
        return [node for graph in self._model.graphs for node in graph.producers.get(text, ())]

    def _with_name_suffix(self, text: str) -> list[Node]:
        names = with_suffix(text, self.by_name)
        if len(names) > 1:
            raise GraphdbgError(
                f"{text} is ambiguous: it may be {listed(names)}; *{text} means them all"
            )
        return self.by_name[names[0]] if names else []

    def _starting_module(self, text: str) -> list[Node]:
        working = [node for node in self._in_module(text) if not node.is_constant]
        return [min(working, key=lambda node: node.index)] if working else []
