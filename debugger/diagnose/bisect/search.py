"""Works out who makes a runtime get the model wrong.

    the whole model, as users run it
      right: it agrees, unless rounding could hide a fault and a short stretch shows one
      wrong: again, with optimisation off
        that mends it: the lowest level, then the optimisers, then the nodes
        it does not:   the nodes

Each finding goes into `Search.found` at once, so that an interrupted search has something to show.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from ....engine.errors import OpError
from ....engine.formats.onnx.parts import nested_nodes, trivial_proto
from ....engine.formats.onnx.runners.runtime import CPU
from ....engine.formats.onnx.runners.whole_model import (
    Attempt,
    RuntimeSetup,
    UserRunner,
    optimization_levels,
)
from ....engine.ir.graph import Node
from ...lookup.names import listed
from ...results.bisection import Verdict
from .judging import Judge, Symptom, skips_rounding
from .optimizers import CureSearch
from .reference import Part, Reference
from .shrinking import Shrinker
from .trials import NodeByNode, Target, Trials

_STRETCH, _OVERLAP = 64, 16  # In nodes.
# In a stretch, a smaller relative distance may be a quantised kernel that rounds another way.
_PLAIN_FAULT = 0.02
_SKIPPED_ROUNDING = (
    "on a CPU, onnxruntime skips the float16 rounding between nodes, which hides overflows; "
    "`scan` finds those"
)


@dataclass(slots=True)
class Findings:
    verdict: Verdict | None = None
    symptom: Symptom | None = None
    level: str | None = None  # The lowest at which it is wrong.
    culprit: RuntimeSetup | UserRunner | None = None  # Whoever gets `part` wrong.
    cure: RuntimeSetup | None = None  # It was tried on the whole model.
    part: Part | None = None  # The smallest that shows the fault.
    nodes: Sequence[Node] = ()
    notes: list[str] = field(default_factory=list)


class Search:
    def __init__(self, reference: Reference, trials: Trials, judge: Judge) -> None:
        self.found = Findings()
        self._reference, self._trials, self._judge = reference, trials, judge
        self._is_blurred = False  # Rounding moves the outputs enough to hide a fault.

    def run(self, target: RuntimeSetup | UserRunner) -> None:
        reference, found = self._reference, self.found
        whole = reference.whole()
        self._examine(target, whole)
        if whole.is_random and not found.verdict:
            drawing = [node for node in whole.nodes if node in reference.random_nodes]
            names = listed([node.label for node in drawing])
            found.notes.append(f"not checked, and replaced by graphdbg's random numbers: {names}")
            if rest := reference.without_random_nodes():
                self._examine(target, rest)
        if self._is_blurred and not found.verdict and isinstance(target, RuntimeSetup):
            self._examine_stretches(target, whole)
        if failure := reference.failure:
            unchecked = "" if found.verdict else ", so the kernels' results are not checked"
            found.notes.append(
                f"graphdbg fails at {failure.node.label}{unchecked}: {failure.reason}"
            )
        found.verdict = found.verdict or "agrees"

    def _examine(self, target: RuntimeSetup | UserRunner, whole: Part) -> None:
        """Leaves the verdict open if nothing is wrong."""
        found, judge = self.found, self._judge
        usual = self._trials.run(target, whole)
        symptom = found.symptom = judge.symptom(whole, usual, whole.expected)
        if symptom is None and (whole.expected is not None or isinstance(target, UserRunner)):
            if judge.excused:
                self._is_blurred = True
                found.notes.append(judge.excused)
                if skips_rounding(target, self._reference):
                    found.notes.append(_SKIPPED_ROUNDING)
            return
        if isinstance(target, RuntimeSetup):
            unoptimised = replace(target, level=optimization_levels()[0])
            plain = self._trials.run(unoptimised, whole)
            if not plain.failure and (change := judge.symptom(whole, usual, plain.outputs)):
                found.symptom = change
                self._blame_optimizer(target, whole, usual, plain)
                if not skips_rounding(target, self._reference) and judge.symptom(
                    whole, plain, whole.expected
                ):
                    found.notes.append("without optimisers it still disagrees with graphdbg")
                return
            plain_symptom = judge.symptom(whole, plain, whole.expected)
            if symptom and plain_symptom and bool(usual.failure) == bool(plain.failure):
                target, symptom = unoptimised, plain_symptom
            elif symptom and not plain.failure:
                # It is as near to the unoptimised run as that is to ours.
                symptom, self._is_blurred = None, True
        found.symptom = symptom
        if symptom:
            self._blame_nodes(target, whole, symptom)

    def _examine_stretches(self, target: RuntimeSetup, whole: Part) -> None:
        """Tries the optimisers on a few nodes at a time, too few for rounding to build up."""
        found, trials = self.found, self._trials
        trials.activity = "checking the optimisers stretch by stretch"
        unoptimised = replace(target, level=optimization_levels()[0])
        nodes = [node for node in whole.nodes if node not in self._reference.random_nodes]
        for start in range(0, len(nodes), _STRETCH - _OVERLAP):
            if (part := self._reference.cut(nodes[start : start + _STRETCH])) is None:
                continue
            try:
                usual = trials.run(target, part)
                if not self._judge.symptom(part, usual, part.expected):
                    continue
                plain = trials.run(unoptimised, part)
            except OpError:  # What crosses this cut cannot be handed to onnxruntime.
                continue
            change = None if plain.failure else self._judge.symptom(part, usual, plain.outputs)
            if change and _PLAIN_FAULT < change.relative_l2 < np.inf:
                found.symptom = change
                found.notes.append(
                    f"so this was found, and the workaround checked, on {len(part.nodes)} nodes "
                    "that were fed graphdbg's values"
                )
                self._blame_optimizer(target, part, usual, plain)
                return
        found.notes.append(f"stretch by stretch, no optimiser is off by {_PLAIN_FAULT:.0%} or more")

    def _blame_optimizer(
        self, target: RuntimeSetup, whole: Part, usual: Attempt, plain: Attempt
    ) -> None:
        found, trials, judge = self.found, self._trials, self._judge
        found.verdict, found.culprit, found.part = "optimizer", target, whole

        def run_whole(setup: RuntimeSetup) -> tuple[Attempt, bool]:
            attempt = trials.run(setup, whole)
            return attempt, judge.symptom(whole, attempt, plain.outputs) is None

        trials.activity = "finding the level"
        off, *levels, highest = optimization_levels()
        found.cure = replace(target, level=off)
        for level in levels:
            if not run_whole(setup := replace(target, level=level))[1]:
                found.level = level
                break
            found.cure = setup
        found.level = found.level or highest

        trials.activity = "finding the optimisers"
        search = CureSearch(usual, lambda names: run_whole(replace(target, disabled=names)))
        try:
            if not search.run():
                found.notes.append("disabling optimisers by name does not mend it")
        finally:
            if search.best:
                found.cure = replace(target, disabled=frozenset(search.best))
        cure = found.cure

        def shows_fault(part: Part) -> bool:
            attempt = trials.run(target, part)
            if part.expected is not None and not judge.symptom(part, attempt, part.expected):
                return False
            cured = trials.run(cure, part)
            return not cured.failure and bool(judge.symptom(part, attempt, cured.outputs))

        self._shrink(whole, shows_fault)
        if found.nodes and found.part:
            found.nodes = self._rewritten_nodes(target, found.part)

    def _rewritten_nodes(self, target: RuntimeSetup, part: Part) -> list[Node]:
        """Leaves out the nodes that the fault needs only as neighbours, and looks into bodies."""
        nodes = list(_with_inner_nodes(part.nodes))
        if len(nodes) == 1:
            return nodes
        file = self._trials.folder / "optimized.onnx"
        attempt = self._trials.run(replace(target, save_optimized_as=file), part)
        if attempt.failure not in (None, "fails"):  # It did not get as far as saving the graph.
            return nodes
        optimized = onnx.load(file, load_external_data=False)
        intact = set(map(_wiring, nested_nodes(optimized.graph.node)))
        changed = {node for node in nodes if _wiring(node.parsed) not in intact}
        return [n for n in nodes if not changed.isdisjoint(_with_inner_nodes([n]))] or nodes

    def _blame_nodes(
        self, culprit: RuntimeSetup | UserRunner, whole: Part, symptom: Symptom
    ) -> None:
        found, trials, judge = self.found, self._trials, self._judge
        target: Target = culprit
        on_runtime = culprit if isinstance(culprit, RuntimeSetup) else None
        if skips_rounding(culprit, self._reference) and not symptom.failure:
            target = NodeByNode()
            if not judge.symptom(whole, trials.run(target, whole), whole.expected):
                found.symptom, self._is_blurred = None, True
                found.notes += [f"{symptom.text}, yet node by node it agrees", _SKIPPED_ROUNDING]
                return
        found.verdict = self._verdict(symptom, target)
        found.culprit, found.part = culprit, whole
        found.level = on_runtime and on_runtime.level

        alike = [symptom.failure]
        if symptom.failure == "fails" and self._reference.failure:
            alike.append("refuses")  # A part has fixed sizes, so a misfit may show as it loads.

        def shows_fault(part: Part) -> bool:
            seen = judge.symptom(part, trials.run(target, part), part.expected)
            return seen is not None and seen.failure in alike

        if on_runtime and on_runtime.provider != CPU:
            on_cpu = RuntimeSetup()
            if not judge.symptom(whole, trials.run(on_cpu, whole), whole.expected):
                found.cure = on_cpu
        if symptom.failure in ("refuses", "fails") and shows_fault(trivial := self._trivial(whole)):
            found.part = trivial
            found.notes.append("no node is to blame: it fails even on a single Identity")
            return
        self._shrink(whole, shows_fault)

    def _verdict(self, symptom: Symptom, target: Target) -> Verdict:
        match symptom.failure:
            case "crashes" | "hangs":
                return "crash"
            case "fails" if isinstance(target, RuntimeSetup) and not self._reference.failure:
                return "kernel"  # The model and its inputs are sound, as graphdbg runs them.
            case "fails" | "refuses":
                return "refused"
        return "kernel"

    def _trivial(self, whole: Part) -> Part:
        one = np.ones((), np.float32)
        return Part(whole.whole, (), trivial_proto(whole.whole), {"x": one}, {"y": one}, False)

    def _shrink(self, whole: Part, shows_fault: Callable[[Part], bool]) -> None:
        found = self.found

        def is_faulty(nodes: Sequence[Node]) -> bool:
            self._trials.activity = f"cutting {len(found.nodes or whole.nodes):,} nodes down"
            part = self._reference.cut(nodes)
            try:
                if part is None or not shows_fault(part):
                    return False
            except OpError:  # What crosses this cut cannot be handed to onnxruntime.
                return False
            found.part, found.nodes = part, part.nodes
            return True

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


def _wiring(node: onnx.NodeProto) -> tuple[object, ...]:
    return node.op_type, tuple(node.input), tuple(node.output)
