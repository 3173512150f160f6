"""Chooses the sites to restore.

1. Restore the hazards: all that overflows or nearly does, and sums that decide an index.
2. If that is not enough, measure what each other site does alone, in an otherwise restored
   model, and add the shortest run of those that do the most harm for their cost.
3. Take back whatever turns out not to be needed.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from ...engine.formats.onnx.restoring.sites import Site
from .hazards import Group, gaps
from .reasons import impact_reason
from .trials import Choice, Score, Trials

_FAN_OUT = 8  # The blocks that a block of sites is split into.
_RANKING_SAMPLES = 4
_NEGLIGIBLE = 0.25  # Blocks stay whole once all of them do this share of the harm allowed.
_NEAR_THE_FLOOR = 1.05
# Trials for taking hazards back: a few, or in a small model, as many as run this many sites.
_FEWEST_RETRIES, _SITES_IN_RETRIES = 8, 3000
_MOST_RETRIES = 96  # For the ranked groups.


class Search:
    def __init__(self, trials: Trials, overflows: list[Group], index_sums: list[Group]) -> None:
        self._trials, self._sites = trials, trials.sites
        self._overflows = overflows
        self.groups = [*overflows, *index_sums]  # What is chosen so far.
        self.known = list(self.groups)  # Every group that has a reason.
        self.aim = trials.goal.error
        self.floor: float | None = None  # The error with every site restored, if that was needed.
        self._ranked: list[Group] | None = None
        self._size = max(
            1, sum(map(self._sites.converted.weight_bytes, self._sites.converted.fixed))
        )

    @property
    def choice(self) -> Choice:
        return self.completed(self.groups)

    def run(self) -> None:
        self._trials.activity = "restoring what overflows"
        if not self._suffices(self.groups):
            self.extend(self._suffices)
        self._trials.activity, self._trials.share = "taking back what is not needed", 0.9
        self._take_back_overflows()
        ranked = [group for group in self.groups if group in (self._ranked or ())]
        for group in sorted(ranked[::-1], key=self._cost, reverse=True)[:_MOST_RETRIES]:
            self._try_without([group])

    def extend(self, suffices: Callable[[list[Group]], bool]) -> None:
        """Adds as few of the ranked groups as suffice, or all."""
        if self._ranked is None:
            self._ranked = self._rank()
            self.known += self._ranked
        self._trials.activity, self._trials.share = "restoring the worst", 0.85
        waiting = [group for group in self._ranked if group not in self.groups]
        low, high = 0, 1
        while high < len(waiting) and not suffices(self.groups + waiting[:high]):
            low, high = high + 1, high * 2
        high = min(high, len(waiting))
        length = bisect_left(
            range(high), True, low, key=lambda n: suffices(self.groups + waiting[:n])
        )
        self.groups += waiting[:length]

    def best_so_far(self) -> Choice:
        """After Ctrl-C: the smallest that reached the goal, or else the one with the least error."""
        trials = self._trials

        def merit(choice: Choice) -> tuple[float, int, int]:
            error = max(trials.tried[choice].error, trials.goal.error)
            return error, trials.weight_bytes[choice], len(choice)

        return min(filter(self.is_explained, trials.tried), key=merit, default=self.choice)

    def is_explained(self, choice: Choice) -> bool:
        """Ranking runs models in which nearly everything is restored. They are no answer."""
        return choice == self.completed(group for group in self.known if group.sites <= choice)

    def completed(self, groups: Iterable[Group]) -> Choice:
        chosen = frozenset(site for group in groups for site in group.sites)
        return chosen | gaps(self._sites, chosen)

    def _score(self, groups: list[Group]) -> Score:
        return self._trials.score(self.completed(groups))

    def _suffices(self, groups: list[Group]) -> bool:
        return self._score(groups).error <= self.aim

    def _cost(self, group: Group) -> float:
        """The share by which the model grows, plus the share of its sites that is restored."""
        added = sum(site.weight_bytes for site in group.sites)
        return added / self._size + len(group.sites) / len(self._sites.all)

    def _rank(self) -> list[Group]:
        """Measures blocks of neighbouring sites, and splits the worst until the rest is harmless."""
        trials, everything, chosen = self._trials, frozenset(self._sites.all), self.choice
        trials.activity = "measuring what each part does alone"
        floor = trials.score(everything)
        self.floor = floor.error
        if floor.error > self.aim:
            self.aim = floor.error * _NEAR_THE_FLOOR
        samples = trials.samples[:_RANKING_SAMPLES]
        now = trials.score(chosen)
        allowed = self.aim**2 if trials.goal.metric == "l2" else self.aim
        if trials.goal.metric == "top1":
            allowed = 0.0
        candidates = [site for site in self._sites.all if site not in chosen]
        serials, settled = count(), 0
        blocks: list[tuple[float, int, Sequence[Site]]] = [(-now.harm, next(serials), candidates)]
        measured: list[tuple[float, Group]] = []

        def add(sites: Sequence[Site], error: float, harm: float) -> None:
            members = frozenset([*sites, *(need for site in sites for need in site.needs)])
            group = Group(members, impact_reason(self._sites, sites, error))
            measured.append((max(harm - floor.harm, 0.0) / self._cost(group), group))

        errors: dict[int, float] = {0: now.error}
        while candidates and blocks and -sum(block[0] for block in blocks) >= _NEGLIGIBLE * allowed:
            _, _, block = heapq.heappop(blocks)
            size = math.ceil(len(block) / _FAN_OUT) if len(block) > 2 * _FAN_OUT else 1
            for at in range(0, len(block), size):
                part = block[at : at + size]
                trials.share = 0.85 * settled / len(candidates)
                score = trials.score(everything.difference(part), samples)
                if len(part) == 1:
                    add(part, score.error, score.harm)
                    settled += 1
                else:
                    errors[serial := next(serials)] = score.error
                    heapq.heappush(blocks, (min(floor.harm - score.harm, 0), serial, part))
        for harm, serial, block in blocks if candidates else ():
            add(block, errors[serial], floor.harm - harm)
        return [group for _, group in sorted(measured, key=lambda pair: -pair[0])]

    def _take_back_overflows(self) -> None:
        """Many are harmless, as when a mask or the input of a Tanh becomes infinite.

        Groups of the same ops are tried together, and then in halves for as long as trials last.
        """
        alike: dict[tuple[str, ...], list[Group]] = {}
        for group in self._overflows:
            ops = sorted({node.op for site in group.sites for node in site.nodes})
            alike.setdefault(tuple(ops), []).append(group)
        batches = list(alike.values())
        retries = max(
            len(batches), _FEWEST_RETRIES, _SITES_IN_RETRIES // max(1, len(self._sites.all))
        )
        for tried, batch in enumerate(batches):
            if tried < retries and not self._try_without(batch) and len(batch) > 1:
                batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def _try_without(self, groups: list[Group]) -> bool:
        kept = [group for group in self.groups if group not in groups]
        now, then = self._score(self.groups), self._score(kept)
        spoils_others = then.elsewhere > max(2 * now.elsewhere, self.aim)
        if is_needless := then.error <= self.aim and not (
            spoils_others and groups[0] in self._overflows
        ):
            self.groups = kept
        return is_needless
