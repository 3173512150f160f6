"""Tries what else a converter might have made of a stretch's weights, until it comes out right."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations, islice
from typing import NamedTuple, TypeAlias

from .makings import Making, Rows, numbers_in_name, permuted, unpermuted
from .origins import Origins, rounding_of
from .stretches import Choice, Course, Stretch, Values

EXACT = 1e-4  # What sums in another order leave, in float32.
_CLEAR_GAIN = 2  # An error must fall so many times for a change to count as a cure.
_TIE = 1.2
_MOST_MOVES, _MOST_PAIRED = 24, 14
_MOST_SPARES = 3

Move: TypeAlias = Callable[[Choice], Choice]  # It gives only what it changes.


class Mended(NamedTuple):
    choice: Choice
    error: float  # That remains.
    is_right: bool
    values: Values


def expected_making(origins: Origins, name: str) -> Making | None:
    """As it was found, less all that a converter seldom means. Only a trial can confirm it."""
    found, named = origins.found[name], origins.plainly(name, origins.namesakes.get(name))
    if (making := found or named) is None:
        return None
    if named and making.sources != named.sources:
        source, shapes = named.sources[0], origins.theirs.shapes
        is_like = [shapes[x] for x in making.sources] == [shapes[source]]
        making = making.with_sheets(lambda x: x._replace(weight=source)) if is_like else named
    order, heads = making.stack[0].order, origins.heads.get(name)
    if not (heads and order == permuted(sorted(order), heads)):
        making = making.reordered(sorted)
    stack = tuple(sorted(making.stack, key=_place))
    return Making(stack, 1.0, float(making.offset == 1), _dropped_bias(origins, name, making))


def _place(rows: Rows) -> tuple[list[int], int]:
    return numbers_in_name(rows.sheets[0].weight), rows.sheets[0].number


def _dropped_bias(origins: Origins, name: str, making: Making) -> str | None:
    ours, theirs = (x.removesuffix("weight") + "bias" for x in (name, making.sources[0]))
    rows, *others = making.stack
    if ours in origins.found or theirs not in origins.spare or others:
        return None
    bias, (sheets, _) = origins.theirs.read(theirs), rows
    fits = [bias.size] == [origins.theirs.size_of(sheet)[0] for sheet in sheets]
    return theirs if fits and bias.any() else None


class Search:
    """Over one course. Layers are alike, so what was learnt in one is used in the next."""

    def __init__(self, course: Course, origins: Origins, tolerance: float, is_wary: bool) -> None:
        """If it is wary, then of two choices that are as good it takes the expected one."""
        self._is_wary = is_wary
        self._course, self._origins, self._tolerance = course, origins, tolerance
        self._cures: dict[object, tuple[int, ...]] = {}  # By outline: the numbers of the moves.
        self._hopeless: set[object] = set()

    def mend(self, stretch: Stretch, live: Values) -> Mended:
        origins = self._origins
        found = {name: origins.found[name] for name in stretch.weights}
        expected = {name: expected_making(origins, name) for name in stretch.weights}

        def attempt(choice: Choice) -> Mended:
            values = self._course.run(stretch, live, choice)
            error = stretch.error(values)
            return Mended(choice, error, error <= self._tolerance + self._noise(choice), values)

        best = attempt(found)
        if stretch.anchor.value is None:
            return best
        # Damage that these tokens do not reach is damage still.
        is_doubted = self._is_wary or not (best.is_right and all(found.values()))
        if expected != found and (is_doubted or best.error >= EXACT):
            tried = attempt(expected)
            bar = max(best.error * _TIE, EXACT) if is_doubted else best.error / _CLEAR_GAIN
            best = tried if tried.error <= bar else best
        outline = tuple(node.op for node in stretch.nodes)
        moves = list(islice(self._moves(stretch, expected), _MOST_MOVES))
        for numbers in self._combinations(outline, len(moves)):
            if best.error < EXACT or (best.is_right and len(numbers) > 1):
                break
            choice = _moved(expected, [moves[number] for number in numbers])
            tried = best if choice in (found, expected) else attempt(choice)
            if tried.error < best.error / _CLEAR_GAIN:
                best, self._cures[outline] = tried, numbers
        if not best.is_right:
            self._hopeless.add(outline)
        return best

    def _noise(self, choice: Choice) -> float:
        """From the weights whose unrounded numbers are not known."""
        inexact = (name for name, making in choice.items() if not making or making.factor != 1)
        return sum(rounding_of(self._origins.storage[name]) for name in inexact)

    def _combinations(self, outline: object, count: int) -> Iterator[tuple[int, ...]]:
        if (known := self._cures.get(outline)) and max(known) < count:
            yield known
        yield from combinations(range(count), 1)
        if outline not in self._hopeless:
            yield from combinations(range(min(count, _MOST_PAIRED)), 2)

    def _moves(self, stretch: Stretch, expected: Choice) -> Iterator[Move]:
        origins, shapes = self._origins, self._origins.ours.shapes
        known = [name for name, making in expected.items() if making]
        if rotated := {name: origins.heads[name] for name in known if name in origins.heads}:
            for change in permuted, lambda order, heads: order, unpermuted:
                yield partial(_rotate, rotated, change)
        if gains := [x for x in known if len(shapes[x]) == 1 and not x.endswith("bias")]:
            for offset in 1.0, 0.0:
                yield partial(_shift, gains, offset)
        for name in known:
            if len(shapes[name]) > 1 and shapes[name][-1] == shapes[name][-2]:
                yield partial(_transpose, origins, name)
        for first, second in combinations(known, 2):
            if shapes[first] == shapes[second]:
                yield lambda choice, a=first, b=second: {a: choice[b], b: choice[a]}
        for name in stretch.weights:
            others = [origins.found[name]] * (origins.found[name] != expected[name])
            if not expected[name] or len(self._course.model.graph.consumers[name]) > 1:
                spares = (origins.plainly(name, spare) for spare in origins.spare)
                others += islice(filter(None, spares), _MOST_SPARES)
            for making in others:
                yield lambda _, changed={name: making}: changed


def _moved(choice: Choice, moves: Sequence[Move]) -> Choice:
    for move in moves:
        choice = choice | move(choice)
    return choice


def _rotate(
    heads: dict[str, int], change: Callable[[Sequence[int], int], Sequence[int]], choice: Choice
) -> Choice:
    return {
        name: making.reordered(lambda order, count=count: change(sorted(order), count))
        for name, count in heads.items()
        if (making := choice[name])
    }


def _shift(gains: Sequence[str], offset: float, choice: Choice) -> Choice:
    return {name: making._replace(offset=offset) for name in gains if (making := choice[name])}


def _transpose(origins: Origins, name: str, choice: Choice) -> Choice:
    making, size = choice[name], origins.ours.shapes[name][-2:]
    if not making or any(origins.theirs.size_of(x) != size for x in making.stack[0].sheets):
        return {}
    return {name: making.with_sheets(lambda x: x._replace(is_transposed=not x.is_transposed))}
