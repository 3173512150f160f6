"""Pairs the tensors of a region with the other side's by their places, where names fail."""

import numpy as np

from ....engine.ir.graph import Graph, Node
from ....engine.ir.round_trips import undone_by
from ..fixed import is_fixed
from .pairing import Pairing


def find_counterparts(pairing: Pairing, matched: str) -> dict[str, str]:
    """Their name for each of ours, back from a matched tensor while both compute it alike."""
    found: dict[str, str] = {}
    waiting = [(matched, matched)]
    for name, their_name in waiting:
        node, twin = _producer(pairing.graph, name), _producer(pairing.twin, their_name)
        if node is None:
            continue
        is_inserted = name != their_name and their_name in pairing.names
        if is_inserted and undone_by(node):  # What a trip loses, it loses on the way there.
            pairs = [(node.inputs[0], their_name)]
        else:
            pairs = _operand_pairs(node, twin) if twin and _are_alike(node, twin) else []
        for ours, theirs in pairs:
            if ours not in pairing.names and ours not in found:
                found[ours] = theirs
                waiting.append((ours, theirs))
    return found


def _producer(graph: Graph, name: str) -> Node | None:
    return graph.producers[name][0] if graph.in_order and name in graph.producers else None


def _are_alike(node: Node, twin: Node) -> bool:
    return (
        (node.op, len(node.inputs)) == (twin.op, len(twin.inputs))
        and node.attrs.keys() == twin.attrs.keys()
        and all(np.array_equal(value, twin.attrs[key]) for key, value in node.attrs.items())
    )


def _operand_pairs(node: Node, twin: Node) -> list[tuple[str, str]]:
    """Those that we compute. None if two operands come from other ops: they may be swapped."""
    pairs = list(zip(node.inputs, twin.inputs))
    unlike = sum(_origin(node.graph, ours) != _origin(twin.graph, theirs) for ours, theirs in pairs)
    return [
        (ours, theirs)
        for ours, theirs in pairs
        if unlike < 2 and ours in node.graph.producers and not is_fixed(ours, [node.graph])
    ]


def _origin(graph: Graph, name: str) -> str | None:
    """The op that computes a tensor, an input's name, or None for a weight."""
    if is_fixed(name, [graph]):
        return None
    node = _producer(graph, name)
    return node.op if node else name
