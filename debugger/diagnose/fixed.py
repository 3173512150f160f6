"""Tells the tensors that the model's author wrote from those that depend on its inputs."""

from ...engine.ir.graph import Graph
from ...engine.values import Value
from ..lookup.expressions.evaluation import as_value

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


def weight_named(name: str, graphs: list[Graph]) -> Value:
    """The weight or constant that the last of these nested graphs sees, or None."""
    graph = next((graph for graph in reversed(graphs) if graph.defines(name)), None)
    if graph is None:
        return None
    for node in graph.producers.get(name, ()):
        values = [value for key, value in node.attrs.items() if key.startswith("value")]
        return as_value(values[0]) if node.is_constant and values else None
    return graph.constants.get(name)
