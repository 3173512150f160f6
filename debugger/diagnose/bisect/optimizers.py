"""Finds a smallest set of an engine's optimisers without which the model is right."""

from collections.abc import Callable, Iterable
from functools import cache

from ....engine.runtimes.base import Attempt, Engine
from ..parts.trials import fewest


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
            self.best = fewest(enough, self._cures)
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

    def _narrow_to_rule(self, group: str) -> None:
        others = [name for name in self.best if name != group]
        for names in self._engine.hidden_optimizers(inside=group):
            candidates = [name for name in names if name not in self._logged]
            if self._cures([*others, *candidates]):
                rules = fewest(candidates, lambda some: self._cures([*others, *some]))
                if len(rules) == 1:
                    self.best = [*others, *rules]
                return
