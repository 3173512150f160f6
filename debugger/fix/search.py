"""Chooses the sites to restore.

1. Restore the hazards: all that overflows or nearly does, and the sums that decide an index.
2. If that is not enough, add the shortest run of the sites that do the most harm for their cost.
3. Take back whatever turns out not to be needed.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from .hazards import Group, gaps
from .ranking import Ranking
from .trials import BlendTrials, Choice, Score

# A search fits the samples that it sees. Stopping right at the goal, it would miss it on others.
_MARGIN = 0.9
_NEAR_THE_FLOOR = 1.05
_SITES_IN_RETRIES = 2000  # The trials that split overflows run at most this many sites in all.
_MOST_RETRIES = 96  # For the ranked groups.
_MOST_ROUNDS = 6  # Of `satisfy`.


class SiteSearch:
    """Holds the groups of sites that are chosen so far, and improves that choice."""

    def __init__(self, trials: BlendTrials) -> None:
        self.trials, self._sites = trials, trials.sites
        self.groups: list[Group] = []  # What is chosen so far.
        self.candidates: dict[Choice, list[Group]] = {}  # All that it has weighed.
        self.aim = trials.goal.error
        self.floor: float | None = None  # The error with every site restored, if that was needed.
        self._ranking = Ranking(trials)

    @property
    def has_reached(self) -> bool:
        return self._score(self.groups).error <= self.trials.goal.error

    @property
    def choice(self) -> Choice:
        return self.completed(self.groups)

    def completed(self, groups: Iterable[Group]) -> Choice:
        chosen = frozenset(site for group in groups for site in group.sites)
        return chosen | gaps(self._sites, chosen)

    def run(self, overflows: list[Group], required: list[Group]) -> None:
        self.groups = [*overflows, *required]
        trials, added = self.trials, []
        trials.activity = "restoring what overflows"
        if not self._suffices(self.groups):
            self.floor = trials.score(frozenset(self._sites.all)).error
            self.aim = max(self.aim * _MARGIN, self.floor * _NEAR_THE_FLOOR)
            if self.floor <= trials.goal.error:
                self.aim = min(self.aim, trials.goal.error)
            added = self._shortest_run(self._ranking.ranked(self.choice, self.aim), self._suffices)
            self.groups = self.groups + added
        trials.activity, trials.share = "taking back what is not needed", 0.9
        self._take_back(overflows)
        waiting = sorted(added, key=self._ranking.cost)[::-1]
        for group in islice(waiting, _MOST_RETRIES):
            if not self._try_without([group], self.aim) and (halves := self._ranking.halves(group)):
                self.groups = [kept for kept in self.groups if kept != group] + halves
                waiting += halves

    def satisfy(self, is_good: Callable[[Choice], bool]) -> None:
        """Restores more, for a judge who sees harm that the ranking does not.

        Only the last group of a shortest run is known to be needed, so the rest is searched again.
        """

        def suffices(groups: list[Group]) -> bool:
            return self._score(groups).error <= goal and is_good(self.completed(groups))

        goal = self.trials.goal.error
        waiting = self._ranking.ranked(self.choice, self.aim)
        for _ in range(_MOST_ROUNDS):
            waiting = self._shortest_run(waiting, suffices)
            if not waiting:
                return
            self.groups = [*self.groups, waiting.pop()]
        self.groups = self.groups + self._shortest_run(waiting, suffices)

    def settle_for_best(self, most_bytes: float = math.inf) -> None:
        """After Ctrl-C, or to keep a limit: the smallest that reached the goal, or the nearest."""
        trials = self.trials

        def merit(choice: Choice) -> tuple[float, int, int]:
            error = max(trials.tried[choice].error, trials.goal.error)
            return error, trials.weight_bytes[choice], len(choice)

        if self._ranking.culprits and not self._ranking.is_done:
            with suppress(KeyboardInterrupt):  # One more trial, so that the work is not lost.
                self._score(self.groups + self._ranking.culprits)
        fitting = [one for one in self.candidates if trials.weight_bytes[one] <= most_bytes]
        self.groups = self.candidates[min(fitting, key=merit)] if fitting else []

    def _shortest_run(
        self, ranked: list[Group], suffices: Callable[[list[Group]], bool]
    ) -> list[Group]:
        """The fewest from the start that suffice along with those chosen, or else all."""
        self.trials.activity, self.trials.share = "restoring the worst", 0.85

        def is_enough(length: int) -> bool:
            return suffices(self.groups + ranked[:length])

        low, high = 0, 0
        while high < len(ranked) and not is_enough(high):
            low, high = high + 1, max(1, high * 2)
        return ranked[: bisect_left(range(min(high, len(ranked))), True, low, key=is_enough)]

    def _score(self, groups: list[Group]) -> Score:
        choice = self.completed(groups)
        score = self.trials.score(choice)
        self.candidates[choice] = groups
        return score

    def _suffices(self, groups: list[Group]) -> bool:
        return self._score(groups).error <= self.aim

    def _take_back(self, overflows: list[Group]) -> None:
        """Many are harmless, as when a mask or the input of a Tanh becomes infinite.

        Groups of the same ops are tried together, and then in halves for as long as trials last.
        """
        alike: dict[tuple[str, ...], list[Group]] = {}
        for group in overflows:
            ops = sorted({node.op for site in group.sites for node in site.nodes})
            alike.setdefault(tuple(ops), []).append(group)
        batches = list(alike.values())
        retries = max(len(batches), _SITES_IN_RETRIES // max(1, len(self._sites.all)))
        now = self._score(self.groups)
        # Restoring them is cheap, so they may not use up all the error that is allowed.
        limit = min(self.aim, max(2 * now.error, self.aim / 2))
        elsewhere = max(2 * now.elsewhere, limit)
        for tried, batch in enumerate(batches):
            if tried < retries and not self._try_without(batch, limit, elsewhere) and batch[1:]:
                batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]

    def _try_without(
        self, groups: list[Group], limit: float, elsewhere: float = float("inf")
    ) -> bool:
        kept = [group for group in self.groups if group not in groups]
        score = self._score(kept)
        if is_needless := score.error <= limit and score.elsewhere <= elsewhere:
            self.groups = kept
        return is_needless
