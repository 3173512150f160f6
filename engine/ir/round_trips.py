"""Finds where a tensor is quantised, and then turned back into real numbers."""

from .graph import Node


def undone_by(node: Node) -> Node | None:
    """The quantiser whose codes a node turns back, or the cast whose result it casts again."""
    start = {"dequantise": "quantise", "cast": "cast"}.get(node.traits.recodes or "")
    makers = node.graph.producers.get(node.inputs[0], ()) if start and node.inputs else ()
    return next((maker for maker in makers if maker.traits.recodes == start), None)


def round_trip(node: Node) -> list[Node]:
    """The quantiser that a node is or undoes, and then its readers, if they all undo it."""
    start, graph = undone_by(node) or node, node.graph
    if start.traits.recodes != "quantise" or start.outputs[0] in graph.outputs:
        return []
    readers = [r for r in graph.consumers.get(start.outputs[0], ()) if not r.traits.reads_only]
    return [start, *readers] if readers and all(undone_by(r) is start for r in readers) else []
