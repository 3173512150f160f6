"""Moves guessed sizes to ones that the nodes accept, where the first guess is bound to fail.

A walk over plain numbers tells whether it is. Only then comes the slow walk over symbols, which
gives the conditions to solve.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

import numpy as np

from ..errors import InputError, LoadError
from ..ir.graph import Model, Node
from ..shapes.constraints import nearest_sizes
from ..shapes.facts import Fact, fact_of
from ..shapes.inference import certain_faults, requirements_of
from ..shapes.requirements import Requirement
from ..sizes.arithmetic import Size
from ..sizes.symbols import symbol
from ..values import Array
from .defaults import IMAGE_SIDE
from .dimensions import size_with
from .guesses import Guess

_MOST_ROUNDS = 3


def fitted(
    model: Model, first: Guess, guess_with: Callable[[Mapping[str, int]], Guess]
) -> tuple[Guess, list[str]]:
    """The first guess, or a better one and a note that says why."""
    guess, failing = first, certain_faults(model, first.values)
    culprits = failing[:1]
    changed: dict[str, int] = {}
    # A branch on a size hides its conditions until an earlier round has settled that size.
    for _ in range(_MOST_ROUNDS):
        for moved in _solutions(model, guess, changed) if failing else ():
            with suppress(InputError):  # The inputs may not fit in memory.
                better = guess_with(changed | moved)
                if failing[0] not in (remaining := certain_faults(model, better.values)):
                    guess, failing, changed = better, remaining, changed | moved
                    break
        else:
            break
    return guess, [_note(first, changed, *culprits)] if changed else []


def _note(first: Guess, changed: Mapping[str, int], culprit: Node) -> str:
    moves = [f"{name} = {size} (not {first.sizes[name]})" for name, size in changed.items()]
    return f"generated with {', '.join(moves)}, as {culprit.label} ({culprit.op}) would fail"


def _solutions(model: Model, guess: Guess, settled: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """The sizes to change: first with a batch of 1, square images and no broadcasting, then any."""
    for is_plain in (True, False):
        # The solver reads conditions as text, and an ONNX symbol may be any text.
        aliases = {
            name: "side" if is_plain and size == IMAGE_SIDE else f"size{at}"
            for at, (name, size) in enumerate(guess.sizes.items())
            if not (settled and is_plain and (name in settled or size == 1))
        }
        defaults = {alias: guess.sizes[name] for name, alias in aliases.items()}
        bound = {alias: 1 for alias, size in defaults.items() if is_plain and size == 1}
        needs = requirements_of(model, _symbolic_inputs(guess, aliases))
        conditions = [_unbroadcast(need) if is_plain else need.condition() for need in needs]
        try:
            found = defaults | nearest_sizes(list(dict.fromkeys(conditions)), bound, defaults)
        except (InputError, LoadError):  # There are none, or a formula is too long to read.
            continue
        moved = {name: found[a] for name, a in aliases.items() if found[a] != defaults[a]}
        if moved and all(moved.values()):  # An empty axis would only hide a fault.
            yield moved


def _unbroadcast(need: Requirement) -> str:
    is_choice = need.relation == "broadcastable"
    return (Requirement("equal", need.left, need.right) if is_choice else need).condition()


def _symbolic_inputs(guess: Guess, aliases: Mapping[str, str]) -> dict[str, Fact]:
    sizes: dict[str, Size] = {**guess.known, **guess.sizes}
    sizes |= {name: symbol(alias) for name, alias in aliases.items()}

    def fact(name: str, value: Array) -> Fact:
        if name not in guess.axes:
            return fact_of(value, kinds="biu")
        dims = zip(guess.axes[name], value.shape)
        return Fact(value.dtype, tuple(size_with(dim, sizes) if dim else n for dim, n in dims))

    values = guess.values.items()
    return {name: fact(name, value) for name, value in values if isinstance(value, np.ndarray)}
