"""Tells twins by what an exporter left on its nodes, for tensors whose values differ."""

from collections.abc import Sequence

from .....engine.ir.graph import Node


def are_hinted_twins(node: Node, twin: Node, ours: Sequence[Node], theirs: Sequence[Node]) -> bool:
    """`ours` and `theirs` are the nodes in doubt on each side, in execution order."""
    module = twin.origin.module
    if node.origin.module != module:
        return False
    # The exporter names values after its own, decomposed program, so a name alone may mislead.
    source, their_source = node.origin.source, twin.origin.source
    if node.outputs[0] == twin.outputs[0] and source and their_source:
        return source.line == their_source.line
    return bool(module) and _ends_module(node, ours) and _ends_module(twin, theirs)


def _ends_module(node: Node, nodes: Sequence[Node]) -> bool:
    """Whether no later node that reads it is in its module or below."""
    inside = f"{node.origin.module}."
    readers = [reader for reader in nodes if not set(node.outputs).isdisjoint(reader.reads)]
    return bool(readers) and not any(f"{r.origin.module}.".startswith(inside) for r in readers)
