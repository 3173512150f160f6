"""Says what a converter did wrong to some weights, once for all the layers in which it did."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....lookup.names import listed
from ....tensors.distances import distance
from ..relations import is_rearranged
from .inquiry import Change
from .makings import Making, Sheet, permuted
from .origins import Origins, rounding_of_row

_MOST_NAMED = 4


class Mistake(NamedTuple):
    """One way in which a weight is wrong. Those with the same cure are one fault."""

    cure: str
    # From the weights' names, and what to call the other side's.
    text: Callable[[str, str], str]


_TRANSPOSED = Mistake(
    "transpose it: the file has a row for each output",
    lambda ours, theirs: f"{ours}: transposed, against {theirs}",
)


class Wording:
    def __init__(self, origins: Origins, runner: str | None, file: str, source: str) -> None:
        """`file` and `source` are what the two sides are called. `runner` is None between two
        converted files, as nothing then says which of them suits it.
        """
        self._origins, self._runner, self._file, self._source = origins, runner, file, source

    def mistakes(self, change: Change) -> Iterator[Mistake]:
        found, right = change.found, change.right
        if found is None:
            yield self._in_numbers(change)
            return
        if found.sources != right.sources or len(_sheets(found)) != len(_sheets(right)):
            yield self._in_place(change, found)
        elif [x.is_transposed for x in _sheets(found)] != [x.is_transposed for x in _sheets(right)]:
            yield _TRANSPOSED
        elif _sheets(found) != _sheets(right):
            yield Mistake(
                "stack the experts in the order of their numbers",
                lambda ours, theirs: f"{ours}: the experts of {theirs} in another order",
            )
        elif sorted(found.stack[0].order) != sorted(right.stack[0].order):
            yield self._in_part(found, right)
        elif found.stack != right.stack:
            yield self._in_order(change, found)
        if found.factor != right.factor:
            factor = f"{found.factor / right.factor:.3g}"
            yield Mistake(
                "write it unscaled",
                lambda ours, theirs: (
                    f"{ours}: scaled; {change.weight} is {factor} times {right.sources[0]}"
                ),
            )
        if found.offset != right.offset:
            yield self._in_offset(found.offset, right.offset)
        if right.bias:
            yield Mistake(
                "write the biases to the file too",
                lambda ours, theirs: (
                    f"{_biases(ours)}: missing, though {self._source} adds {right.bias}"
                ),
            )

    def _in_numbers(self, change: Change) -> Mistake:
        origins = self._origins
        ours = origins.ours.read(change.weight).astype(np.float32)
        right = origins.theirs.made(change.right, ours.shape)
        cure = "convert it again, from the checkpoint that the source loads"
        if not np.isfinite(ours).all():
            stored = origins.storage[change.weight].type
            cure = f"convert it again; if {stored} cannot hold its numbers, as BF16 or F32"
            word = "unlike" if np.isfinite(right).all() else "like"
            return Mistake(cure, lambda ours, theirs: f"{ours}: NaN or Inf, {word} {theirs}")
        limit = origins.rounding(change.weight, change.right.sources[0])
        if ours.ndim > 1 and distance(ours.mT, right).relative_l2 <= limit:
            return _TRANSPOSED
        if is_rearranged(ours.astype(np.float16), right.astype(np.float16)):
            return Mistake(
                "look for a reshape in place of a transpose, or a permutation of the wrong axis",
                lambda ours, theirs: f"{ours}: the numbers of {theirs} in another order",
            )
        gaps, sizes = (np.linalg.norm(np.atleast_2d(x), axis=-1) for x in (ours - right, right))
        rows = np.flatnonzero(gaps > rounding_of_row(limit) * sizes)
        apart = f"off by {distance(ours, right).relative_l2:.2g}"
        if not ours.any():
            apart = "all zeros"
        elif len(rows) < gaps.size / 2 and 2 * np.sum(gaps.flat[rows] ** 2) > np.sum(gaps**2):
            apart += f", in {len(rows):,} of {gaps.size:,} rows from row {rows[0]} on"
        return Mistake(
            cure,
            lambda ours, theirs: f"{ours}: other numbers than {theirs}, beyond rounding ({apart})",
        )

    def _in_place(self, change: Change, found: Making) -> Mistake:
        held, origins = listed(found.sources), self._origins
        if len(origins.ours.graph.consumers[change.weight]) > 1:
            names = {theirs: ours for ours, theirs in origins.namesakes.items()}
            lacking = names.get(change.right.sources[0]) or "a weight of its own"
            return Mistake(
                f"write {lacking} to the file: the source does not tie the two",
                lambda ours, theirs: (
                    f"{lacking}: missing, so {ours} is used in place of {change.right.sources[0]}"
                ),
            )
        return Mistake(
            "mend the converter's map of names",
            lambda ours, theirs: (
                f"{ours}: swapped or misplaced; {change.weight} holds {held}, "
                f"and should hold {listed(change.right.sources)}"
            ),
        )

    def _in_part(self, found: Making, right: Making) -> Mistake:
        first, second = (
            f"{min(making.stack[0].order)} to {max(making.stack[0].order)}"
            for making in (found, right)
        )
        return Mistake(
            "split the fused weight in the order in which the source uses its parts",
            lambda ours, theirs: (
                f"{ours}: swapped parts of {right.sources[0]}; "
                f"the first has rows {first}, not {second}"
            ),
        )

    def _in_order(self, change: Change, found: Making) -> Mistake:
        order, right = found.stack[0].order, change.right.stack[0].order
        heads, runner = self._origins.heads.get(change.weight), self._runner
        if heads and permuted(order, heads) == right:
            return Mistake(
                "permute the rows: w.reshape(heads, 2, -1, *w.shape[1:]).swapaxes(1, 2)"
                ".reshape(w.shape), with each weight's own number of heads",
                lambda ours, theirs: (
                    f"{ours}: not permuted. {runner} rotates neighbouring rows of each head "
                    "together, so the two halves of each head must be interleaved"
                    if runner
                    else f"{ours}: not permuted in {self._file}, and permuted in {self._source}"
                ),
            )
        plain, size = sorted(right), len(right)
        counts = [count for count in range(1, size // 3) if size % (2 * count) == 0]
        if any(permuted(right, count) == order for count in counts):
            is_twice = bool(heads and runner) and list(right) != plain
            return Mistake(
                "permute the rows only once" if is_twice else "write the rows as they are",
                lambda ours, theirs: (
                    f"{ours}: permuted twice"
                    if is_twice
                    else f"{ours}: permuted, but {runner} needs the rows in the source's order"
                    if runner
                    else f"{ours}: permuted in {self._file}, and not in {self._source}"
                ),
            )
        if heads and (used := next((x for x in counts if permuted(plain, x) == order), None)):
            return Mistake(
                "permute each weight with its own number of heads",
                lambda ours, theirs: f"{ours}: permuted as for {used} heads, but it has {heads}",
            )
        return Mistake(
            "permute the rows only as a rotary embedding needs it",
            lambda ours, theirs: f"{ours}: the rows of {theirs} in a wrong permutation",
        )

    def _in_offset(self, found: float, right: float) -> Mistake:
        if self._runner and math.isclose(right - found, 1):
            return Mistake(
                "add 1 to it",
                lambda ours, theirs: (
                    f"{ours}: the +1 is missing. The source multiplies by 1 + weight, and "
                    f"{self._runner} by the weight alone"
                ),
            )
        return Mistake(
            f"write it without the {found - right:+.4g}",
            lambda ours, theirs: f"{ours}: {found - right:+.4g} is added, against {theirs}",
        )


def names_by_layer(names: Sequence[str]) -> str:
    """The first of each kind, and how many more there are in other layers."""
    kinds: dict[str, str] = {}
    for name in names:
        kinds.setdefault(re.sub(r"\.\d+\.", ".", name), name)
    shown = list(kinds.values())[:_MOST_NAMED]
    more = len(set(names)) - len(shown)
    return ", ".join(shown) + f" and {more:,} more" * bool(more)


def _sheets(making: Making) -> list[Sheet]:
    return [sheet for rows in making.stack for sheet in rows.sheets]


def _biases(names: str) -> str:
    return names.replace(".weight", ".bias")
