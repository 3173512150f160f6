"""Works out who makes an engine get the model wrong.

the whole model, as users run it
  past the tolerance: again, in full precision
    that mends it: the fewest such options, then the nodes that do the harm
  right: it agrees, unless rounding could hide a fault and a short stretch shows one
  wrong: again, with optimisation off
    that mends it: the lowest level, then the optimisers, then the nodes
    it does not:   the nodes
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....engine.errors import OpError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.machine import Machine
from ....engine.execution.walk import walk_to_end
from ....engine.ir.graph import Node
from ....engine.runtimes.base import Attempt, Engine
from ...results.bisection import Verdict
from ..parts.judging import Judge, Symptom, float16_caveat
from ..parts.precision import exact_options
from ..parts.reference import Part, Reference, as_a_whole
from ..parts.trials import Trials
from .optimizers import CureSearch
from .progress import Progress
from .rounding import RoundingSearch
from .shrinking import Shrinker

_STRETCH, _OVERLAP = 64, 16  # In nodes.
# In a stretch, a smaller relative distance may be a quantised kernel that rounds another way.
_PLAIN_FAULT = 0.02


class Search:
    def __init__(self, engine: Engine, reference: Reference, trials: Trials, judge: Judge) -> None:
        self.found = Progress(gaps=[*reference.gaps(), *engine.gaps()])
        self._engine = engine
        self._reference, self._trials, self._judge = reference, trials, judge
        self._caveat = float16_caveat(engine, reference)
        self._rounding = RoundingSearch(engine, reference, trials, judge, self.found)
        self._is_blurred = False  # Rounding moves the outputs enough to hide a fault.

    def run(self) -> None:
        reference, found = self._reference, self.found
        self._examine(whole := reference.whole())
        if whole.is_random and not found.verdict and (rest := reference.without_random_nodes()):
            self._examine(rest)
        if self._is_blurred and not found.verdict:
            if self._caveat:
                found.notes.append(f"{self._caveat}; `scan` finds those")
            self._examine_stretches(whole)
        if not found.verdict:
            self._rounding.conclude()
        if found.verdict == "precision" and found.part:
            self._rounding.place(found.part, self._shrink)
        found.verdict = found.verdict or "agrees"

    def _examine(self, whole: Part) -> None:
        """Leaves the verdict open if nothing is wrong."""
        found, usual = self.found, self._trials.run(self._engine, whole)
        found.gaps += [gap for gap in usual.gaps if gap not in found.gaps]
        if not usual.failure and self._judge.difference(whole, usual):
            self._engine, usual, self._judge = self._rounding.set_aside(whole, usual)
            if found.verdict:
                return
        judge, culprit = self._judge, self._engine
        symptom = found.symptom = judge.symptom(whole, usual, whole.expected)
        if symptom is None and whole.expected is not None:
            self._is_blurred |= bool(judge.excused)
            found.notes += filter(None, (judge.excused, judge.explained))
            return
        if plainest := culprit.plainest():
            plain = self._trials.run(plainest, whole)
            if change := judge.change(whole, usual, plain):
                found.symptom = change
                self._blame_optimizer(whole, usual, plain)
                if not self._caveat and judge.symptom(whole, plain, whole.expected):
                    found.notes.append("without optimisers it still disagrees with graphdbg")
                return
            plain_symptom = judge.symptom(whole, plain, whole.expected)
            if symptom and plain_symptom and bool(usual.failure) == bool(plain.failure):
                culprit, symptom = plainest, plain_symptom
            elif symptom and not (symptom.failure or plain.failure):
                # It is as near to the unoptimised run as that is to ours.
                symptom, self._is_blurred = None, True
        found.symptom = symptom
        if symptom:
            self._blame_nodes(culprit, whole, symptom)

    def _examine_stretches(self, whole: Part) -> None:
        """Tries a few nodes at a time, too few for rounding to build up."""
        found, trials, judge = self.found, self._trials, self._judge
        plainest = self._engine.plainest()
        trials.activity = "checking a few nodes at a time"
        nodes = [node for node in whole.nodes if node not in self._reference.random_nodes]
        for start in range(0, len(nodes), _STRETCH - _OVERLAP):
            if (part := self._reference.cut(nodes[start : start + _STRETCH])) is None:
                continue
            try:
                usual = trials.run(self._engine, part)
                change = judge.symptom(part, usual, part.expected)
                plain = change and plainest and trials.run(plainest, part)
            except OpError:  # What crosses this cut cannot be handed to the engine.
                continue
            if plain:
                change = judge.change(part, usual, plain)
            if change and _PLAIN_FAULT < change.relative_l2 < np.inf:
                found.symptom = change
                found.notes.append(
                    f"so this was found, and any workaround checked, on {len(part.nodes)} nodes "
                    "that were fed graphdbg's values"
                )
                if plain:
                    self._blame_optimizer(part, usual, plain)
                else:
                    self._blame_nodes(self._engine, part, change)
                return
        found.gaps.append(
            f"a fault that moves the result of {_STRETCH} nodes by less than {_PLAIN_FAULT:.0%}, "
            "since rounding hides it"
        )

    def _blame_optimizer(self, whole: Part, usual: Attempt, plain: Attempt) -> None:
        found, trials, judge, engine = self.found, self._trials, self._judge, self._engine
        found.verdict, found.culprit, found.part = "optimizer", engine, whole

        def run_whole(changed: Engine) -> tuple[Attempt, bool]:
            attempt = trials.run(changed, whole)
            return attempt, judge.change(whole, attempt, plain) is None

        trials.activity = "finding the level"
        levels = engine.levels()
        found.cure, (_, *names) = engine.plainest(), levels
        for name in names:
            if name == names[-1] or not run_whole(levels[name])[1]:
                found.level = name
                break
            found.cure = levels[name]

        trials.activity = "finding the optimisers"
        search = CureSearch(engine, usual, run_whole)
        try:
            if not search.run() and usual.optimizers:
                found.notes.append("disabling optimisers by name does not mend it")
        finally:
            if search.best:
                found.cure, found.optimizers = engine.without(search.best), search.best

        def shows_fault(part: Part) -> bool:
            attempt = trials.run(engine, part)
            if part.expected is not None and not judge.symptom(part, attempt, part.expected):
                return False
            return bool(judge.change(part, attempt, trials.run(found.cure or engine, part)))

        self._shrink(whole, shows_fault)
        if found.nodes and found.part:
            found.nodes = self._rewritten_nodes(found.part)

    def _rewritten_nodes(self, part: Part) -> list[Node]:
        """Leaves out the nodes that the fault needs only as neighbours, and looks into bodies."""
        nodes, trials = list(_with_inner_nodes(part.nodes)), self._trials
        if len(nodes) == 1:
            return nodes
        changed = set(self._engine.rewritten(nodes, lambda e: trials.run(e, part), trials.folder))
        return [n for n in nodes if not changed.isdisjoint(_with_inner_nodes([n]))] or nodes

    def _blame_nodes(self, culprit: Engine, whole: Part, symptom: Symptom) -> None:
        found, trials, judge = self.found, self._trials, self._judge
        is_rounded = bool(self._caveat) and not symptom.failure

        def run(part: Part) -> Attempt:
            """Each node alone, if need be, so that every result is rounded to its dtype."""
            if not (is_rounded and (stepper := culprit.node_by_node(Dispatcher(part.model)))):
                return trials.run(culprit, part)
            trials.count += 1
            error = walk_to_end(machine := Machine(stepper, part.inputs), self._reference.reporter)
            return Attempt({}, "fails", error.reason) if error else Attempt(machine.outputs())

        if is_rounded and not judge.symptom(whole, run(whole), whole.expected):
            found.symptom, self._is_blurred = None, True
            found.notes.append(f"{symptom.text}, yet node by node it agrees")
            return
        found.verdict, found.culprit, found.part = self._verdict(symptom), culprit, whole
        found.level = next(reversed(list(culprit.levels())), None)

        alike = [symptom.failure]
        if symptom.failure == "fails" and self._reference.failure:
            alike.append("refuses")  # A part has fixed sizes, so a misfit may show as it loads.

        def shows_fault(part: Part) -> bool:
            seen = judge.symptom(part, run(part), part.expected)
            return seen is not None and seen.failure in alike

        exact = exact_options(self._engine).items() if symptom.failure else ()
        exacter = (self._engine.with_options({key: text}) for key, text in exact)
        for changed in (*exacter, *self._engine.switches()):
            if not judge.symptom(whole, trials.run(changed, whole), whole.expected):
                found.cure = changed
                break
        if symptom.failure in ("refuses", "fails", "raises") and (probe := whole.cutter.probe()):
            one = np.ones((), np.float32)
            trivial = replace(as_a_whole(probe, {"x": one}), nodes=(), expected={"y": one})
            if shows_fault(trivial):
                found.part = trivial
                found.notes.append("no node is to blame: it fails even on a single Identity")
                return
        self._shrink(whole, shows_fault)

    def _verdict(self, symptom: Symptom) -> Verdict:
        if symptom.failure in ("crashes", "hangs"):
            return "crash"
        # If graphdbg runs them, the model and its inputs are sound.
        is_kernel = symptom.failure == "fails" and not self._reference.failure
        return "kernel" if is_kernel or not symptom.failure else "refused"

    def _shrink(self, whole: Part, shows_fault: Callable[[Part], bool]) -> None:
        found = self.found

        def is_faulty(nodes: Sequence[Node]) -> bool:
            self._trials.activity = f"cutting {len(found.nodes or whole.nodes):,} nodes down"
            part = self._reference.cut(nodes)
            try:
                if part is None or not shows_fault(part):
                    return False
            except OpError:  # What crosses this cut cannot be handed to the engine.
                return False
            found.part, found.nodes = part, part.nodes
            return True

        # A part that runs in place fails wherever the whole does.
        has_failed = whole.cutter.runs_in_place and found.symptom and found.symptom.failure
        if has_failed or not self._engine.runs_parts(whole.cutter):
            noun = whole.whole.format.noun
            found.notes.append(
                f"no node can be named: {self._engine.name} runs only the whole of {noun}"
            )
            return
        if found.symptom and found.symptom.region and is_faulty(found.symptom.region):
            return
        Shrinker(whole.nodes, is_faulty).run()
        if not found.nodes and not is_faulty(whole.nodes):
            found.notes.append("no node is to blame: the same nodes in a new file do not show it")


def _with_inner_nodes(nodes: Sequence[Node]) -> Iterator[Node]:
    """Each node once, though several may call one function."""
    pending, seen = list(reversed(nodes)), set()
    while pending:
        if (node := pending.pop()) not in seen and not node.is_constant:
            seen.add(node)
            yield node
            pending += [inner for body in node.bodies.values() for inner in reversed(body.nodes)]
