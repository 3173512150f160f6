"""Pairs the outputs of two models that may name them differently, or give them in another order."""

from collections.abc import Iterator, Mapping

import numpy as np

from ....engine.ir.graph import Model
from ....engine.pairing.layouts import Layout, channel_moves, layouts_between
from ....engine.values import Value
from ...tensors.tolerance import Tolerance

Outputs = tuple[Model, Mapping[str, Value]]


def pair_outputs(
    ours: Outputs, theirs: Outputs, tolerance: Tolerance
) -> dict[str, tuple[str, Layout | None]]:
    """Their output for each of ours: by name, by value, by shape and by position."""
    own, free = (
        {name: value for name, value in values.items() if name not in model.gradients}
        for model, values in (ours, theirs)
    )
    has_names = own.keys() <= free.keys() or free.keys() <= own.keys()
    found = _pair_gradients(ours, theirs, tolerance)
    may_turn = ours[0].format.channels_last or theirs[0].format.channels_last

    def turned(name: str, key: str) -> Layout | None:
        """A converter may have been asked to give the channels last."""
        shape, moves = _shape(own[name]), channel_moves(np.shape(free[key]) if may_turn else ())
        return next((move for move in moves if move.target == shape != move.source), None)

    def laid_out(name: str, key: str) -> Value:
        return layout.apply(free[key]) if (layout := turned(name, key)) else free[key]

    tests = (
        lambda name, key: has_names and name == key,
        lambda name, key: not tolerance.judge(own[name], laid_out(name, key))[1],
        lambda name, key: name == key and _shape(own[name]) == _shape(free[key]),
        lambda name, key: _shape(own[name]) == _shape(laid_out(name, key)),
        lambda name, key: True,
    )
    for test in tests:
        for name in own:
            key = None if name in found else next((key for key in free if test(name, key)), None)
            if key is not None:
                found[name] = key, turned(name, key)
                del free[key]
    return found


def _pair_gradients(
    ours: Outputs, theirs: Outputs, tolerance: Tolerance
) -> dict[str, tuple[str, Layout | None]]:
    """Only those of equal weights can be compared: a fused or rescaled one has another."""
    (model, values), (their_model, their_values) = ours, theirs
    free = {owner: name for name, owner in their_model.gradients.items()}
    found = {}
    for name, owner in model.gradients.items():
        twins = [twin for twin in twins_of(owner, model, their_model) if twin[0] in free]
        for other, layout in twins[::-1]:
            theirs_here = their_values[free[other]]
            theirs_here = layout.apply(theirs_here) if layout else theirs_here
            # Weights that start as ones are all equal, so their gradients must tell them apart.
            if len(twins) > 1 and not tolerance.judge(values[name], theirs_here)[1]:
                twins = [(other, layout)]
        if twins:
            found[name] = free.pop(twins[0][0]), twins[0][1]
    return found


def twins_of(name: str, model: Model, other: Model) -> Iterator[tuple[str, Layout | None]]:
    """The other model's weights or inputs that stand for one of this model's."""
    graph, weights = model.graph, other.graph.constants
    if name not in graph.constants:
        yield from ((key, None) for key in other.graph.inputs[graph.inputs.index(name) :][:1])
        return
    weight = graph.constants[name]
    if name in weights and np.shape(weights[name]) == weight.shape:
        yield name, None
        return
    for key, candidate in weights.items():
        if candidate.size == weight.size > 0 and candidate.flat[0] == weight.flat[0]:
            layouts = layouts_between(candidate.shape, weight.shape)
            alike = (
                layout for layout in layouts if np.array_equal(layout.apply(candidate), weight)
            )
            if layout := next(alike, None):
                yield key, None if layout.apply(candidate) is candidate else layout


def _shape(value: Value) -> object:
    return getattr(value, "shape", None)
