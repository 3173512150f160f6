"""Finds a smallest set of onnxruntime's optimisers without which the model is right."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from ....engine.formats.onnx.runners.whole_model import Attempt, words_in_library

# One optimiser in the log stands for many rewrite rules, which can be disabled one by one.
_RULE_GROUP = "RuleBased"
_LIKE_A_RULE = re.compile(r"(Eliminate|Fuse)[A-Za-z]+|\w+(Elimination|Fusion|Rewrite)")


class CureSearch:
    """`run_without` runs the model with some optimisers disabled, and says whether it is right."""

    def __init__(
        self, usual: Attempt, run_without: Callable[[frozenset[str]], tuple[Attempt, bool]]
    ) -> None:
        self.best: list[str] = []  # The smallest cure so far. A run has confirmed it.
        self._logged = dict(usual.optimizers)

        @cache
        def cures(names: frozenset[str]) -> bool:
            attempt, is_right = run_without(names)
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
        for group in [name for name in self.best if _RULE_GROUP in name]:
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
        everything = list(dict.fromkeys([*tried, *self._logged, *words_in_library()]))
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
        words = [word for word in words_in_library() if word not in self._logged]
        for candidates in (list(filter(_LIKE_A_RULE.fullmatch, words)), words):
            if self._cures([*others, *candidates]):
                rules = self._fewest(candidates, kept=others)
                if len(rules) == 1:
                    self.best = [*others, *rules]
                return
