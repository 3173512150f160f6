"""Works out where a compiler that runs the user's own module, and no file, gets it wrong.

    the module compiled, against the module in eager mode
      wrong: the first stage that is, then the fewest ops that must be compiled, then a switch

The other ops run eagerly, so the chosen ones are given right values, and only outputs are judged.
"""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ....engine.errors import GraphdbgError
from ....engine.ir.graph import Model, Node
from ....engine.ir.traced import TracedOp
from ....engine.runtimes.base import Attempt, Compiler
from ....engine.values import Value
from ...tensors.distances import distance
from ..parts.judging import Judge, Symptom
from ..parts.precision import precision_cure
from ..parts.reference import Reference
from ..parts.trials import Trials, fewest
from .progress import Progress

# If a fault needs more ops than this, up to the very last, then nothing points to the last one.
_FEW = 8
_UNCUT = "some ops could not be compiled apart, so fewer may be to blame"
# Rounding is no excuse past this relative distance, and this share of the largest output.
_PLAIN_FAULT, _VISIBLE = 0.02, 1e-3


class StageSearch:
    def __init__(
        self, engine: Compiler, reference: Reference, trials: Trials, judge: Judge
    ) -> None:
        self.found = Progress()
        self._engine, self._reference, self._trials, self._judge = engine, reference, trials, judge
        self._whole = replace(reference.whole(), is_random=False)  # Both draw the same numbers.
        self._eager = Attempt()

    def run(self) -> None:
        found, trials = self.found, self._trials
        for how, engine in self._engine.variants().items():
            trials.activity = f"running it eagerly {how}".strip()
            self._eager = trials.run(engine.plainest() or engine, self._whole)
            if self._eager.failure and how:
                continue
            if self._eager.failure:
                raise GraphdbgError(f"the module fails without a compiler: {self._eager.reason}")
            if not self._eager.outputs:
                raise GraphdbgError("the module returns no tensor, so there is nothing to check")
            trials.activity = f"compiling the whole module {how}".strip()
            usual = trials.run(engine, self._whole)
            if symptom := self._imprecision(engine, usual) or self._symptom(usual):
                found.symptom = replace(symptom, text=f"{symptom.text} {how}".strip())
                if self._judge.excused and not found.verdict:
                    found.verdict = "precision"
                    found.notes.append(self._judge.excused)
                self._explain(engine, usual)
                return
            if not usual.ops:
                raise GraphdbgError(f"{engine.title} compiled nothing here, so nothing was checked")
            if self._judge.excused:
                found.notes.append(self._judge.excused)
                found.gaps.append("a fault as small as that, since rounding hides it")
        found.verdict = "agrees"
        found.gaps += self._engine.gaps()

    def _imprecision(self, engine: Compiler, usual: Attempt) -> Symptom | None:
        """A difference that a switch for precision removes. From then on, rounding is no excuse."""
        whole = replace(self._whole, expected=self._eager.outputs)
        difference = not usual.failure and self._judge.difference(whole, usual)
        if not (difference and self._reference.narrow_floats):
            return None
        self._trials.activity = "trying eager mode's precision"
        if not (settings := precision_cure(engine, whole, usual, self._trials, self._judge)[0]):
            return None
        self.found.verdict, self.found.cure = "precision", engine.with_options(settings)
        self._judge = self._judge.strict()
        return difference

    def _symptom(self, attempt: Attempt) -> Symptom | None:
        if symptom := self._symptom_of_call(attempt, self._eager.outputs):
            return symptom
        second = self._symptom_of_call(Attempt(attempt.second_outputs), self._eager.second_outputs)
        return second and replace(second, text=f"on a second call, {second.text}")

    def _symptom_of_call(self, attempt: Attempt, eager: Mapping[str, Value]) -> Symptom | None:
        if symptom := self._judge.symptom(self._whole, attempt, eager):
            return symptom
        for name, right in eager.items():
            if (dtype := attempt.outputs[name].dtype) != right.dtype:
                return Symptom(None, f"{name} is {dtype}, and in eager mode {right.dtype}")
        if not self._judge.excused or self._reference.narrow_floats:
            return None
        # A gradient that ought to be zero is all rounding, however far off it is.
        largest = max(np.abs(x[np.isfinite(x)]).max(initial=0) for x in eager.values())
        aparts = {name: distance(attempt.outputs[name], right) for name, right in eager.items()}
        plain = {
            name: eager[name]
            for name, apart in aparts.items()
            if apart.relative_l2 > _PLAIN_FAULT and apart.max_abs > _VISIBLE * largest
        }
        return self._judge.difference(replace(self._whole, expected=plain), attempt)

    def _is_right(self, engine: Compiler) -> bool:
        return not self._symptom(self._trials.run(engine, self._whole))

    def _explain(self, engine: Compiler, usual: Attempt) -> None:
        found, trials = self.found, self._trials
        found.culprit, found.part = engine, self._whole
        is_crash = usual.failure in ("crashes", "hangs")
        found.verdict = found.verdict or ("crash" if is_crash else "optimizer")

        # From the top down, since most faults are the last stage's.
        trials.activity = "finding the stage"
        (_, sound), *stages = engine.levels().items()
        name, culprit = stages.pop()
        for lower_name, lower in reversed(stages):
            attempt = trials.run(lower, self._whole)
            if not self._symptom(attempt):
                sound, found.cure = lower, found.cure or lower
                break
            name, culprit, usual = lower_name, lower, attempt
        found.level, found.culprit = name, culprit

        if tracing := culprit.tracing():
            trials.activity = "finding the line"
            suspect = usual.suspect or trials.run(tracing, self._whole).suspect
            self._blame([suspect] if suspect else [])
        else:
            self._narrow(culprit, sound, usual)
        if not found.ops:
            found.notes.append("the ops that are to blame cannot be told")
        if found.verdict != "precision":
            self._find_switches(engine, is_last_stage=culprit.options == engine.options)

    def _narrow(self, culprit: Compiler, sound: Compiler, usual: Attempt) -> None:
        found, trials = self.found, self._trials
        ops = everything = usual.ops or trials.run(sound, self._whole).ops  # A crash tells none.

        def is_faulty(some: Sequence[TracedOp]) -> bool:
            trials.activity = f"compiling {len(some):,} of {len(everything):,} ops"
            attempt = trials.run(culprit.confined_to(some), self._whole)
            is_alike = (attempt.failure, _kind_of(attempt)) == (usual.failure, _kind_of(usual))
            if attempt.failure and not is_alike and _UNCUT not in found.notes:
                found.notes.append(_UNCUT)
            return is_alike and bool(self._symptom(attempt))

        ops = _shortest(ops, is_faulty)
        ops = _shortest(ops[::-1], lambda some: is_faulty(some[::-1]), is_short=True)[::-1]
        if len(ops) > _FEW and ops[-1] == everything[-1]:
            found.notes.append(f"it shows only if {len(ops):,} ops are compiled together")
        elif ops == everything or self._is_right(sound.confined_to(ops)):  # Else it is the cut.
            self._blame(ops)

    def _blame(self, ops: Sequence[TracedOp]) -> None:
        nodes = set(filter(None, (_node_of(op, self._reference.model) for op in ops)))
        self.found.ops, self.found.nodes = ops, sorted(nodes, key=lambda node: node.position)

    def _find_switches(self, engine: Compiler, *, is_last_stage: bool) -> None:
        """A cure that keeps the compiler on is better than one that stops before a stage."""
        found, self._trials.activity = self.found, "trying switches"
        names = [name for names in engine.hidden_optimizers() for name in names] * is_last_stage

        def cures(some: Sequence[str]) -> bool:
            """On the few ops, which compile quickly."""
            changed = engine.without(some) or engine
            return self._is_right(changed.confined_to(found.ops) if found.ops else changed)

        candidates = list(engine.switches())
        if names and cures(names):
            needed = names[:1] if cures(names[:1]) else fewest(names, cures)
            candidates.insert(0, engine.without(needed) or engine)
        found.cure = next(filter(self._is_right, candidates), found.cure)


def _shortest(
    ops: Sequence[TracedOp],
    is_faulty: Callable[[Sequence[TracedOp]], bool],
    *,
    is_short: bool = False,
) -> Sequence[TracedOp]:
    """The shortest start of faulty ops that is faulty. One that `is_short` is looked for first."""
    sound, faulty = 0, 1 if is_short else len(ops)
    while faulty < len(ops) and not is_faulty(ops[:faulty]):
        sound, faulty = faulty, 4 * faulty
    counts = range(sound + 1, min(faulty, len(ops)))
    return ops[: sound + 1 + bisect_left(counts, True, key=lambda count: is_faulty(ops[:count]))]


def _kind_of(attempt: Attempt) -> list[str]:
    """The names of the errors that lead its reason."""
    return [word for word in attempt.reason.split()[:6] if word.endswith(":")]


def _node_of(op: TracedOp, model: Model) -> Node | None:
    """The recorded node on the same line: one of that name, or else the one that ends the line."""
    source = op.origin.source

    def is_on_line(node: Node) -> bool:
        lines = ((frame.file, frame.line) for frame in node.origin.stack)
        return (source.file, source.line) in lines if source else not node.origin.source

    nodes = [node for node in model.nodes if is_on_line(node) and not node.origin.gradient_of]
    nodes = [node for node in nodes if node.origin.module == op.origin.module] or nodes
    name = op.name.strip("_").removeprefix("true")
    namesakes = [node for node in nodes if node.op.rpartition(".")[2].strip("_") == name]
    if namesakes:
        return namesakes[min(op.repeat, len(namesakes) - 1)]
    if not (nodes and source):
        return None
    positions = {node.position for node in nodes}
    return next(node for node in nodes if node.position + 1 not in positions)
