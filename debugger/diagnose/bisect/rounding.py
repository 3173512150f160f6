"""The part of a search that asks whether the engine's precision is to blame, and where."""

from collections.abc import Callable, Collection

import numpy as np

from ....engine.errors import OpError
from ....engine.ir.graph import Node
from ....engine.runtimes.base import Attempt, Engine
from ...lookup.names import listed
from ..parts.judging import Judge
from ..parts.precision import exact_options, narrow_float, precision_cure, spelt
from ..parts.reference import Part, Reference
from ..parts.trials import Trials
from .forcing import Forcing, Harm
from .progress import Progress

# Where an engine keeps to the model's own floats, so few nodes must explain so much of an error.
_FEW, _LEFT_OVER, _NOTEWORTHY = 3, 0.1, 1e-3


class RoundingSearch:
    def __init__(
        self, engine: Engine, reference: Reference, trials: Trials, judge: Judge, found: Progress
    ) -> None:
        self._engine, self._reference, self._trials = engine, reference, trials
        self._judge, self._found = judge, found
        self._wrong: tuple[Part, Attempt] | None = None  # The run that was past the tolerance.
        self._is_narrow = False  # It rounds to a narrower float, and has no switch for that.
        self._errors: dict[frozenset[Node], float] = {}

    def set_aside(self, whole: Part, usual: Attempt) -> tuple[Engine, Attempt, Judge]:
        """Gives the verdict if a switch mends it. Else, the way to look for a fault beneath it."""
        engine, judge, trials, found = self._engine, self._judge, self._trials, self._found
        self._wrong, trials.activity = (whole, usual), "trying full precision"
        settings, exact = precision_cure(engine, whole, usual, trials, judge)
        if settings:
            self._blame()
            found.cure = engine.with_options(settings)
            return engine, usual, judge
        if exact and not exact.failure and judge.error(whole, exact) != judge.error(whole, usual):
            switches = exact_options(engine)
            found.notes.append(f"it is off even with {spelt(switches)}, so the search used that")
            self._engine, self._wrong = engine.with_options(switches), (whole, exact)
            return self._engine, exact, judge
        narrow = narrow_float(engine, whole, trials)
        if narrow is None or narrow in self._reference.narrow_floats:
            return engine, usual, judge
        self._is_narrow = True
        found.notes.append(f"{engine.name} computes in {narrow.name}, as a test product shows")
        found.gaps.append(f"a fault that is no larger than the rounding of {narrow.name}")
        return engine, usual, judge.allowing_for(narrow)

    def conclude(self) -> None:
        """For a difference that no fault explains. It may yet be more than plain rounding."""
        if self._wrong is None:
            return
        error = self._judge.error(*self._wrong)
        harm = not self._is_narrow and _NOTEWORTHY < error < np.inf and self._forcing().deciders()
        is_decided = harm and len(harm.forced) <= _FEW and harm.left < _LEFT_OVER * error
        if self._is_narrow or is_decided:
            self._blame()
            self._found.notes[:] = [x for x in self._found.notes if "rounding alone" not in x]

    def place(self, whole: Part, shrink: Callable[[Part, Callable[[Part], bool]], None]) -> None:
        found = self._found
        assert found.symptom
        if self._judge.leeway:  # Its nodes can be checked one by one.
            shrink(whole, lambda part: bool(self._error_of(part, if_failed=0)))
            return
        if found.symptom.relative_l2 == np.inf:  # An overflow stays one when it is read.
            shrink(whole, lambda part: self._error_of(part, if_failed=0) == np.inf)
            return
        forcing = self._forcing()
        harm = forcing.deciders()
        if harm := forcing.amplifier(whole.nodes, harm) or harm:
            self._name(harm)
            part = self._reference.cut(harm.nodes)
            if part and self._error_of(part, if_failed=0):
                found.part = part
        else:
            found.notes.append("no node stands out: every layer's rounding adds to it")

    def _blame(self) -> None:
        assert self._wrong
        found = self._found
        found.verdict, found.culprit, found.part = "precision", self._engine, self._wrong[0]
        found.symptom = self._judge.difference(*self._wrong)

    def _name(self, harm: Harm) -> None:
        self._found.nodes, self._found.error_elsewhere = harm.nodes, harm.left
        names = listed([name for node in harm.forced for name in node.outputs if name])
        rest = f"only {harm.left:.2g} is left, which the other nodes' rounding adds"
        outcome = rest if harm.left else "the outputs agree"
        self._found.notes.append(f"with the right {names} forced in, {outcome}")

    def _forcing(self) -> Forcing:
        assert self._wrong
        whole, self._trials.activity = self._wrong[0], "forcing right values in"
        outputs = set(whole.expected or ())

        def error_with(nodes: Collection[Node]) -> float:
            if (key := frozenset(nodes)) not in self._errors:
                part = self._reference.forcing(whole, nodes)
                is_all = outputs <= {name for node in nodes for name in node.outputs}
                self._errors[key] = self._error_of(part) if part else 0.0 if is_all else np.inf
            return self._errors[key]

        return Forcing(self._reference, self._judge.error(*self._wrong), error_with)

    def _error_of(self, part: Part, if_failed: float = np.inf) -> float:
        try:
            attempt = self._trials.run(self._engine, part)
        except OpError:  # What crosses this cut cannot be handed to the engine.
            return if_failed
        return if_failed if attempt.failure else self._judge.error(part, attempt)
