"""Pairs the inputs of two models, which a converter may have renamed or laid out another way."""

from collections.abc import Mapping

from ..ir.graph import Model, ValueType
from ..values import Value, is_numeric
from .layouts import channel_moves


def handed_over(values: Mapping[str, Value], giver: Model, taker: Model) -> dict[str, Value]:
    """One model's inputs for the other: by name, and the rest by position."""
    names = by_any_name(giver, taker, giver.graph.inputs, taker.graph.inputs)
    spare, missing = (
        [name for name in graph.inputs if name not in paired and name not in graph.constants]
        for graph, paired in ((giver.graph, names), (taker.graph, names.values()))
    )
    if len(spare) == len(missing) or taker.format.is_exported_from or giver.format.is_exported_from:
        names |= zip(spare, missing)
    return {
        names[name]: _laid_out(
            giver.graph.numbers(name, value), _shape(giver, name), _shape(taker, names[name])
        )
        for name, value in values.items()
        if name in names
    }


def by_any_name(
    first: Model, second: Model, ports: tuple[str, ...], others: tuple[str, ...]
) -> dict[str, str]:
    """For the first model's ports, the second's of the same name, or of the same in a signature."""
    own, theirs = (
        {name: name for name in names} | {x: name for x, name in aliases.items() if name in names}
        for names, aliases in ((ports, first.aliases), (others, second.aliases))
    )
    return {name: theirs[called] for called, name in reversed(own.items()) if called in theirs}


def _shape(model: Model, name: str) -> tuple[object, ...]:
    sample = model.samples.get(name)
    return getattr(sample, "shape", None) or model.graph.types.get(name, ValueType()).shape or ()


def _laid_out(value: Value, given: tuple[object, ...], wanted: tuple[object, ...]) -> Value:
    """With its channels moved, if the two models' own shapes are more alike that way."""
    if not (is_numeric(value) and value.ndim == len(given) == len(wanted)):
        return value

    def likeness(order: tuple[int, ...]) -> int:
        return sum(given[at] == size and type(size) is int for at, size in zip(order, wanted))

    best = max(channel_moves(value.shape), key=lambda move: likeness(move.order), default=None)
    is_moved = best and likeness(best.order) > likeness(tuple(range(value.ndim)))
    return best.apply(value) if best and is_moved else value
