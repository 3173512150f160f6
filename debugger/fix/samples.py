"""Splits the inputs that the user gave into samples, and binds each to both models."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ...engine.errors import GraphdbgError
from ...engine.inputs import BoundInputs, bind_inputs
from ...engine.inputs.arguments import Given, samples_in
from ...engine.ir.graph import Model
from ...engine.pairing.structure import paired_inputs
from ...engine.values import Value
from ..target import Options

Source: TypeAlias = str | Path | Mapping[str, Any]

MOST_SAMPLES = 1000
_HELD_BACK_SHARE = 4  # One in this many.


@dataclass(eq=False)
class Sample:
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


def _files_in(source: Source) -> list[Source]:
    """The tensor files of a folder. Any other source stands for itself."""
    if isinstance(source, Mapping) or not os.path.isdir(folder := os.path.expanduser(source)):
        return [source]
    return [*samples_in(Path(folder))] or [source]


def read_samples(
    converted: Model, original: Model, sources: Sequence[Source], options: Options
) -> tuple[list[Sample], list[Path]]:
    """Each source that gives the most inputs is a sample. The others complete every sample.

    Also returns the files that were read.
    """
    expanded = [file for source in sources for file in _files_in(source)]
    if len(expanded) > MOST_SAMPLES:
        raise GraphdbgError(f"there are {len(expanded)} input files; the limit is {MOST_SAMPLES}")
    parts = [Given(converted) for _ in expanded]
    for part, source in zip(parts, expanded):
        part.add(source)
    names = paired_inputs(converted.graph, original.graph)
    gives = [names.keys() & part.values.keys() for part in parts]
    most = max(gives, key=len, default=set())
    alternatives = [part.values for part, given in zip(parts, gives) if given == most]
    shared = {
        k: v for part, given in zip(parts, gives) if given != most for k, v in part.values.items()
    }
    samples = []
    for values in alternatives or [{}]:
        values = values | shared
        bound = bind_inputs(converted, [values], options.dims, options.seed)
        # The original gets the numbers as they were given, before any narrow input rounded them.
        theirs = {names.get(name, name): values.get(name, v) for name, v in bound.values.items()}
        samples.append(Sample(bound, bind_inputs(original, [theirs], {}, options.seed).values))
    return samples, [file for part in parts for file in part.files]


def hold_back(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Those to search with, and those to judge by: the last, and every fourth before it."""
    held = samples[:0:-_HELD_BACK_SHARE]
    return [sample for sample in samples if sample not in held], held
