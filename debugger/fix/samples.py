"""Binds each sample that the user gave to both models, and holds some back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...engine.errors import GraphdbgError
from ...engine.inputs import BoundInputs, bind_inputs
from ...engine.inputs.arguments import Given
from ...engine.inputs.pieces import Source
from ...engine.ir.graph import Model
from ...engine.pairing.structure import paired_inputs
from ...engine.values import Value
from ..run import Run

MOST_SAMPLES = 1000
_HELD_BACK_SHARE = 4  # One in this many.


@dataclass(eq=False)
class BoundSample:
    name: str
    inputs: BoundInputs
    original_inputs: dict[str, Value]
    expected: dict[str, Value] = field(default_factory=dict)  # By the converted model's names.
    mask: Value = None

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        """For the mask's expression."""
        known = {**self.expected, **self.inputs.values}
        if name not in known:
            raise GraphdbgError(f"the mask can name only inputs and outputs, and {name} is neither")
        return known[name]


def read_samples(
    run: Run, converted: Model, original: Model, sources: Sequence[Source] | None
) -> tuple[list[BoundSample], list[Path]]:
    """Also returns the files that were read."""
    options, names = run.target.options, paired_inputs(converted.graph, original.graph)
    samples, files = [], []
    for sample in run.samples(sources, converted):
        if len(samples) == MOST_SAMPLES:
            raise GraphdbgError(f"fix takes at most {MOST_SAMPLES:,} samples")
        if sample.problem:
            raise GraphdbgError(f"{sample.name}: {sample.problem}")
        given = Given(converted)
        for source in sample.sources:
            given.add(source)
        bound = bind_inputs(converted, [given.values], options.dims, options.seed)
        # The original gets the numbers as they were given, before any narrow input rounded them.
        theirs = {names.get(k, k): given.values.get(k, value) for k, value in bound.values.items()}
        unrounded = bind_inputs(original, [theirs], {}, options.seed).values
        noted = replace(bound, notes=(*given.notes, *bound.notes))
        samples.append(BoundSample(sample.name, noted, unrounded))
        files += given.files
    return samples, files


def hold_back(samples: list[BoundSample]) -> tuple[list[BoundSample], list[BoundSample]]:
    """Those to search with, and those to judge by: the last, and every fourth before it."""
    held = samples[:0:-_HELD_BACK_SHARE]
    return [sample for sample in samples if sample not in held], held
