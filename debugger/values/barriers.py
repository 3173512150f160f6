"""Finds the nodes that an edit reaches and cannot pass, as they keep a recorded value."""

from collections.abc import Iterable

from ...engine.execution.runners import RECORDED
from ...engine.ir.graph import Graph, Node
from ..run import Run


def barrier_notes(run: Run, graph: Graph, edited: Iterable[str]) -> list[str]:
    """Other tokens are recorded anew, so an edit of those passes."""
    if not any(map(_is_recorded, graph.nodes)):
        return []
    loop = run.target.generation.loop
    carried = {output: name for name, output in loop.wiring.carried.items()} if loop else {}
    reached = [name for name in edited if name not in graph.inputs or name in carried.values()]
    seen, barriers = set(reached), set[Node]()
    for name in reached:
        following = [carried[name]] if name in carried else []
        for node in graph.consumers.get(name, ()):
            if _is_recorded(node):
                barriers.add(node)
            else:
                following += node.outputs
        reached += (fresh := set(following) - seen)
        seen |= fresh
    if not barriers:
        return []
    first = min(barriers, key=lambda node: node.position)
    more = f" and {len(barriers) - 1} more" if len(barriers) > 1 else ""
    return [
        f"the edit cannot pass through {first.label} ({first.op}){more}: a node whose op graphdbg "
        "lacks keeps its recorded value"
    ]


def _is_recorded(node: Node) -> bool:
    return node.definition is not None and node.definition.runs_on == RECORDED
