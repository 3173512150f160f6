"""Changes to values, each tied to the place in the run where it was made."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import OpError
from ..ir.graph import Graph, Node
from ..values import Value, describe
from .frames import Frame, Place


@dataclass(frozen=True, slots=True, eq=False)
class Spared:
    """Who keeps the old value of an edited tensor, as they hold it under another Python name."""

    names: frozenset[str]  # The tensor's, and those under which ops pass it on as it is.
    readers: frozenset[object]  # Nodes, and pairs of a call and a variable.
    old: Value  # For when the tensor is no longer live.


@dataclass(frozen=True, slots=True, eq=False)
class Edit:
    """Puts `data` into a value, or into `value[index]`.

    A `value` edit changes the tensor `key` of the frame at `depth` on arrival at `place`. An
    `output` or `slot` edit changes result number `key` of the node there, as it is computed.
    A `precision` edit has no place: `data` is a set of nodes, which run in float32 throughout.
    """

    id: int
    text: str  # As it was typed.
    place: Place
    target: Literal["value", "output", "slot", "precision"]
    key: str | int
    data: Value
    index: Any = None  # None replaces the whole value.
    depth: int = 0
    graph: Graph | None = None  # Of that frame.
    spared: Spared | None = None

    @property
    def kept_as(self) -> str:
        """The name of the old value in the frame, if any reader is spared."""
        return f"{self.key} before edit {self.id}"

    def apply(self, value: Value) -> Value:
        if self.index is None:
            return self.data
        try:
            changed = np.array(value, order="C")
            changed[self.index] = self.data[()]  # A string must not go in as a 0-d array.
        except (IndexError, ValueError, TypeError) as error:
            raise OpError(
                f"edit {self.id} no longer fits {describe(value)} ({error}); "
                f"`undo {self.id}` removes it"
            ) from None
        return changed


def precision_edit(id: int, text: str, nodes: Iterable[Node]) -> Edit:
    return Edit(id, text, (), "precision", "", frozenset(nodes))


class Edits:
    """An unchanging set of edits, in the order made."""

    def __init__(self, edits: Iterable[Edit] = ()) -> None:
        self._edits: list[Edit] = []
        self._by_place: dict[Place, tuple[Edit, ...]] = {}
        self._ends: set[tuple[int, tuple[int, int]]] = set()  # Each place's length and last part.
        self.node_indices: set[int] = set()
        self.names: set[str] = set()  # Of the tensors that `value` edits change.
        self.wide: set[Node] = set()  # Those of the `precision` edits.
        self.sparing: list[Edit] = []
        for edit in edits:
            self._add(edit)

    def _add(self, edit: Edit) -> None:
        self._edits.append(edit)
        if edit.target == "precision":
            self.wide.update(edit.data)
            return
        self._by_place[edit.place] = (*self._by_place.get(edit.place, ()), edit)
        self._ends.add((len(edit.place), edit.place[-1]))
        self.node_indices.add(edit.place[-1][0])
        if edit.target == "value":
            self.names.add(str(edit.key))
        if edit.spared:
            self.sparing.append(edit)

    def kept_for(self, reader: object, name: str, live: Mapping[str, Value]) -> Value:
        """The tensor from before the edits that spare this reader. None if the last does not."""
        kept = None
        for edit in reversed(self.sparing):
            if edit.spared and name in edit.spared.names and edit.kept_as in live:
                if reader not in edit.spared.readers:
                    break
                kept = live[edit.kept_as]
        return kept

    def plus(self, edit: Edit) -> Edits:
        more = Edits()
        vars(more).update({name: held.copy() for name, held in vars(self).items()})
        more._add(edit)
        return more

    def __iter__(self) -> Iterator[Edit]:
        return iter(self._edits)

    def __len__(self) -> int:
        return len(self._edits)

    def at(self, frames: Sequence[Frame], depth: int) -> tuple[Edit, ...]:
        """Those made where the frames up to `depth` stand."""
        # A whole place costs as much as the stack is deep, so its end is tried first.
        if (depth + 1, frames[depth].place) not in self._ends:
            return ()
        return self._by_place.get(tuple(frame.place for frame in frames[: depth + 1]), ())
