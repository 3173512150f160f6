"""Finds the culprits among the nodes that lead to a wrong tensor.

It puts their values in place of ours, ever further back, for as long as that mends the tensor.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, combinations, product, takewhile
from typing import TypeAlias

import numpy as np

from ....engine.values import Array, Value
from ...tensors.distances import distance
from ...tensors.tolerance import Tolerance
from .gradients import is_real
from .lookalikes import Twin, are_spelt_apart, family, is_copy_of, is_product, likely_twins, op_kind
from .quantised.noise import slack_of
from .relations import fitted_factor, is_rearranged, unmasked
from .trail import (
    Computed,
    Held,
    operands_of,
    outline,
    redone,
    region_of,
    results_of,
    varying_names,
)

_MOST_SEARCHES, _MOST_TRIALS = 30, 500  # In a comparison, and for one tensor.
_FURTHEST, _FURTHEST_INNER = 32, 8  # In nodes behind a tensor.
_MOST_AT_ONCE = _MOST_LAYOUTS = _MOST_OPENED = 3
_OPTIONS = {1: 6, 2: 3, 3: 2}  # For each tensor, by how many are replaced at once.
_MUCH_CLOSER, _ALIKE = 0.2, 0.7

_Cut: TypeAlias = list[tuple[Held, Twin]]  # Tensors of ours, each with theirs to put in its place.


@dataclass(slots=True)
class Culprit:
    """A tensor of ours that is wrong, though all that it is made from is right."""

    ours: Held
    twin: Twin
    reader: Computed | None  # The node in which a weight, or a tensor made earlier, does the harm.
    their_reader: Computed | None
    runs: list[Computed]  # What makes each of the two.
    their_runs: list[Computed]
    harm: Value = None  # What it adds to the tensor that was measured, beside other culprits.

    @property
    def is_stored(self) -> bool:
        """Whether it is a weight or a constant, or a copy of one."""
        if (reader := self.reader) is None or self.ours.name in varying_names(reader.node.graph):
            return False
        return all(
            run.node.traits.stored or run.only_moves or run.node.traits.recodes == "dequantise"
            for run in self.runs
        )


@dataclass
class Narrower:
    """It remembers what has worked, as a fault in the code comes again in each layer."""

    tolerance: Tolerance
    plans: dict[object, object] = field(default_factory=dict)
    searches: int = 0

    def culprits(self, ours: Held, twin: Twin) -> list[Culprit]:
        """In execution order. At the least, the tensor itself."""
        return _Search(self, ours, twin).culprits()


class _Search:
    def __init__(self, narrower: Narrower, ours: Held, twin: Twin) -> None:
        self._narrower, self._ours, self._twin = narrower, ours, twin
        self._runs, self._their_runs = region_of(ours.maker), region_of(twin.held.maker)
        self._tolerance = narrower.tolerance.loosened(slack_of(ours, twin.held))
        self._outline = outline(self._runs), outline(self._their_runs)
        self._offers = _tensors_of(self._their_runs)
        self._inner: list[Held] | None = None
        self._sites = _tensors_of(self._runs, with_attributes=False)
        self._factors = _factors(self._runs), _factors(self._their_runs)
        self._trials, self._has_searched = 0, False

    def culprits(self) -> list[Culprit]:
        ours, twin = self._ours, self._twin
        found = self._follow(ours, twin, (ours, twin), {}) if ours.is_comparable else [(ours, twin)]
        found = list({site.name: (site, other) for site, other in found}.values())
        found.sort(key=lambda pair: pair[0].maker.node.position if pair[0].maker else -1)
        culprits = [self._described(site, other, found) for site, other in found]
        if len(found) > 1 and is_real(ours.value):
            mended = [self._redo(_values(found[:count])) for count in range(len(found) + 1)]
            results = [values.get(ours.name, ours.value) for values in mended]
            for culprit, before, after in zip(culprits, results, results[1:]):
                is_alike = np.shape(before) == np.shape(after)
                culprit.harm = np.asarray(before - after) if is_alike else None
        return culprits

    def _described(self, site: Held, twin: Twin, found: _Cut) -> Culprit:
        """Its nodes start after the other culprits, and after whatever the other side has too."""
        others, tolerance = [pair for pair in found if pair[0] is not site], self._tolerance
        runs = _own_runs(site, [other for other, _ in others], self._shared, tolerance)
        theirs = _own_runs(twin.held, [x.held for _, x in others], self._sites, tolerance)
        if others and (value := self._redo(_values(others)).get(site.name)) is not None:
            site = Held(site.name, value, site.maker)
        readers = (
            next((run for run in region if name in (*run.operands, *run.node.attrs)), None)
            for region, name in ((self._runs, site.name), (self._their_runs, twin.held.name))
        )
        return Culprit(site, twin, next(readers), next(readers), runs, theirs)

    def _follow(self, site: Held, twin: Twin, goal: tuple[Held, Twin], fixed: dict) -> _Cut:
        """`goal` comes out right with the twin in the site's place, and the `fixed` values."""
        maker = site.maker
        if maker not in self._runs or maker is None or (maker.varies and maker.is_copy):
            return [(site, twin)]
        cut, is_enough = self._best_cut(site, twin, goal, fixed)
        found = [] if is_enough else [(site, twin)]
        for pair in cut:
            others = _values([other for other in cut if other is not pair])
            found += self._follow(*pair, *((goal, fixed | others) if is_enough else (pair, {})))
        return found

    def _best_cut(
        self, site: Held, twin: Twin, goal: tuple[Held, Twin], fixed: dict
    ) -> tuple[_Cut, bool]:
        """What to replace behind a site, and whether that leaves nothing wrong with the site."""
        narrower, names = self._narrower, [held.name for held in self._sites]
        key = self._outline, names.index(site.name) if site.name in names else None
        if key in narrower.plans:
            plan, is_enough = narrower.plans[key]  # pyright: ignore[reportGeneralTypeIssues]
            offers = self._offers + (self._inner_values() if any(p[1] < 0 for p in plan) else [])
            cut = [(self._sites[at], Twin(offers[offer], layout)) for at, offer, layout in plan]
            if not is_enough or self._is_mended(self._redo(fixed | _values(cut)), goal):
                return cut, is_enough
        narrower.searches += not self._has_searched
        self._has_searched = True
        if narrower.searches > _MOST_SEARCHES:
            return [], False
        cut, is_enough = self._search(site, twin, goal, fixed)
        offers = self._offers + (self._inner or [])
        places = [offers.index(other.held) for _, other in cut]
        places = [at - len(offers) * (at >= len(self._offers)) for at in places]
        plan = [(names.index(x.name), at, other.layout) for (x, other), at in zip(cut, places)]
        narrower.plans[key] = plan, is_enough
        return cut, is_enough

    def _search(
        self, site: Held, twin: Twin, goal: tuple[Held, Twin], fixed: dict
    ) -> tuple[_Cut, bool]:
        """Failing a cut that mends it, one that leaves only a factor or a small error."""
        right = twin.value
        gap = _gap(self._redo(fixed).get(site.name, site.value), right)
        best, least = [], _MUCH_CLOSER * gap
        outer = self._cuts(site, twin, is_a_multiple=gap < 1e-4)
        for cut in chain(self._cuts_at_inner_values(site, twin), outer):
            self._trials += 1
            if self._trials > _MOST_TRIALS:
                break
            values = self._redo(fixed | _values(cut))
            if self._is_mended(values, goal):
                return cut, True
            if gap >= 1e-4 and all(self._may_be_a_part(*pair) for pair in cut):
                left = _gap(values.get(site.name), right)
                best, least = (cut, _MUCH_CLOSER * left) if left < least else (best, least)
                if left < 1e-4 and len(cut) > 1:
                    break
        return best or self._cut_between_kin(site, twin), False

    def _may_be_a_part(self, held: Held, twin: Twin) -> bool:
        """Whether coming closer with the twin, though not all the way, shows a fault in it."""
        if (maker := twin.held.maker) is None:  # A weight should differ once a norm is folded in.
            is_by_chance = _has_norm(self._runs) != _has_norm(self._their_runs)
        elif twin.held.name not in maker.results:  # An activation's inner values are all alike.
            is_by_chance = len(maker.operands) == 1
        else:  # So are the steps into which a converter has split our one op.
            is_by_chance = not self._has_several_ops and are_spelt_apart(held, twin.held)
        return not is_by_chance and self._may_be_wrong(held)

    def _cut_between_kin(self, site: Held, twin: Twin) -> _Cut:
        """Two faults in a row hide each other from every trial, but the ops still pair."""
        ours, theirs = (
            [run for run in region_of(held.maker) if run.varies and not run.only_moves]
            for held in (site, twin.held)
        )
        kinds = ([family(run.node) for run in runs] for runs in (ours, theirs))
        if len(ours) < 2 or next(kinds) != next(kinds):
            return []
        held = next(x for x in self._sites if x.maker is ours[-2])
        alike = (
            likely_twins(held, [x for x in self._offers if x.maker is theirs[-2]])
            if held.is_comparable
            else []
        )
        is_wrong = (
            alike and alike[0].likeness > _ALIKE and not self._are_same(held.value, alike[0].value)
        )
        return [(held, alike[0])] if is_wrong else []

    def _cuts(self, site: Held, twin: Twin, *, is_a_multiple: bool) -> Iterator[_Cut]:
        """The nearest to the site first, and of those the smallest."""
        assert site.maker is not None
        before = set(region_of(twin.held.maker))
        is_whole = twin.held.maker is None or twin.held.name in twin.held.maker.results
        offers = [
            held
            for held in self._offers
            if held.maker not in self._their_runs or held.maker in before
            if is_whole or held.maker is not twin.held.maker
        ]
        options: dict[str, list[Twin]] = {}
        front, behind, is_moved = {}, [site.maker], True
        for _ in range(_FURTHEST):
            last = max(behind, key=lambda run: (run.varies, run.node.position))
            behind.remove(last)
            # Many ops leave their own result as it is, so that would prove nothing.
            if not (is_moved := is_moved and last.only_moves):
                offers = [held for held in offers if not is_copy_of(held, twin.held)]
            front = {name: held for name, held in front.items() if held.maker is not last}
            fresh = {
                x.name: x for x in operands_of(last) if x.is_comparable and x.name not in options
            }
            for name, held in fresh.items():
                is_skipped = (
                    is_a_multiple and last.node.traits.product and self._varies(held, self._runs)
                )
                options[name] = [] if is_skipped else self._options(held, offers)
            front |= fresh
            yield from self._combinations(front, fresh, options)
            sources = (held.maker for held in fresh.values() if held.maker in self._runs)
            behind += [
                run for run in dict.fromkeys(sources) if run and run.operands and run not in behind
            ]
            if not behind:
                break

    def _cuts_at_inner_values(self, site: Held, twin: Twin) -> Iterator[_Cut]:
        """Where the other side has one op, such as an attention, for several of ours."""
        if twin.held.maker and self._has_several_ops:
            earlier = takewhile(lambda held: held is not twin.held, self._inner_values())
            inner = [held for held in earlier if not is_copy_of(held, twin.held)]
            for run in region_of(site.maker)[-2 : -2 - _FURTHEST_INNER : -1]:
                for held in results_of(run) if run.varies and not run.is_copy else ():
                    others = self._options(held, inner)[: _OPTIONS[2]] if held.is_comparable else []
                    yield from ([(held, other)] for other in others)

    def _combinations(
        self, front: Mapping[str, Held], fresh: Mapping[str, Held], options: dict[str, list[Twin]]
    ) -> Iterator[_Cut]:
        yield from ([(held, twin)] for name, held in fresh.items() for twin in options[name])
        open_ = [held for name, held in front.items() if options[name] and self._may_be_wrong(held)]
        for count in range(2, _MOST_AT_ONCE + 1):
            for chosen in combinations(open_, count):
                if any(held.name in fresh for held in chosen):
                    choices = (options[held.name][: _OPTIONS[count]] for held in chosen)
                    yield from (list(zip(chosen, twins)) for twins in product(*choices))

    def _options(self, site: Held, offers: list[Held]) -> list[Twin]:
        """Less those that it already equals. What follows from the inputs stands only for such."""
        varies = self._varies(site, self._runs)
        alike = (x for x in offers if self._varies(x, self._their_runs) == varies)
        twins, found = likely_twins(site, alike), list[Twin]()
        if site.name in self._factors[0]:  # Values alone cannot tell two rotations' twins.
            twins.sort(key=lambda twin: twin.held.name not in self._factors[1])
        is_moved, tries = site.maker is None or site.maker.only_moves, Counter[Held]()
        for twin in twins:
            known = (site.value, *(other.value for other in found))
            if len(found) == _OPTIONS[1]:
                break
            # The layouts of one tensor must not crowd the others out.
            is_ours = not is_moved and self._are_same(site.value, twin.value)
            tries[twin.held] += _MOST_LAYOUTS + 1 if is_ours else 1
            if tries[twin.held] > _MOST_LAYOUTS:
                continue
            if twin.in_place_of(site.value) is not None and not any(
                self._are_same(value, twin.value) for value in known
            ):
                found.append(twin)
        return found

    def _are_same(self, first: Array, second: Array) -> bool:
        return not self._tolerance.judge(first, second)[1]

    @staticmethod
    def _varies(held: Held, runs: list[Computed]) -> bool:
        if held.maker is not None:
            return held.maker.varies
        graph = runs[0].node.graph
        return held.name in graph.inputs and held.name not in graph.constants

    def _may_be_wrong(self, held: Held) -> bool:
        """Not an input, nor what the other side has too. That is replaced only alone."""
        if not is_real(held.value) or not self._varies(held, self._runs):
            return is_real(held.value)
        maker = held.maker
        return (
            maker is not None
            and not maker.is_settled
            and (maker.is_copy or not _is_among(held, self._shared, self._tolerance))
        )

    @cached_property
    def _shared(self) -> list[Held]:
        """Their tensors, with those inside their last ops if we have more ops than they."""
        if not self._has_several_ops:
            return self._offers
        computing = [run for run in self._their_runs if run.varies and not run.only_moves]
        inner = (held for run in computing[-_MOST_OPENED:-1] for held in run.inner_values())
        return [*self._offers, *inner, *self._inner_values()]

    @property
    def _has_several_ops(self) -> bool:
        return sum(run.varies and not run.is_copy for run in self._runs) > 1

    def _inner_values(self) -> list[Held]:
        if self._inner is None:
            computing = [run for run in self._their_runs if run.varies and not run.only_moves]
            slots = (held for run in computing[-1:] for held in run.inner_values())
            # Moving an operand into the layout of another format's kernel makes nothing new.
            is_lowered = are_spelt_apart(self._ours, self._twin.held)
            given = [held for run in computing[-1:] if is_lowered for held in operands_of(run)]
            self._inner = [
                held
                for held in slots
                if is_real(held.value) and not any(is_copy_of(held, x) for x in given)
            ]
        return self._inner

    def _redo(self, replaced: Mapping[str, Value]) -> dict[str, Value]:
        return redone(self._runs, replaced)

    def _is_mended(self, values: Mapping[str, Value], goal: tuple[Held, Twin]) -> bool:
        value = values.get(goal[0].name)
        return value is not None and self._are_same(value, goal[1].value)


def _tensors_of(runs: list[Computed], *, with_attributes: bool = True) -> list[Held]:
    """Their operands and results. A number that is an attribute here may be an operand there."""
    found: dict[object, Held] = {}
    for run in runs:
        for held in (*operands_of(run), *results_of(run)):
            found.setdefault(held.name, held)
        for key, value in run.node.attrs.items() if with_attributes else ():
            if isinstance(value, float) or (type(value) is int and key in ("other", "exponent")):
                found[run, key] = Held(key, np.array(float(value)))
    return list(found.values())


def _has_norm(runs: list[Computed]) -> bool:
    return any(run.node.traits.statistics_at is not None for run in runs)


def _factors(runs: list[Computed]) -> set[str]:
    """What goes into a product or an attention, as it is or only moved about."""
    names: set[str] = set()
    for run in reversed(runs):
        moves = (run.only_moves or "repeat" in op_kind(run.node)) and len(run.parents) == 1
        if is_product(run.node) or (moves and not names.isdisjoint(run.results)):
            names.update(run.operands)
    return names


def _own_runs(
    last: Held, culprits: list[Held], other_side: list[Held], tolerance: Tolerance
) -> list[Computed]:
    def is_shared(run: Computed) -> bool:
        if any(held.maker is run for held in culprits):
            return True
        return not run.is_copy and any(_is_among(x, other_side, tolerance) for x in results_of(run))

    runs = region_of(last.maker)
    earlier = [run for run in runs[:-1] if run.varies and is_shared(run)]
    cleared = {before for run in earlier for before in region_of(run)}
    return [run for run in runs if run not in cleared]


def _is_among(held: Held, others: list[Held], tolerance: Tolerance) -> bool:
    """In any layout."""
    if not is_real(held.value):
        return False
    alike = [x.value for x in others if is_real(x.value) and x.value.size == held.value.size]
    if any(x.shape == held.value.shape and not tolerance.judge(held.value, x)[1] for x in alike):
        return True
    moved = [x for x in alike if x.shape != held.value.shape and _have_like_ends(held.value, x)]
    return any(is_rearranged(held.value, x) for x in moved)


def _have_like_ends(first: Array, second: Array) -> bool:
    ends = ([x.min(), x.max()] for x in (first, second))
    return bool(first.size and np.allclose(next(ends), next(ends), 1e-2))


def _values(cut: _Cut) -> dict[str, Value]:
    return {held.name: twin.in_place_of(held.value) for held, twin in cut}


@np.errstate(all="ignore")
def _gap(value: Value, right: Value) -> float:
    """The relative error that remains once the best factor is allowed for."""
    if not (factor := fitted_factor(value, right)):
        return np.inf
    value, right = unmasked(value, right)
    return distance(value / factor, right).relative_l2
