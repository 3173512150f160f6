"""Infers the types of bodies' results, which a loop that never runs its body must still give."""

from ..ir.graph import Graph, Model, ValueType
from .binding import Binding
from .facts import NOTHING, Fact


def infer_output_types(model: Model) -> dict[Graph, dict[str, ValueType]]:
    """The types of each graph's outputs, as far as the file decides them without any input."""
    walker = model.format.shape_walker()(model, Binding())
    walker.enters_idle_loops = True
    walker.run({})
    return {
        graph: {name: _type_of(facts.get(name, NOTHING)) for name in graph.outputs}
        for graph, facts in walker.seen.items()
    }


def _type_of(fact: Fact) -> ValueType:
    sizes = (size if isinstance(size, int) else None for size in fact.shape or ())
    return ValueType(fact.dtype, None if fact.shape is None else tuple(sizes))
