"""Answers questions about the graph and the call stack."""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.ir.graph import Node
from ..lookup.locations import is_glob
from ..lookup.names import unquoted
from ..results.common import NodeInfo
from ..results.stops import FrameInfo
from ..results.structure import (
    Disassembly,
    Edge,
    Found,
    InstructionInfo,
    Neighbours,
    NodeList,
)
from ..structure.listing import around, rows_of, tensor_type
from .core import SessionCore, require_count

if TYPE_CHECKING:
    from ...engine.ir.listing import Listing

MOST_FOUND = 1000


class Structure(SessionCore):
    def list(self, location: str | None = None, *, count: int = 15, fold: bool = True) -> NodeList:
        """The nodes around a location. `fold` hides constants and shape plumbing."""
        graph = self._state.model.graph
        if not location and self._state.now.finished:
            if not graph.nodes:
                return NodeList(graph.name, (), 0)
            location = f"@{graph.nodes[-1].index}"
        return around(self._state, self._node(location), require_count(count), fold=fold)

    def _node(self, location: str | None) -> Node:
        """Of several matches, the current node or else the next to come."""
        state = self._state
        if not location:
            return state.scope().node
        nodes = state.locations.find(location)
        positions = {frame.graph: frame.position for frame in state.now.frames}
        ahead = (node for node in nodes if node.position >= positions.get(node.graph, 0))
        return next(ahead, nodes[-1])

    def disasm(self, location: str | None = None) -> Disassembly:
        """A node's instructions for its inputs in this run; in a program, its function."""
        from ...engine.formats.program.listing import list_trace

        node, now = self._node(location), self._state.now
        if listing := now.model.format.listing(now.model, node.graph):
            return _function_listing(listing, node, now)
        if now.dispatcher.is_control(node):
            bodies = ", ".join(node.bodies)
            way = f"; `step` enters its {bodies}" if bodies else ""
            return Disassembly(node.name, (), None, f"{node.op} only steers the run{way}")
        machine = self._machine_before(node)
        trace = machine.trace()
        listing = list_trace(node, trace)
        return Disassembly(
            node.name,
            tuple(InstructionInfo(line.primitive, line.text) for line in listing.lines),
            (self._state.timeline.instruction or 0) if machine is now else None,
            f"it fails here: {trace.error.reason}" if trace.error else None,
            listing.header,
            listing.footer,
        )

    def _machine_before(self, node: Node) -> Machine:
        timeline = self._state.timeline
        if timeline.now.node is node:
            return timeline.now
        return timeline.last_write({node}, timeline.now.clock, None) or timeline.look_ahead(node)

    def backtrace(self) -> tuple[FrameInfo, ...]:
        """The frames, innermost first."""
        state = self._state
        return tuple(
            FrameInfo(
                *(level, frame.graph.name, frame.node and frame.node.name),
                *(frame.node and frame.node.op, frame.iteration, level == state.frames_up),
                at=frame.node and NodeInfo.of(frame.node),
            )
            for level, frame in enumerate(state.now.frames[state.now.depth :: -1])
        )

    def up(self, count: int = 1) -> FrameInfo:
        """Selects an outer frame, for `locals`, `list` and expressions."""
        if self._state.frames_up == self._state.now.depth:
            raise GraphdbgError("this is the outermost frame")
        return self._select(self._state.frames_up + require_count(count))

    def down(self, count: int = 1) -> FrameInfo:
        if not self._state.frames_up:
            raise GraphdbgError("this is the innermost frame")
        return self._select(self._state.frames_up - require_count(count))

    def _select(self, level: int) -> FrameInfo:
        self._state.frames_up = max(0, min(level, self._state.now.depth))
        return self.backtrace()[self._state.frames_up]

    def producers(self, target: str | None = None) -> Neighbours:
        """What gives a tensor, or each input of a node."""
        return self._neighbours(target, lambda node: node.reads, upstream=True)

    def consumers(self, target: str | None = None) -> Neighbours:
        """What reads a tensor, or each output of a node."""
        return self._neighbours(target, lambda node: node.outputs, upstream=False)

    def _neighbours(
        self, target: str | None, edges: Callable[[Node], tuple[str, ...]], *, upstream: bool
    ) -> Neighbours:
        state, text = self._state, unquoted(target or "")
        is_tensor = text.startswith("$") or text in state.names.graphs_by_name
        if is_tensor and text not in state.locations.by_name:
            return Neighbours(None, (self._link(str(target), None, upstream=upstream),))
        try:
            node = self._node(target)
        except GraphdbgError:
            if not target:
                raise
            return Neighbours(None, (self._link(target, None, upstream=upstream),))
        names = dict.fromkeys(filter(None, edges(node)))
        links = tuple(self._link(name, node, upstream=upstream) for name in names)
        return Neighbours(rows_of(state, [node])[0], links)

    def _link(self, text: str, near: Node | None, *, upstream: bool) -> Edge:
        state = self._state
        symbol = state.names.resolve(text, [near.graph]) if near else state.scope().symbol_of(text)
        name, graph = symbol.name, symbol.graphs[0]
        if upstream:
            ends = graph.producers
            roles = {"literal": graph.literals, "weight": graph.constants, "input": graph.inputs}
        else:
            ends, roles = graph.consumers, {"output": graph.outputs}
        role = next((role for role, names in roles.items() if name in names), None)
        return Edge(name, role, rows_of(state, ends.get(name, ())), tensor_type(state, graph, name))

    def find(self, pattern: str) -> Found:
        """The nodes (by name, op or module) and tensors that match a glob or hold a word."""
        state, text = self._state, unquoted(pattern).lower()
        if not text:
            raise GraphdbgError("give a glob or a part of a name")

        def matches(name: str) -> bool:
            return text in name.lower() or (is_glob(text) and fnmatchcase(name.lower(), text))

        nodes = [n for n in state.model.nodes if any(map(matches, (n.name, n.op, n.origin.module)))]
        tensors = state.names.graphs_by_name.items()
        named = (name for name, graphs in tensors if name not in graphs[0].literals)
        names = tuple(filter(matches, named))
        return Found(rows_of(state, nodes[:MOST_FOUND]), names[:MOST_FOUND], len(nodes), len(names))


def _function_listing(listing: Listing, node: Node, now: Machine) -> Disassembly:
    frame = next((frame for frame in reversed(now.frames) if frame.graph is node.graph), None)
    return Disassembly(
        node.name,
        tuple(InstructionInfo(line.primitive, line.text) for line in listing.lines),
        frame.position if frame and frame.node else None,
        header=listing.header,
        footer=listing.footer,
        labels=listing.labels,
    )
