"""Changes to values, each tied to the place in the run where it was made."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import OpError
from ..values import Value, describe
from .frames import Place


@dataclass(frozen=True, slots=True, eq=False)
class Edit:
    """Puts `data` into a value, or into `value[index]`.

    A `value` edit changes the tensor `key` of the frame at `depth` on arrival at `place`. An
    `output` or `slot` edit changes result number `key` of the node there, as it is computed.
    """

    id: int
    place: Place
    target: Literal["value", "output", "slot"]
    key: str | int
    data: Value
    index: Any = None  # None replaces the whole value.
    depth: int = 0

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


class Edits:
    """An unchanging set of edits, in the order made."""

    def __init__(self, edits: Iterable[Edit] = ()) -> None:
        self._edits = tuple(edits)
        self._by_place: dict[Place, list[Edit]] = {}
        for edit in self._edits:
            self._by_place.setdefault(edit.place, []).append(edit)
        # Lets the machine skip working out its place at every other node.
        self.node_indices = frozenset(place[-1][0] for place in self._by_place)

    def __iter__(self) -> Iterator[Edit]:
        return iter(self._edits)

    def __len__(self) -> int:
        return len(self._edits)

    def at(self, place: Place, target: str) -> list[Edit]:
        return [edit for edit in self._by_place.get(place, ()) if edit.target == target]
