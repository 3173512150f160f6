"""Tells the tensors that the model's author wrote from those that depend on its inputs."""

from ...engine.ir.graph import Graph

_FURTHEST = 4  # Exporters wrap a constant in a few casts and unsqueezes at most.


def is_fixed(name: str, graphs: list[Graph], reach: int = _FURTHEST) -> bool:
    """`graphs` are those of the running frames, outermost first."""
    graph = next((graph for graph in reversed(graphs) if graph.defines(name)), None)
    if graph is None or name in graph.constants:
        return True
    return (
        reach > 0
        and name not in graph.inputs
        and all(
            not node.bodies and all(is_fixed(operand, graphs, reach - 1) for operand in node.reads)
            for node in graph.producers[name]
        )
    )
