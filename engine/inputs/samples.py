"""Splits all that the user gave into samples, for the commands that work on a data set.

for sample in Samples(model, sources):
    bind_inputs(model, sample.sources)
"""

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ..errors import InputError
from ..ir.graph import Model
from .arguments import Given
from .pieces import Piece, Source

_Part: TypeAlias = Piece | Mapping[str, Any]


class Sample(NamedTuple):
    """One set of inputs, not yet read. It can be pickled."""

    name: str  # `-i` opens it again by this, unless it was given in memory.
    sources: tuple[Source, ...]  # Its own, and those that all samples share.
    stamp: str = ""  # It changes if its own data does.
    problem: str | None = None  # Why a loader gave nothing here.
    tensors: Mapping[str, Any] | None = None  # Those of a loader, which may not give them again.

    @property
    def arguments(self) -> list[str]:
        """The values of `-i` that open it. None of them, if a part is in memory."""
        is_in_memory = any(isinstance(source, Mapping) for source in self.sources)
        return [] if is_in_memory else [*map(str, self.sources)]


class Samples:
    """A lazy sequence, which can be gone through more than once. It has at least one sample.

    Sources that give the same inputs are alternatives, and so are the samples within a source. A
    lone source completes every sample, as a literal does. Folders for different inputs pair up.
    """

    def __init__(
        self, model: Model, sources: Sequence[Source], common: Sequence[Source] | None = None
    ) -> None:
        """With `common`, which goes after each sample's own, all `sources` are alternatives."""
        self._model, parts = model, _parts(sources)
        if common is not None:
            self._columns = [parts, *([part] for part in _parts(common))]
            self._varying = [0]
            return
        self._columns = self._by_inputs(parts) if parts[1:] else [[part] for part in parts]
        self._varying = [at for at, one in enumerate(self._columns) if self._count(one) != 1]

    @cached_property
    def count(self) -> int | None:
        """A loader does not say."""
        counts = [self._count(self._columns[at]) for at in self._varying]
        return next(filter(None, counts), None) if counts else 1

    @cached_property
    def left_out(self) -> list[Path]:
        """The files in the given folders that are no samples, such as labels beside pictures."""
        pieces = (part for column in self._columns for part in column if isinstance(part, Piece))
        return [file for piece in pieces for file in piece.left_out(self._model)]

    @cached_property
    def is_several(self) -> bool:
        return (self.count or len([*islice(self, 2)])) > 1

    def __iter__(self) -> Iterator[Sample]:
        varying = self._varying or [*range(len(self._columns))][:1]
        if not varying:
            yield Sample("the generated inputs", ())
        rows = zip_longest(*(self._split(self._columns[at]) for at in varying))
        for position, row in enumerate(rows):
            if any(part is None for part in row):
                names = " and ".join(_name(self._columns[at][0], 0) for at in varying)
                raise InputError(f"{names} pair up, but one has only {position} samples")
            own = dict(zip(varying, row))
            sources = tuple(own.get(at, column[0]) for at, column in enumerate(self._columns))
            pieces = [part for part in row if isinstance(part, Piece)]
            yield Sample(
                name=_name(row[0], position),
                sources=sources,
                stamp=" ".join(map(self._stamp, pieces)),
                problem=next((piece.problem for piece in pieces if piece.problem), None),
                tensors=next((p.content for p in pieces if isinstance(p.content, dict)), None),
            )

    def _by_inputs(self, parts: list[_Part]) -> list[list[_Part]]:
        """Groups the alternatives, by the inputs that the first sample of each gives."""
        columns: list[list[_Part]] = []
        gives: dict[int, tuple[set[str], bool]] = {}  # For a column: its inputs; if it has several.
        for part in parts:
            if isinstance(part, Piece) and part.argument(self._model).path is None:
                columns.append([part])
                continue
            (given := Given(self._model)).add(part)
            names, has_several = set(given.values), self._count([part]) != 1
            for at, (theirs, they_have_several) in gives.items():
                if names == theirs or (has_several and they_have_several and names & theirs):
                    columns[at].append(part)
                    break
            else:
                gives[len(columns)] = names, has_several
                columns.append([part])
        return columns

    def _split(self, column: list[_Part]) -> Iterator[_Part]:
        for part in column:
            yield from part.split(self._model) if isinstance(part, Piece) else [part]

    def _count(self, column: list[_Part]) -> int | None:
        counts = [part.count(self._model) if isinstance(part, Piece) else 1 for part in column]
        return None if None in counts else sum(filter(None, counts))

    def _stamp(self, piece: Piece) -> str:
        if piece.content is not None:
            return hashlib.sha256(pickle.dumps(piece.content, protocol=5)).hexdigest()[:16]
        if (path := piece.argument(self._model).path) and not piece.problem:
            with suppress(OSError):  # Whoever reads it will say what is wrong.
                statuses = [
                    file.stat() for file in (sorted(path.iterdir()) if path.is_dir() else [path])
                ]
                return " ".join(f"{status.st_size}@{status.st_mtime_ns}" for status in statuses)
        return piece.problem or ""


def _parts(sources: Sequence[Source]) -> list[_Part]:
    return [source if isinstance(source, Piece | Mapping) else Piece(source) for source in sources]


def _name(part: _Part, position: int) -> str:
    return str(part) if isinstance(part, Piece) else f"sample {position}"
