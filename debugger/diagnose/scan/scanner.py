"""Runs the whole graph once, and follows each NaN and infinity from its origin to its end.

An array that holds one is tainted with its origins, so no input is tested a second time. Taint
goes by the array's identity, which carries it through frames and sequences for nothing.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError
from ....engine.execution.machine import Evaluation, Machine
from ....engine.execution.walk import Observer, walk_to_end
from ....engine.generation.loop import Looped
from ....engine.ir.control import Enter
from ....engine.ir.graph import Node
from ....engine.values import Array, Value, arrays_in, pieces_in
from ...history.timeline import Reporter, Timeline
from ...results.common import Failure, place_of
from ...results.scan import Nonfinite, NonfiniteKind, ScanReport
from ...tensors.nonfinite import (
    KINDS,
    TESTS,
    census,
    has_finite_squares,
    holds,
    is_finite,
    only_moves,
    own_results,
)
from .fidelity import judge_recording
from .findings import Origin
from .grouping import group_findings
from .harm import judge_harm
from .hazards import Hazards
from .judging import judge_scan

if TYPE_CHECKING:
    from ..why.creation import Creation

MOST_LISTED = 200

Taint: TypeAlias = frozenset[Origin]
_CLEAN: Taint = frozenset()


def scan(
    timeline: Timeline,
    advise: Callable[[Machine], str | None] = lambda _: None,
    fail_on: str = "any",
    observers: Sequence[Observer] = (),
    tests_harm: bool = True,
) -> ScanReport:
    """`advise` has a word to add if the run fails. `observers` see the same run.

    Without `tests_harm`, which costs further runs, no finding is marked as harmful.
    """
    if fail_on not in ("any", "harm"):
        raise GraphdbgError(f"a scan fails on `any` finding or on `harm`, not on {fail_on[:80]}")
    machine = timeline.now.restarted()
    scanner, failure = _Scanner(machine), None
    if error := walk_to_end(machine, scanner, *observers, Reporter(timeline, "scanning")):
        message = "; ".join(filter(None, [error.reason, advise(machine)]))
        source = error.node.origin.source
        failure = Failure(**place_of(machine), message=message, source=source)
    origins, warnings = scanner.origins(), list(scanner.hazards.found.values())
    untried = judge_harm(timeline, origins, machine.clock + 1) if tests_harm else 0
    findings = [origin.finding() for origin in origins]
    # Lesser findings must not crowd out a fault.
    ranked = sorted(findings, key=lambda finding: (not finding.harmful, finding.harmless))
    listed = {*map(id, ranked[:MOST_LISTED])}
    groups = group_findings(origins)
    return ScanReport(
        findings=tuple(finding for finding in findings if id(finding) in listed),
        warnings=tuple(warnings[:MOST_LISTED]),
        failure=failure,
        omitted=len(findings) - len(listed) + len(warnings[MOST_LISTED:]),
        steps=machine.clock,
        groups=groups,
        judgement=judge_recording(machine)
        + judge_scan(machine.model, failure, groups, warnings, fail_on, untried),
    )


class _Scanner(Observer):
    def __init__(self, machine: Machine) -> None:
        self.hazards = Hazards()
        self._machine = machine
        self._origins: dict[object, Origin] = {}
        self._taints: dict[int, Taint] = {}
        # What a body has given so far, by its node and the result's place from the end.
        self._returned: dict[tuple[Node, int], Taint] = defaultdict(frozenset)
        # The tensors that no node computes, and what each is.
        self._given = {name: "weight" for graph in machine.model.graphs for name in graph.constants}
        self._given |= dict.fromkeys(machine.inputs, "input")
        self._given |= {str(edit.key): "edit" for edit in machine.edits if edit.target == "value"}
        self._tested: dict[int, Value] = {}
        self._meet(machine.inputs)

    def origins(self) -> list[Origin]:
        machine = self._machine
        root = machine.frames[0]
        names = [n for n in root.graph.outputs if n in root.values or n in root.graph.constants]
        if machine.finished:
            self._meet(names)
        for origin in self._taint_of([machine.read(name, 0) for name in names]):
            origin.in_output = True
        return list(self._origins.values())

    def before(self, machine: Machine, node: Node) -> None:
        if not machine.leaving:
            self._meet(node.inputs)
        evaluation = machine.evaluate()
        outputs = evaluation.outcome
        if node.bodies and machine.dispatcher.is_control(node):
            self._cross_frames(node, evaluation)
        elif isinstance(outputs, tuple) and outputs:
            self._compute(node, evaluation, own_results(node, outputs))
            if isinstance(outputs[0], np.ndarray):
                self.hazards.inspect(machine, node, evaluation, outputs[0])

    def _meet(self, names: Iterable[str]) -> None:
        """Tests each weight, input and edited value once, as it is first used."""
        for name in names:
            role = self._given.get(name)
            if role is None or id(value := self._machine.read(name, packed=True)) in self._tested:
                continue
            if role == "input" and value is not self._machine.inputs[name]:
                continue  # A body's argument of that name, such as each token's cache.
            self._tested[id(value)] = value
            if not is_finite(value) and not self._taint_of(value):
                self._taint(value, {self._held(name, role, value, k) for k in _kinds_in(value)})

    def _compute(self, node: Node, evaluation: Evaluation, outputs: tuple[Value, ...]) -> None:
        taint = self._taint_of(evaluation.operands) if self._taints else _CLEAN
        if not taint and only_moves(self._machine, node, evaluation):
            return
        kinds = [] if is_finite(outputs) else _kinds_in(outputs)
        if not kinds and not taint:
            if node.traits.normalises:
                self._inspect_statistics(node, evaluation.inputs[0])
            return
        # What the forward pass got away with is a new finding where it enters a gradient.
        is_gradient = bool(node.origin.gradient_of)
        held = {seen.first.kind for seen in taint if seen.first.gradient_of or not is_gradient}
        created = [
            self._created(node, outputs, kind, taint)
            for kind in kinds
            if kind not in held or self._overflows_mask(kind, taint)
        ]
        for origin in created:
            if not origin.first.constant:
                origin.note(self._machine, outputs)
        for origin in taint:
            if origin.first.kind not in kinds:
                origin.absorb(node, outputs)
        self._taint(outputs, taint.union(created) if kinds else _CLEAN)

    def _inspect_statistics(self, node: Node, x: Value) -> None:
        """A norm divides by its sum of squares. If that overflows, it gives finite nonsense."""
        machine = self._machine
        if not isinstance(x, np.ndarray) or x.dtype not in dtypes.FLOATS or has_finite_squares(x):
            return
        results = (slot.value for step in machine.trace().instructions for slot in step.results)
        if (overflown := next((value for value in results if holds(value, "inf")), None)) is None:
            return
        first = Nonfinite(
            kind="inf",
            **place_of(machine),
            tensor=node.outputs[0],
            count=census(overflown, "inf")[0],
            position=(),
            constant=False,
            text="its statistics overflow",
            module=node.origin.module,
            source=node.origin.source,
        )
        key = node, "inside", frozenset(caller for caller, _ in machine.callers())
        self._origins.setdefault(key, Origin(first, False, repeats=0, absorber=node)).repeats += 1

    def _overflows_mask(self, kind: NonfiniteKind, taint: Taint) -> bool:
        """The -inf of a mask in an input must not hide an overflow beside it."""
        if kind == "nan" or not all(origin.is_mask or origin.first.constant for origin in taint):
            return False
        found = _locate(self._machine, _is_plus_infinity)
        return found is not None and found.given is None and not found.is_foreign

    def _cross_frames(self, node: Node, evaluation: Evaluation) -> None:
        """Taints the arrays that a loop makes itself: slices of inputs, and stacked results.

        Counted from the end, each has the place of the input or the result that it is made of.
        """
        machine, outcome = self._machine, evaluation.outcome
        body = machine.frames[-1]
        if machine.leaving and body.unwinding is None:
            self._meet(body.graph.outputs)
            for place, name in enumerate(reversed(body.graph.outputs) if self._taints else ()):
                taint = self._taint_of(machine.read(name))
                self._returned[node, place] |= taint
                if isinstance(machine.model, Looped) and body.graph is machine.model.inner.graph:
                    for origin in taint:  # What one step of a generation gives is an output.
                        origin.in_output = True
        if isinstance(outcome, tuple) and machine.edits:
            self._taint_edited(node, outcome)
        if not self._origins:
            return
        if isinstance(outcome, Enter):
            pairs = zip(reversed(outcome.arguments), map(self._taint_of, evaluation.inputs[::-1]))
        else:
            results = reversed(outcome) if isinstance(outcome, tuple) else ()
            pairs = ((value, self._returned[node, at]) for at, value in enumerate(results))
        for value, taint in pairs:
            self._taint(value, taint)

    def _taint_edited(self, node: Node, results: tuple[Value, ...]) -> None:
        """What an edit puts into the results of a node with a body, no node inside has created."""
        edited = sorted({int(edit.key) for edit in self._machine.node_edits("output")})
        unedited = self._machine.unedited_outcome() if edited else None
        for at in edited:
            old = unedited[at] if isinstance(unedited, tuple) else None
            taint = self._taint_of(old) | self._returned[node, len(results) - 1 - at]
            created = [
                self._created(node, results, kind, _CLEAN)
                for kind in _kinds_in(results[at])
                if not holds(old, kind)
            ]
            self._taint(results[at], taint.union(created))

    # Taint.

    def _taint_of(self, value: Value) -> Taint:
        return _CLEAN.union(*[self._taints.get(id(array), _CLEAN) for array in arrays_in(value)])

    def _taint(self, value: Value, origins: Taint | set[Origin]) -> None:
        """Gives each new array those of the origins whose kind it holds."""
        for array in arrays_in(value) if origins else ():
            if id(array) not in self._taints and (kinds := _kinds_in(array)):
                self._taints[id(array)] = frozenset(o for o in origins if o.first.kind in kinds)
                weakref.finalize(array, self._taints.pop, id(array))

    # Origins.

    def _held(self, name: str, role: str, value: Value, kind: NonfiniteKind) -> Origin:
        first = Nonfinite(kind, name, None, role, (), name, *census(value, kind), constant=True)
        origin = self._origins[id(value), kind] = Origin(first, _is_mask(value))
        return origin

    def _created(
        self, node: Node, outputs: Sequence[Value], kind: NonfiniteKind, taint: Taint
    ) -> Origin:
        """A node's repeats under the same enclosing nodes are one origin."""
        machine, is_constant = self._machine, node.traits.stored
        callers = frozenset(() if is_constant else (caller for caller, _ in machine.callers()))
        is_mask = _is_mask(outputs) if is_constant else _is_log_of_mask(node, machine)
        if origin := self._origins.get((node, kind, callers)):
            origin.repeats += 1
            origin.is_mask &= is_mask
            return origin
        found = _locate(machine, _is_plus_infinity if taint and kind == "inf" else TESTS[kind])
        found = found or _locate(machine, TESTS[kind])
        assert found is not None
        is_constant |= found.is_literal and kind == "inf"
        first = Nonfinite(
            kind=kind,
            **place_of(machine),
            tensor=node.outputs[found.output],
            count=census(outputs, kind)[0],
            position=found.position,
            constant=is_constant,
            text="" if is_constant else found.text or _inherited(node, kind, taint),
            module=node.origin.module,
            source=node.origin.source,
            gradient_of=node.origin.gradient_of,
            variable=node.variable,
        )
        origin = self._origins[node, kind, callers] = Origin(first, is_mask)
        if kind == "nan" and (found.given is not None or found.is_foreign):
            # Beside another infinity, a mask is not to blame for a +inf.
            infinities = [origin for origin in taint if origin.first.kind == "inf"]
            others = [origin for origin in infinities if not origin.is_mask]
            for infinity in (others if found.given == np.inf else []) or infinities:
                infinity.nans[origin] = None
        return origin


def _inherited(node: Node, kind: NonfiniteKind, taint: Taint) -> str:
    earlier = sorted(origin.first.node for origin in taint if origin.first.kind == kind)
    is_inherited = earlier and node.origin.gradient_of
    return f"it comes from {earlier[0]}, in the forward pass" if is_inherited else ""


def _locate(machine: Machine, test: Callable[[Array], Array]) -> Creation | None:
    from ..why.creation import locate_creation  # A healthy model does without the rules of `why`.

    return locate_creation(machine, test)


def _is_plus_infinity(array: Array) -> Array:
    return array == np.inf


def _kinds_in(value: Value) -> list[NonfiniteKind]:
    return [kind for kind in KINDS if holds(value, kind)]


def _has_only(array: Array, first: float, second: float) -> bool:
    return bool(((array == first) | (array == second)).all())


def _is_mask(value: Value) -> bool:
    return all(_has_only(array, 0, -np.inf) for array in pieces_in(value))


def _is_log_of_mask(node: Node, machine: Machine) -> bool:
    return node.traits.takes_logarithm and _has_only(machine.evaluate().inputs[0], 0, 1)
