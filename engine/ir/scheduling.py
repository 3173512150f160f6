"""Turns nodes as a file lists them into a graph that can run: checked, ordered, with last uses."""

import heapq
from collections.abc import Mapping, Sequence

from ..errors import LoadError, did_you_mean
from ..values import Value
from .graph import Graph, Node, ValueType


def build_graph(
    name: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    nodes: Sequence[Node],
    constants: Mapping[str, Value],
    types: dict[str, ValueType],
) -> Graph:
    """Names that the graph reads but does not define become its captures."""
    given = {*inputs, *constants}
    writer = _writers(nodes, given)
    reads = [node.reads for node in nodes]
    order = _execution_order(nodes, reads, writer)

    last_user = {value: nodes[position] for value, position in writer.items()}
    captures: dict[str, None] = {}
    for position in order:
        for value in reads[position]:
            if value in writer:
                last_user[value] = nodes[position]
            elif value not in given:
                captures[value] = None
    for value in outputs:
        last_user.pop(value, None)
        if value not in writer and value not in given:
            captures[value] = None
    freed: dict[Node, list[str]] = {}
    for value, node in last_user.items():
        freed.setdefault(node, []).append(value)
    for node, values in freed.items():
        node.frees = tuple(values)

    ordered = [nodes[position] for position in order]
    return Graph(name, tuple(inputs), tuple(outputs), ordered, constants, types, tuple(captures))


def require_closed(graph: Graph) -> None:
    """A main graph or a function has no enclosing graph to take a missing value from."""
    if not graph.captures:
        return
    missing = graph.captures[0]
    visible = list(graph.names())
    while readers := graph.consumers.get(missing):
        reader = readers[0]
        if missing in reader.inputs:
            raise LoadError(
                f"node {reader.label} ({reader.op}) has the dangling input {missing}: "
                f"no node, input or weight gives it{did_you_mean(missing, visible)}"
            )
        graph = next(body for body in reader.bodies.values() if missing in body.captures)
        visible += graph.names()
    hint = did_you_mean(missing, visible)
    raise LoadError(f"no node gives {missing}, an output of graph {graph.name}{hint}")


def _writers(nodes: Sequence[Node], given: set[str]) -> dict[str, int]:
    writer: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for value in filter(None, node.outputs):
            if value in writer:
                first = nodes[writer[value]].label
                raise LoadError(f"{value} is written twice, by {first} and by {node.label}")
            if value in given:
                raise LoadError(f"{node.label} writes {value}, which is an input or a weight")
            writer[value] = position
    return writer


def _execution_order(
    nodes: Sequence[Node], reads: Sequence[Sequence[str]], writer: dict[str, int]
) -> Sequence[int]:
    """The file's order, except where a node has to wait for a later one."""
    if all(writer.get(value, -1) < at for at, values in enumerate(reads) for value in values):
        return range(len(nodes))
    waits_for = [{writer[value] for value in values if value in writer} for values in reads]
    followers: list[list[int]] = [[] for _ in nodes]
    for position, sources in enumerate(waits_for):
        for source in sources:
            followers[source].append(position)
    ready = [position for position, sources in enumerate(waits_for) if not sources]
    order = []
    while ready:
        position = heapq.heappop(ready)
        order.append(position)
        for follower in followers[position]:
            waits_for[follower].discard(position)
            if not waits_for[follower]:
                heapq.heappush(ready, follower)
    if len(order) < len(nodes):
        raise LoadError(f"the graph has a cycle: {_describe_cycle(nodes, waits_for)}")
    return order


def _describe_cycle(nodes: Sequence[Node], waits_for: Sequence[set[int]]) -> str:
    position = next(position for position, sources in enumerate(waits_for) if sources)
    visited: dict[int, int] = {}
    while position not in visited:
        visited[position] = len(visited)
        position = min(waits_for[position])
    cycle = [position, *reversed(list(visited)[visited[position] :])]
    steps = [f"{nodes[at].label} (writes {', '.join(nodes[at].outputs)})" for at in cycle]
    return " -> ".join(steps if len(steps) <= 10 else [*steps[:8], "...", steps[-1]])
