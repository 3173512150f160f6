"""Finds a smallest set of an engine's optimisers without which the model is right."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from ....engine.runtimes.base import Attempt, Engine


class CureSearch:
    """`run` runs the model on an engine, and says whether it is right."""

    def __init__(
        self, engine: Engine, usual: Attempt, run: Callable[[Engine], tuple[Attempt, bool]]
    ) -> None:
        self.best: list[str] = []  # The smallest cure so far. A run has confirmed it.
        self._engine, self._logged = engine, dict(usual.optimizers)

        @cache
        def cures(names: frozenset[str]) -> bool:
            if not names or (changed := engine.without(names)) is None:
                return False
            attempt, is_right = run(changed)
            for name, has_changed in attempt.optimizers.items():
                self._logged[name] = self._logged.get(name) or has_changed
            return is_right

        self._cures: Callable[[Iterable[str]], bool] = lambda names: cures(frozenset(names))

    def run(self) -> list[str]:
        """Empty if disabling optimisers by name does not help."""
        first_suspects = self._suspects()
        if enough := self._enough():
            self.best = self._fewest(enough, kept=[])
        if len(self.best) > 1:
            # No name of these can be spared, but another one might do alone.
            alone = next((name for name in first_suspects if self._cures([name])), None)
            self.best = [alone] if alone else self.best
        for group in list(self.best):
            self._narrow_to_rule(group)
        return self.best

    def _suspects(self) -> list[str]:
        """Those that changed the graph. The last come first, as the others often only prepare."""
        return [name for name, has_changed in reversed(self._logged.items()) if has_changed]

    def _enough(self) -> list[str]:
        """With one fusion off, another may take the same pattern, so the suspects can grow."""
        tried: list[str] = []
        while (suspects := self._suspects()) != tried:
            if self._cures(tried := suspects):
                return suspects
        # One that crashes never gets to log its name.
        hidden = (name for names in self._engine.hidden_optimizers() for name in names)
        everything = list(dict.fromkeys([*tried, *self._logged, *hidden]))
        return everything if self._cures(everything) else []

    def _fewest(self, candidates: Sequence[str], kept: list[str]) -> list[str]:
        """Candidates of which none can be spared, given that all of them cure it along with `kept`.

        The shortest run of candidates that cures it ends in a name that is needed.
        """
        needed: list[str] = []
        while candidates and not (needed and self._cures([*kept, *needed])):
            last = bisect_left(
                range(len(candidates) - 1),
                True,
                key=lambda end: self._cures([*kept, *needed, *candidates[: end + 1]]),
            )
            needed, candidates = [*needed, candidates[last]], candidates[:last]
        return needed

    def _narrow_to_rule(self, group: str) -> None:
        others = [name for name in self.best if name != group]
        for names in self._engine.hidden_optimizers(inside=group):
            candidates = [name for name in names if name not in self._logged]
            if self._cures([*others, *candidates]):
                rules = self._fewest(candidates, kept=others)
                if len(rules) == 1:
                    self.best = [*others, *rules]
                return
