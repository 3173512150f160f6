"""Finds by value which of the source's weights each converted one was made from, and how."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from .....engine.ir.conversion import Conversion, Storage
from .....engine.values import Array
from .makings import Making, Rows, Sheet, Weights, as_order, numbers_in_name, permuted, unpermuted

# A row is recognised by its first numbers, if their direction is this near to another's.
_FIRST_COLUMNS, _ALIKE = 128, 0.8
_COARSEST = 0.7  # The relative error of one or two bits.
_SAMPLED_ROWS = 32
_MOST_ROW_PAIRS = 1 << 29
_BLOCK = 1 << 16  # Numbers that stay in the processor's cache.


def rounding_of(storage: Storage) -> float:
    """The most relative error that storing leaves. Block types leave about 2 / 2**bits."""
    if storage.bits < 16:
        return min(5.5 * 2**-storage.bits, _COARSEST)
    return 1e-6 if storage.bits > 16 else 4e-3 if storage.type.lower().startswith("b") else 1e-3


def rounding_of_row(rounding: float) -> float:
    """The same for the worst row. It stays below a zeroed row's, unless rounding can do as much."""
    return 3 * rounding if rounding >= _COARSEST else min(3 * rounding, 0.9)


class Origins:
    def __init__(
        self,
        ours: Weights,
        theirs: Weights,
        conversion: Conversion,
        their_storage: Mapping[str, Storage],
        heads: dict[str, int],
        advance: Callable[[float], None],
    ) -> None:
        """`heads` has those of the weights that are rotated. `advance` takes the share done."""
        self.ours, self.theirs, self.heads = ours, theirs, heads
        self.storage, self._their_storage = conversion.weights, their_storage
        self._directions = cache(lambda sheet: _directions(theirs.sheet(sheet)))
        self.namesakes = {conversion.name_for(name): name for name in reversed(theirs.shapes)}
        self._by_layer: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for name in theirs.shapes:
            self._by_layer[_layer(name)].append(name)
        self.found: dict[str, Making | None] = {}  # None for one that is like nothing there.
        self.rounded_to: Counter[str] = Counter()  # Of the found ones that a side has quantised.
        self._claimed: set[str] = set()
        names = [name for name in ours.shapes if name in conversion.weights]
        for done, name in enumerate(names):
            advance(done / len(names))
            making = self.found[name] = self._find(name)
            self._claimed.update(making.sources if making else ())
        self.spare = [name for name in theirs.shapes if name not in self._claimed]

    def plainly(self, name: str, source: str | None) -> Making | None:
        """As it would be if it were that weight of theirs, should their shapes allow it."""
        count, rows, columns = own = self.ours.stacked(name)
        shape = source and self.theirs.stacked(source)
        if not source or shape not in (own, (count, columns, rows)):
            return None
        sheets = (Sheet(source, number, shape != own) for number in range(count))
        return Making(tuple(Rows((sheet,), range(rows)) for sheet in sheets))

    def rounding(self, name: str, source: str) -> float:
        return rounding_of(self.storage[name]) + rounding_of(self._their_storage[source])

    def _find(self, name: str) -> Making | None:
        stack, fits = [], set()
        for number in range(self.ours.stacked(name)[0]):
            matrix = self.ours.sheet(Sheet(name, number))
            for rows in self._guesses(name, matrix):
                limit = self.rounding(name, rows.sheets[0].weight)
                if fit := _fit(matrix, theirs := self.theirs.rows(rows), limit):
                    if not (number or np.array_equal(matrix[:8], theirs[:8])):
                        self._note_rounding(name, rows.sheets[0].weight)
                    stack.append(rows)
                    fits.add(fit)
                    break
            else:
                return None
        factors, offsets = zip(*fits)
        is_uniform = np.ptp(factors) <= 0.05 * abs(factors[0])
        return Making(tuple(stack), factors[0], offsets[0]) if is_uniform else None

    def _note_rounding(self, name: str, source: str) -> None:
        coarser = min(self.storage[name], self._their_storage[source], key=lambda x: x.bits)
        self.rounded_to.update([coarser.type] * (coarser.bits < 16))

    def _guesses(self, name: str, matrix: Array) -> Iterator[Rows]:
        """Names only say where to look first, which keeps the cost linear in the layers."""
        count, width = matrix.shape
        orders: list[Sequence[int]] = [range(count)]
        if heads := self.heads.get(name):
            orders += [permuted(orders[0], heads), unpermuted(orders[0], heads)]
        named = [self.namesakes[name]] if name in self.namesakes else []
        for names in named, self._by_layer.get(_layer(name), ()), self.theirs.shapes:
            sheets = self._sheets(sorted(names, key=self._claimed.__contains__), width)
            if width == 1 or (names is named and len(sheets) <= 2):
                whole = (sheet for sheet in sheets if self.theirs.size_of(sheet)[0] == count)
                yield from (Rows((sheet,), order) for sheet in whole for order in orders)
            if width > 1 and sheets:
                yield from self._by_rows(matrix, sheets, orders)

    def _sheets(self, names: Sequence[str], width: int) -> list[Sheet]:
        every = (
            Sheet(name, number, is_transposed)
            for name in names
            for number in range(self.theirs.stacked(name)[0])
            for is_transposed in (False, True)
        )
        return [sheet for sheet in every if self.theirs.size_of(sheet)[1] == width]

    def _by_rows(
        self, matrix: Array, sheets: Sequence[Sheet], orders: Sequence[Sequence[int]]
    ) -> Iterator[Rows]:
        """For a part of a fused weight, several fused into one, and rows in any order."""
        sampled = np.unique(np.linspace(0, len(matrix) - 1, _SAMPLED_ROWS).astype(int))
        probes = _directions(matrix[sampled])
        likeness = [abs(probes @ self._directions(sheet).T) for sheet in sheets]
        best = np.array([scores.max(1) for scores in likeness])
        hits = [
            (sheets[at], int(likeness[at][probe].argmax()), sampled[probe])
            for probe, at in enumerate(best.argmax(0))
            if best[at, probe] > _ALIKE
        ]
        if 2 * len(hits) < len(sampled):
            return
        for order in orders:
            starts = Counter((sheet, theirs - order[ours]) for sheet, theirs, ours in hits)
            (sheet, start), votes = starts.most_common(1)[0]
            is_inside = 0 <= start <= self.theirs.size_of(sheet)[0] - len(order)
            if 2 * votes > len(hits) and is_inside:
                yield Rows((sheet,), as_order(np.add(order, start)))
        met = tuple(dict.fromkeys(sheet for sheet, *_ in hits))
        theirs = np.concatenate([*map(self._directions, met)])
        if len(matrix) <= len(theirs) <= _MOST_ROW_PAIRS // len(matrix):
            blocks = np.array_split(_directions(matrix), len(matrix) // 256 + 1)
            nearest = (abs(block @ theirs.T).argmax(1) for block in blocks)
            yield Rows(met, as_order(row for rows in nearest for row in rows))


def _layer(name: str) -> tuple[int, ...]:
    return tuple(numbers_in_name(name)[:1])


@np.errstate(all="ignore")
def _directions(matrix: Array) -> Array:
    first = matrix[:, :_FIRST_COLUMNS].astype(np.float32)
    return np.nan_to_num(first / np.linalg.norm(first, axis=1, keepdims=True))


@np.errstate(all="ignore")
def _fit(ours: Array, theirs: Array, rounding: float) -> tuple[float, float] | None:
    """The factor and the offset that make theirs ours, to within rounding."""
    step = max(min(len(ours) // _SAMPLED_ROWS, ours.size // _BLOCK), 1) | 1
    a, b = (side[::step].astype(np.float64).ravel() for side in (ours, theirs))
    slope = float(a @ b / (b @ b)) if b.any() else 1.0
    noise = float(np.linalg.norm(a - slope * b) / (np.linalg.norm(a) or 1))
    # A quantiser that minimises its error also shrinks the numbers, by about that error's square.
    is_unscaled = abs(slope - 1) <= 3 * noise**2 + noise / 4 + 1e-6
    fits = [(1.0, 0.0)] * is_unscaled + [(1.0, _tidy(float(np.mean(a - b)))), (_tidy(slope), 0.0)]
    for factor, offset in fits:
        is_near = np.linalg.norm(a - factor * b - offset) <= rounding * np.linalg.norm(a)
        is_telling = factor and (not offset or abs(offset) > rounding * a.std())
        if is_near and is_telling and _are_rows_near(ours, theirs, factor, offset, rounding):
            return factor, offset
    return None


def _tidy(number: float) -> float:
    """A converter's numbers are round, or else have all their digits."""
    return float(round(number)) if abs(number - np.round(number)) < 1e-4 < abs(number) else number


def _are_rows_near(ours: Array, theirs: Array, factor: float, offset: float, limit: float) -> bool:
    """Every one, since a few damaged rows hardly move the error of the whole."""
    gaps, sizes, step = [], [], math.ceil(_BLOCK / ours.shape[1])
    for start in range(0, len(ours), step):
        a, b = (side[start : start + step].astype(np.float32) for side in (ours, theirs))
        b = b * np.float32(factor) + np.float32(offset) if (factor, offset) != (1, 0) else b
        a -= b
        gaps.append(np.vecdot(a, a))
        sizes.append(np.vecdot(b, b))
    gap, size = np.concatenate(gaps), np.concatenate(sizes)
    # A single number may be near zero by chance, and a tiny row may be too small for its scale.
    floor = size.mean() * (1 if ours.shape[1] == 1 else 0.01)
    return bool((gap <= rounding_of_row(limit) ** 2 * np.maximum(size, floor)).all())
