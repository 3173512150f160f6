"""Answers `list`, `producers`, `consumers` and `find` with rows of nodes."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ...engine.errors import GraphdbgError
from ...engine.ir.graph import Node
from ..breakpoints.points import Breakpoints
from ..lookup.locations import is_glob
from ..lookup.names import unquoted
from ..lookup.scope import Scope
from ..results.common import NodeInfo
from ..results.structure import MOST_FOUND, Edge, Found, Neighbours, NodeList, NodeRow
from ..run import Run
from .listing import actual_type, declared_type, plumbing, tensor_type
from .source import source_rows


class Browser:
    """The graph as seen from one frame, with the current node and the breakpoints marked."""

    def __init__(self, run: Run, points: Breakpoints, scope: Scope) -> None:
        self._run, self._scope = run, scope
        self._marked = {node for point in points.enabled("breakpoint") for node in point.nodes}
        self._marked_lines = {
            x.line for point in points.enabled("breakpoint") for _, x in point.lines
        }

    def node(self, location: str | None) -> Node:
        """Of several matches, the current node or else the next to come."""
        if not location:
            return self._scope.node
        nodes = self._run.target.locations.find(location)
        positions = {frame.graph: frame.position for frame in self._run.now.frames}
        ahead = (node for node in nodes if node.position >= positions.get(node.graph, 0))
        return next(ahead, nodes[-1])

    def around(self, location: str | None, count: int, *, fold: bool) -> NodeList:
        """`count` nodes and lines, of which about a third come before the location."""
        scope = self._scope
        graph, line = scope.machine.frames[scope.depth].graph, scope.line
        named = self._run.target.locations.source_line(location) if location else None
        if named:
            ahead = (run for run in named.runs if run[1].position >= scope.position)
            graph, (position, line) = next(ahead, named.runs[-1])
            location = f"@{graph.nodes[min(position, len(graph.nodes) - 1)].index}"
        elif location:
            node = self.node(location)
            graph, line = node.graph, node.graph.lines.at(node.position)
        listing = self._nodes_around(location, count, fold=fold)
        if line is None:
            return listing
        now = next((x.position for x in reversed(scope.machine.frames) if x.graph is graph), 0)
        rows = source_rows(graph, line, now, count, self._marked_lines)
        is_here = scope.line is not None and scope.line.call is line.call
        here = scope.line.source.line if scope.line and is_here else None
        call, file = line.call, line.source.file.rpartition("/")[2]
        return replace(
            listing,
            lines=tuple(replace(row, current=row.line == here) for row in rows),
            title=f"{call.function}{f' in {call.module}' * bool(call.module)}, {file}",
            shows_source=bool(named or (not location and (call.file_lines or self._run.halt.line))),
        )

    def _nodes_around(self, location: str | None, count: int, *, fold: bool) -> NodeList:
        main, is_at_end = self._run.model.graph, not location and self._run.now.finished
        if is_at_end and not main.nodes:
            return NodeList(main.name, (), 0)
        centre = main.nodes[-1] if is_at_end else self.node(location)
        if not location and centre.bodies.get("model") is main and main.nodes:
            centre = main.nodes[0]  # The loop of `--generate` is alone in its graph.
        graph = centre.graph
        hidden = plumbing(graph) if fold else frozenset()
        shown = [node for node in graph.nodes if node.position not in hidden or node is centre]
        first = max(min(shown.index(centre) - count // 3, len(shown) - count), 0)
        window = shown[first : first + count]
        earlier = [shown[first - 1].position if first else -1, *(node.position for node in window)]
        folded = [node.position - previous - 1 for node, previous in zip(window, earlier)]
        return NodeList(graph.name, tuple(map(self._row, window, folded)), len(graph.nodes))

    def neighbours(self, subject: str | None, *, upstream: bool) -> Neighbours:
        """Of a tensor, or of each input or output of a node."""
        target, text = self._run.target, unquoted(subject or "")
        is_tensor = text.startswith("$") or text in target.names.graphs_by_name
        if is_tensor and text not in target.locations.by_name:
            return Neighbours(None, (self._edge(str(subject), None, upstream=upstream),))
        try:
            node = self.node(subject)
        except GraphdbgError:
            if not subject:
                raise
            return Neighbours(None, (self._edge(subject, None, upstream=upstream),))
        names = dict.fromkeys(filter(None, node.reads if upstream else node.outputs))
        edges = tuple(self._edge(name, node, upstream=upstream) for name in names)
        return Neighbours(self._row(node), edges)

    def find(self, pattern: str) -> Found:
        text = unquoted(pattern).lower()
        if not text:
            raise GraphdbgError("give a glob or a part of a name")

        def matches(*names: str) -> bool:
            lowered = map(str.lower, names)
            return any(
                text in name or (is_glob(text) and fnmatchcase(name, text)) for name in lowered
            )

        nodes = [n for n in self._run.model.nodes if matches(n.name, n.op, n.origin.module)]
        tensors = self._run.target.names.graphs_by_name.items()
        named = (name for name, graphs in tensors if name not in graphs[0].literals)
        names = tuple(filter(matches, named))
        return Found(self._rows(nodes[:MOST_FOUND]), names[:MOST_FOUND], len(nodes), len(names))

    def _edge(self, text: str, near: Node | None, *, upstream: bool) -> Edge:
        run = self._run
        symbol = (
            run.target.names.resolve(text, [near.graph]) if near else self._scope.symbol_of(text)
        )
        name, graph = symbol.name, symbol.graphs[0]
        if upstream:
            ends = graph.producers
            roles = {"literal": graph.literals, "weight": graph.constants, "input": graph.inputs}
        else:
            ends, roles = graph.consumers, {"output": graph.outputs}
        role = next((role for role, names in roles.items() if name in names), None)
        return Edge(name, role, self._rows(ends.get(name, ())), tensor_type(run, graph, name))

    def _rows(self, nodes: Sequence[Node]) -> tuple[NodeRow, ...]:
        return tuple(map(self._row, nodes))

    def _row(self, node: Node, folded_before: int = 0) -> NodeRow:
        return NodeRow(
            node=node.name,
            index=node.index,
            op=node.op,
            inputs=node.inputs,
            outputs=node.outputs,
            current=node is self._run.now.frames[self._scope.depth].node,
            breakpoint=node in self._marked,
            declared=declared_type(node.graph, node.outputs[0]) if node.outputs else None,
            actual=actual_type(self._run, node),
            info=NodeInfo.of(node),
            folded_before=folded_before,
        )
