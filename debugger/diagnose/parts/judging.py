"""Decides whether two sets of outputs differ by more than rounding explains.

No fixed tolerance can: in a quantised model, one last bit flips a rounding, and the outputs move by
percents. So a difference past the tolerance is set against the model's own sensitivity, which is
how far its outputs move when every float loses a few more bits. Where the engine rounds in ways of
its own, the nodes are checked one by one instead: see departures.py.
"""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np

from ....engine import dtypes
from ....engine.errors import OpError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer, walk_to_end
from ....engine.ir.graph import Node
from ....engine.runtimes import leeway_of
from ....engine.runtimes.base import Attempt, Engine, FailureKind
from ....engine.values import Value
from ...results.judgement import Finding
from ...tensors.distances import Distance, distance
from ...tensors.tolerance import Tolerance
from .departures import MARGIN, Difference, differences, region_of
from .reference import Part, Reference
from .trials import Trials

Rounding: TypeAlias = Callable[[Value], Value]

_BITS_DROPPED = {dtypes.FLOAT64: 5, dtypes.FLOAT32: 5, dtypes.FLOAT16: 1, dtypes.BFLOAT16: 1}
# Below this relative distance, a difference that is put down to rounding is not worth a note.
_NOTEWORTHY = 1e-3
_HEADLINES = {
    None: "The whole model gives other outputs on {}",
    "refuses": "It does not load on {}",
}


@dataclass(frozen=True, slots=True)
class Symptom:
    failure: FailureKind | None  # None if it runs, and an output is wrong.
    text: str
    relative_l2: float = 0.0  # Of the wrong output.
    region: tuple[Node, ...] = ()  # The nodes that first depart, if they were checked one by one.

    @property
    def sentence(self) -> str:
        lead = {"refuses": "it does not load: ", "fails": "the run fails: "}
        return lead.get("fails" if self.failure == "raises" else self.failure or "", "") + self.text

    def as_finding(self, engine: str, **more: Any) -> Finding:
        headline = _HEADLINES.get(self.failure, "The whole model fails on {}")
        return Finding("runtime", headline.format(engine), f"on {engine}, {self.sentence}", **more)


def float16_caveat(engine: Engine, reference: Reference) -> str:
    """How the engine departs from float16's rounding, if that bears on this run."""
    return engine.float16_caveat if dtypes.FLOAT16 in reference.narrow_floats else ""


class Judge:
    def __init__(
        self,
        reference: Reference,
        trials: Trials,
        rtol: float | None,
        atol: float | None,
        mask: Value = None,
    ) -> None:
        self._reference, self._trials = reference, trials
        self._tolerance = Tolerance(rtol, atol, mask)
        self._tolerance.meet([np.empty(0, dtype) for dtype in reference.narrow_floats])
        self._allows_for_rounding = rtol is None and atol is None
        self._roundings = _both_ways(_BITS_DROPPED)
        self.leeway = leeway_of(reference.model) if self._allows_for_rounding else None
        self._traced: WeakKeyDictionary[Attempt, _Trace] = WeakKeyDictionary()
        self._moves: WeakKeyDictionary[Part, dict[Rounding, dict[str, float]]] = WeakKeyDictionary()
        self.excused: str | None = None  # A note on the last attempt, if rounding may hide a fault.
        self.explained: str | None = None  # The same, if it is known to be nothing but rounding.

    def allowing_for(self, narrow: dtypes.DType) -> "Judge":
        """For an engine that is known to round every float32 to a narrower float."""
        lenient, dropped = copy(self), 23 - ml_dtypes.finfo(narrow).nmant
        bits = _BITS_DROPPED | {dtypes.FLOAT32: dropped}
        lenient._roundings = [partial(_through, narrow), *_both_ways(bits)]
        lenient._allows_for_rounding = True
        return lenient

    def strict(self) -> "Judge":
        strict = copy(self)
        strict._allows_for_rounding = False
        return strict

    def difference(self, part: Part, attempt: Attempt) -> Symptom | None:
        """The output that is furthest past the tolerance, unless that is the engine's leeway."""
        found = []
        for name, right in () if part.is_random else (part.expected or {}).items():
            apart, is_past = self._tolerance.judge(attempt.outputs.get(name), right)
            found += [Symptom(None, _described(name, apart), apart.relative_l2)] * is_past
        worst = max(found, key=lambda symptom: symptom.relative_l2, default=None)
        if not (worst and self.leeway) or attempt.failure:
            return worst
        if attempt not in self._traced:
            self._traced[attempt] = self._trace(part, attempt, worst)
        symptom, self.excused, self.explained = self._traced[attempt]
        return symptom

    def _trace(self, part: Part, attempt: Attempt, worst: Symptom) -> "_Trace":
        inside, is_single = attempt.outputs, len(part.nodes) == 1
        if attempt.engine and not is_single:
            try:
                inside = self._trials.run(attempt.engine, part.exposed).outputs
            except OpError:  # It runs no parts, or cannot hand a tensor over.
                inside = {}
        for name, one in self.differences(part, inside).items():
            if not one.is_rounding:
                last = part.whole.graph.producers[name][0]
                region = region_of(last, {*inside, *part.inputs})
                nodes = tuple(node for node in region if not part.cutter.is_weight(node))
                place = f"in the {len(nodes)} nodes up to" if len(nodes) > 1 else "at"
                start = f"; it starts {place} {last.label}, {_described('whose result', one.apart)}"
                return _Trace(
                    replace(worst, text=worst.text + start * (not is_single), region=nodes)
                )
        # With its tensors shown, an engine may fuse fewer ops, and so not make the same run.
        pairs = ((inside.get(name), attempt.outputs.get(name)) for name in part.expected or ())
        if not any(Tolerance().judge(*pair)[1] for pair in pairs):
            within = f"each node is within {MARGIN} times the engine's own rounding"
            return _Trace(explained=f"{worst.text}, though {within}")
        if not all(one.is_rounding for one in self.differences(part, attempt.outputs).values()):
            return _Trace(worst)
        return _Trace(excused=f"{worst.text}, but rounding alone moves it about as far")

    def differences(self, part: Part, theirs: Mapping[str, Value]) -> dict[str, Difference]:
        """Empty if the engine has no leeway."""
        if not (self.leeway and theirs):
            return {}
        start = Machine(Dispatcher(part.model), part.inputs)
        return differences(start, theirs, self.leeway, self._reference.reporter)

    def error(self, part: Part, attempt: Attempt) -> float:
        """The size of that difference. It is infinite after a failure."""
        difference = self.difference(part, attempt)
        return difference.relative_l2 if difference else 0.0

    def symptom(
        self, part: Part, attempt: Attempt, expected: Mapping[str, Value] | None
    ) -> Symptom | None:
        """What is wrong with an attempt. With nothing to expect, only a failure is."""
        self.excused = self.explained = None
        if attempt.failure:
            return Symptom(attempt.failure, attempt.reason)
        if expected is None or part.is_random:
            return None
        if missing := [name for name in expected if name not in attempt.outputs]:
            return Symptom("raises", f"it does not give the output {missing[0]}")
        if self.leeway and expected is part.expected:
            return self.difference(part, attempt)
        for name, right in expected.items():
            apart, is_past = self._tolerance.judge(attempt.outputs[name], right)
            if is_past and not self._is_rounding(part, name, attempt.outputs[name], right, apart):
                return Symptom(None, _described(name, apart), apart.relative_l2)
        return None

    def change(self, part: Part, attempt: Attempt, plainer: Attempt) -> Symptom | None:
        """What is wrong with an attempt, and is right in another on the same engine."""
        if plainer.failure:
            return None
        if not self.leeway or part.expected is None:
            return self.symptom(part, attempt, plainer.outputs)
        # Each rounds in its own way, so they meet only in our run.
        is_plainer_wrong = self.symptom(part, plainer, part.expected)
        return None if is_plainer_wrong else self.symptom(part, attempt, part.expected)

    def _is_rounding(
        self, part: Part, name: str, got: Value, right: Value, apart: Distance
    ) -> bool:
        if not self._allows_for_rounding:
            return False
        if part.expected is None or distance(part.expected[name], right).max_abs == np.inf:
            # Our own run failed or overflowed, so it says nothing of the sensitivity.
            return not self._tolerance.judge(got, right, inherited=True)[1]
        for rounding in self._roundings:
            moved = self._sensitivity(part, rounding).get(name, 0.0)
            # A NaN that rounding could bring excuses only a NaN, and the same goes for a shape.
            if apart.relative_l2 <= MARGIN * moved and (moved < np.inf or apart.max_abs == np.inf):
                if apart.relative_l2 <= _NOTEWORTHY:
                    return True
                if self._sensitivity(part, _unrounded).get(name):
                    break  # It moves by itself, as where an op writes to a weight in secret.
                if not self.excused:
                    self.excused = (
                        f"{_described(name, apart)}, but rounding alone moves it by {moved:.2g}"
                    )
                return True
        return False

    def _sensitivity(self, part: Part, rounding: Rounding) -> dict[str, float]:
        """The relative L2 distance by which each output moves in a coarser run."""
        known = self._moves.setdefault(part, {})
        if rounding not in known:
            outputs, expected = self._coarse_outputs(part, rounding), part.expected or {}
            select = self._tolerance.selection
            known[rounding] = {
                name: distance(value, expected[name], where=select(value)).relative_l2
                for name, value in outputs.items()
            }
        return known[rounding]

    def _coarse_outputs(self, part: Part, rounding: Rounding) -> dict[str, Value]:
        inputs = {name: rounding(value) for name, value in part.inputs.items()}
        machine = Machine(Dispatcher(part.model), inputs)
        failure = walk_to_end(machine, _Coarsening(rounding), self._reference.reporter)
        return {} if failure else machine.outputs()


class _Trace(NamedTuple):
    symptom: Symptom | None = None
    excused: str | None = None
    explained: str | None = None


class _Coarsening(Observer):
    def __init__(self, rounding: Rounding) -> None:
        self._rounding = rounding

    def before(self, machine: Machine, node: Node) -> None:
        evaluation = machine.evaluate()
        if isinstance(evaluation.outcome, tuple) and not node.is_constant:
            outcome = tuple(self._rounding(value) for value in evaluation.outcome)
            machine.assume(replace(evaluation, outcome=outcome))


def _unrounded(value: Value) -> Value:
    return value


def _through(narrow: dtypes.DType, value: Value) -> Value:
    if not isinstance(value, np.ndarray) or value.dtype != dtypes.FLOAT32:
        return value
    with np.errstate(all="ignore"):
        return value.astype(narrow).astype(value.dtype)


def _both_ways(dropped: Mapping[dtypes.DType, int]) -> list[Rounding]:
    return [partial(_coarsened, dropped, upward) for upward in (False, True)]


def _coarsened(dropped: Mapping[dtypes.DType, int], upward: bool, value: Value) -> Value:
    """Floats rounded to fewer bits, away from zero or towards it.

    Unlike noise, this leaves equal numbers equal and whole numbers whole, so it does not upset
    comparisons, sizes or indices.
    """
    if not isinstance(value, np.ndarray) or value.dtype not in dropped:
        return value
    bits = value.view(f"u{value.itemsize}")
    low = bits.dtype.type((1 << dropped[value.dtype]) - 1)
    with np.errstate(all="ignore"):
        rounded = np.asarray((bits + low if upward else bits) & ~low).view(value.dtype)
        return np.where(np.isfinite(value) & (np.rint(value) != value), rounded, value)


def _described(name: str, apart: Distance) -> str:
    if apart.misfit:
        return f"{name} is {apart.misfit}"
    if apart.max_abs == np.inf:
        return f"{name} has a NaN or Inf on one side only"
    return f"{name} is off by {apart.relative_l2:.2g} (relative L2; max abs {apart.max_abs:.3g})"
