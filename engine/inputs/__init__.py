"""Gives every input of a model a value: the user's, checked and converted, or a generated one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import dtypes
from ..ir.graph import Model, ValueType
from ..shapes.constraints import check_inputs
from ..values import Value
from .arguments import Given
from .conversion import conformed
from .dimensions import Sizes, input_types
from .guesses import Guess, guess_inputs
from .parsing import InputArgument, parse_input
from .pieces import Source

__all__ = ["BoundInputs", "InputArgument", "Source", "bind_inputs", "parse_input"]


@dataclass(frozen=True, slots=True)
class BoundInputs:
    values: dict[str, Value]  # Frozen. An input that is left at its default is not here.
    generated: tuple[str, ...]
    notes: tuple[str, ...]  # Conversions and warnings, for the user.
    files: tuple[Path, ...]
    dims: dict[str, int]
    decided: dict[str, int]  # The symbols and expressions that the user's inputs and sizes fix.
    guess: Guess
    unrounded: dict[str, Value]  # For a quantised input, the floats that were given.


def bind_inputs(
    model: Model,
    given: Sequence[Source] = (),
    dims: Mapping[str, int] | None = None,
    seed: int = 0,
    fit_sizes: bool = True,
) -> BoundInputs:
    """Gives a value to every input: the user's, the model's own sample, or a generated one.

    A given string is `FILE`, `NAME=FILE` or `NAME=LITERAL`. A later value replaces an earlier one.
    Without `fit_sizes`, an ONNX model gets the first guess at each size even if that must fail.
    """
    sources = Given(model)
    for source in given:
        sources.add(source)
    # An input left at its default has that value's type; one that is given, the declared type.
    overridden = model.graph.override_types.items()
    declared = input_types(model) | {name: t for name, t in overridden if name in sources.values}
    sizes = Sizes(declared, dims or {})

    notes = [*model.notes, *sources.notes]
    values = {
        name: conformed(name, sources.values[name], declared[name], notes)
        for name in declared
        if name in sources.values
    }
    # ONNX exporters reuse symbols loosely, and the user may have come to watch the failure.
    notes += sizes.observe(values, strict=model.format.has_size_formulas)
    samples = {
        name: conformed(name, sample, declared[name], notes)
        for name, sample in model.samples.items()
        if name not in values and _has_known_sizes(sample, declared[name], sizes)
    }
    sizes.observe(samples, strict=False)
    if values and samples:
        notes.append(f"{', '.join(samples)} is not given, and comes from the model's sample inputs")
    values |= samples

    def guess_with(chosen: Mapping[str, int]) -> Guess:
        return guess_inputs(model, sizes, chosen, values, seed)

    guess = guess_with({})
    if model.format.has_size_formulas:
        notes += check_inputs(model, guess.values)
    elif fit_sizes and guess.is_worth_checking(model) and model.format.shape_walker():
        from .fitting import fitted

        guess, reasons = fitted(model, guess, guess_with)
        notes += reasons
    return BoundInputs(
        values=guess.values,
        generated=tuple(name for name in guess.values if name not in values),
        notes=tuple(notes),
        files=tuple(sources.files),
        dims={symbol: guess.known[symbol] for symbol in sizes.symbols},
        decided={dim: guess.known[dim] for dim in sizes.decided()},
        guess=guess,
        unrounded={
            name: conformed(name, sources.values[name], ValueType(dtypes.FLOAT32), [])
            for name in declared
            if declared[name].quantisation
            and getattr(sources.values.get(name), "dtype", None) in dtypes.FLOATS
        },
    )


def _has_known_sizes(sample: Value, declared: ValueType, sizes: Sizes) -> bool:
    """False if the user's inputs or `--dim` ask for other sizes than a sample has."""
    decided, axes = sizes.decided(), zip(declared.shape or (), sample.shape)
    return all(sizes.of(str(dim)) == size for dim, size in axes if dim in decided)
