"""The sources of a sweep's inputs. Each yields its cases one at a time."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from ...engine.errors import GraphdbgError
from ...engine.inputs.pieces import Piece
from ...engine.inputs.samples import Sample, Samples
from ..capture.files import MANIFEST, calls_for
from ..lookup.names import listed
from ..target import Target
from .work import Case


class Data(NamedTuple):
    cases: Iterator[Case]
    total: int | None  # A loader does not say.
    not_checked: Sequence[str] = ()


def from_files(patterns: Sequence[str], target: Target) -> Data:
    """Each pattern is what `-i` takes, or a capture."""
    model, sources = target.model, []
    for pattern in patterns:
        if os.path.exists(manifest := Path(os.path.expanduser(pattern), MANIFEST)):
            calls = calls_for(next(iter(model.files), None), manifest.parent)
            if not calls:
                raise GraphdbgError(f"{pattern} has no calls; `exec --all` keeps them")
            sources += calls
        else:
            sources.append(pattern)
    samples = Samples(model, target.prepared(sources), common=())

    def case(sample: Sample) -> Case:
        (piece,) = sample.sources
        assert isinstance(piece, Piece)
        path = piece.argument(model).path if piece.content is None else None
        return Case(sample.name, sample.stamp, piece, path, problem=sample.problem)

    left_out = listed([*map(str, samples.left_out)])
    gaps = [f"{left_out}: not taken for inputs; name one to check it"] if samples.left_out else []
    return Data(map(case, samples), samples.count, gaps)


def at_random(total: int, ranges: Mapping[str, tuple[int, int]], seed: int) -> Data:
    """The first two cases have the least and the greatest sizes, where faults gather."""

    def case(position: int) -> Case:
        random = Random(f"{seed} {position}")
        dims = {
            dim: ends[position] if position < 2 else random.randint(*ends)
            for dim, ends in ranges.items()
        }
        return generated(dims, seed + position)

    return Data(map(case, range(total)), total)


def generated(dims: Mapping[str, int], seed: int) -> Case:
    name = " ".join([f"seed={seed}", *(f"{dim}={size}" for dim, size in dims.items())])
    return Case(name, dims=dims, seed=seed)
