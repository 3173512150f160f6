"""Chooses which run of a node the live page shows, since in a loop or a function it has many."""

from typing import Literal, NamedTuple

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.ir.graph import Graph, Node
from ..history.timeline import Timeline


class Moment(NamedTuple):
    """The node is that of the machine's frame at `depth`."""

    machine: Machine
    depth: int
    # `again` is ahead too, of a node that has run before. `inside` is a node around the position.
    when: Literal["now", "inside", "past", "ahead", "again"]


def moment_of(timeline: Timeline, node: Node) -> Moment:
    """Its run in the pass that the session stands in; failing that, its next or its last."""
    now = timeline.now
    for depth in range(now.depth, -1, -1):
        if now.frames[depth].node is node:
            return Moment(now.fork(), depth, "now" if depth == now.depth else "inside")
    past = timeline.last_write({node}, now.clock, None)
    if past is None or past.clock < _start_of_pass(now, node):
        try:
            ahead = timeline.look_ahead(node)
            return Moment(ahead, ahead.depth, "again" if past else "ahead")
        except GraphdbgError:
            if past is None:
                raise
    return Moment(past, past.depth, "past")


def _start_of_pass(now: Machine, node: Node) -> int:
    """The clock at which the innermost running body that holds the node was entered."""
    without: set[Graph] = set()
    for frame in reversed(now.frames):
        graphs = [frame.graph]
        for graph in graphs:
            if graph is node.graph:
                return frame.born
            if graph not in without:
                without.add(graph)
                graphs += [body for inner in graph.nodes for body in inner.bodies.values()]
    return 0
