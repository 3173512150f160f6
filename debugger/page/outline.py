"""The graph as the page draws it: every box, and the layout inside each. Nothing is run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...engine.errors import GraphdbgError
from ...engine.ir.graph import Graph, Node
from ...engine.ir.origin import is_inside_torch
from ..structure.listing import declared_type
from ..target import Target
from .folding import Box, Folding
from .layout import lay_out

MOST_NODES = 500_000
_MOST_EDGES = 300  # Inside one box. Past it the longest are left out.


def outline(target: Target) -> dict[str, Any]:
    """A node's box has the node's index. The other boxes follow, the whole model first."""
    model = target.running
    if len(model.nodes) > MOST_NODES:
        raise GraphdbgError(
            f"the page shows at most {MOST_NODES:,} nodes, not {len(model.nodes):,}"
        )
    folding = Folding(target)
    boxes = folding.boxes()
    sets = [box for box in boxes if box.kind != "node"]
    ids = {box: at for at, box in enumerate([*folding.nodes, *sets])}
    edges: dict[Box, dict[tuple[Box, Box], Node | None]] = defaultdict(dict)
    for graph, box in folding.graphs.items():
        for start, end in _connections(folding, graph, box):
            if siblings := _siblings(start, end, box):
                edges[siblings[0].parent or box].setdefault(siblings, start.node)
    graph_of: dict[Box | None, Graph] = {box: graph for graph, box in folding.graphs.items()}
    name = target.model.files[0].name if target.model.files else target.model.graph.name
    return {
        "name": name,
        "nodes": [
            [node.label, node.op, node.origin.module, node.outputs[0] if node.outputs else ""]
            for node in model.nodes
        ],
        "sets": [[box.kind, box.name, _port_tensors(box, graph_of)] for box in sets],
        "insides": {ids[box]: _inside(box, edges[box], ids) for box in boxes if box.children},
        "weights": [
            _tensor(graph, name, graph.consumers)
            for graph in model.graphs
            for name in graph.constants
            if name not in graph.literals
        ],
        "aliases": [*_aliases(model.nodes, name).items()],
    }


def _tensor(graph: Graph, name: str, ends: Mapping[str, list[Node]]) -> list[Any]:
    """Its name, its type, and the nodes that read it or give it."""
    return [name, declared_type(graph, name) or "", [node.index for node in ends.get(name, ())]]


def _port_tensors(box: Box, graph_of: Mapping[Box | None, Graph]) -> list[list[Any]]:
    if not box.tensors:
        return []
    graph = graph_of[box.parent]
    ends = graph.consumers if box.kind == "input" else graph.producers
    return [_tensor(graph, name, ends) for name in box.tensors]


def _aliases(nodes: Iterable[Node], file: str) -> dict[str, list[int]]:
    """What else the search finds a node by: its lines of source, variable and other results."""
    found = defaultdict(list)
    for node in nodes:
        lines = [str(frame) for frame in node.origin.stack if not is_inside_torch(frame.file)]
        lines += [f"{file}:{node.origin.line}"] * (node.origin.line is not None)
        for alias in filter(None, dict.fromkeys([*lines, node.variable, *node.outputs[1:]])):
            found[alias].append(node.index)
    return found


def _connections(folding: Folding, graph: Graph, box: Box) -> Iterator[tuple[Box, Box]]:
    """From the box that gives a tensor to each that reads it."""
    given = {name: port for port in box.children if port.kind == "input" for name in port.tensors}
    outputs = [(port, port.tensors) for port in box.children if port.kind == "output"]
    readers = [(folding.nodes[node.index], node.reads) for node in graph.nodes]
    for reader, names in [*readers, *outputs]:
        for name in names:
            if name in given:
                yield given[name], reader
            for writer in graph.producers.get(name, ()):
                yield folding.nodes[writer.index], reader


def _siblings(start: Box, end: Box, top: Box) -> tuple[Box, Box] | None:
    """The two boxes, side by side in one, between which the edge is drawn."""
    outer, inner = _lineage(start, top), _lineage(end, top)
    pair = next(((a, b) for a, b in zip(outer, inner) if a is not b), None)
    is_plumbing = any(box.kind == "plumbing" for box in {*outer} ^ {*inner})
    return None if is_plumbing else pair


def _lineage(box: Box, top: Box) -> list[Box]:
    path = [box]
    while (parent := path[-1].parent) and parent is not top:
        path.append(parent)
    return path[::-1]


def _inside(
    box: Box, edges: dict[tuple[Box, Box], Node | None], ids: dict[Box, int]
) -> dict[str, Any]:
    children = [ids[child] for child in box.children]
    if box.kind == "stack":  # It shows one member at a time.
        return {"children": children}
    place = {child: at for at, child in enumerate(box.children)}
    writers = {(place[start], place[end]): node for (start, end), node in edges.items()}
    pairs = sorted(writers, key=lambda pair: (abs(pair[0] - pair[1]), pair))[:_MOST_EDGES]
    # What no edge touches stands in columns, since a row of it would be as wide as many screens.
    joined = {at for pair in pairs for at in pair}
    loose = [at for at in range(len(children)) if at not in joined]
    unseen = [*zip(loose, loose[1 + len(loose) // 12 :])] if box.kind != "node" else []
    layout = lay_out(len(children), (*pairs, *unseen))
    drawn = [
        [*pair, node.index if (node := writers[pair]) else None, route]
        for pair, route in zip(pairs, layout.routes)
    ]
    return {"children": children, "rows": layout.rows, "xs": layout.xs, "edges": drawn}
