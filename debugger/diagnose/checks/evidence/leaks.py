"""Finds the node at which a change gets into the part of the result that it must leave alone.

Both runs go side by side. A tensor whose own part differs inherits the blame of its operands, or
else its node takes it. A tensor whose own part agrees clears the blame, as after a mask.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .....engine import dtypes
from .....engine.execution.machine import Machine
from .....engine.execution.walk import positions
from .....engine.ir.control import Enter
from .....engine.ir.graph import Model, Node
from .....engine.values import Array, Value, is_numeric, same_values
from ....lookup.names import quoted
from .blocks import WHOLLY_APART, Axis, Gap, gap_between
from .case import CannotCheck, Case, Variant, forward_outputs, named
from .flow import downstream, upstream
from .roles import part

# Kernels round in another order where the sizes or the places are others.
_ROUNDING_IN_PLACE, _ROUNDING_ELSEWHERE = 1e-5, 1e-4
_JUMP = 100  # Rounding grows by less than this factor in one node.
_BEYOND_ROUNDING = 1e-2


class Entry(NamedTuple):
    """Where a leak gets in."""

    step: int
    node: Node
    output: int
    operands: list[Value]  # In the first run.
    other_operands: list[Value]
    is_pairwise: bool  # An operand has an element for each pair of rows.
    shown_at: "Entry | None" = None  # A later node, if its own result does not show the leak.


@dataclass(frozen=True)
class Leak:
    result: str  # The tensor that shows it.
    gap: float
    entry: Entry | None  # None if no node can be told.
    commands: tuple[str, ...]

    @property
    def node(self) -> Node | None:
        return self.entry.node if self.entry else None

    @property
    def way_in(self) -> str:
        return f"That starts at {named(self.node)}" if self.node else "No single node causes that"

    @property
    def amount(self) -> str:
        if self.gap >= 1:
            return "by more than 100%"
        if self.gap >= 0.01:
            return f"by as much as {self.gap:.0%}"
        return f"by {self.gap:.1e} of its size"


class _State(NamedTuple):
    gap: Gap = Gap(0.0)
    entry: Entry | None = None
    softmax: Entry | None = None  # The one that it is the result of.
    # A leak that a reshape seemed to end. It has only merged the rows with the tokens.
    hidden: Entry | None = None


class _Step(NamedTuple):
    node: Node
    reads: tuple[str, ...]
    operands: list[Value]
    results: dict[str, Value]


@dataclass
class Experiment:
    """A run on changed inputs, in which the places in `axes` must come out as before."""

    case: Case
    variant: Variant
    axes: Sequence[Axis]
    rows: int

    def leak(
        self,
        results: Sequence[str],
        crop: Callable[[Array], Array] = lambda array: array,
    ) -> Leak | None:
        """Compares these tensors of the main graph. Raises CannotCheck if none can be."""
        gaps = {}
        for name, (first, second) in self._values_of(results).items():
            is_comparable = self._are_comparable(first, second)
            if is_comparable and (gap := self._gap(crop(first), crop(second))):
                gaps[name] = gap.size if gap.size > self._rounding(first) else 0
        if not gaps:
            raise CannotCheck("on changed inputs the outputs have shapes that cannot be compared")
        if not any(gaps.values()):
            return None
        entries = self._entries([name for name in gaps if gaps[name]])
        name = max(entries, key=lambda name: entries[name] is not None)
        if not entries[name] and (self.case.survey.is_coarse or gaps[name] < _BEYOND_ROUNDING):
            return None
        return Leak(name, gaps[name], entries[name], self._commands(entries[name]))

    def _values_of(self, results: Sequence[str]) -> dict[str, tuple[Value, Value]]:
        case, outputs = self.case, self.case.require_outputs()
        theirs = dict(zip(outputs, forward_outputs(self.variant.model)))
        if inner := [name for name in results if name not in outputs]:
            outputs |= zip(inner, case.values_in(case.once.now, inner))
            pairs = (zip(node.outputs, twin.outputs) for node, twin in self._twins.items())
            theirs = dict(chain.from_iterable(pairs)) | theirs
        names = [name for name in results if name in theirs]
        values = case.values_in(self.variant.start, [theirs[name] for name in names])
        return {name: (outputs[name], value) for name, value in zip(names, values)}

    def _are_comparable(self, first: Value, second: Value) -> bool:
        """A result that keeps its shape when the rows are more or fewer has none for each."""
        is_resized = any(a.kind == "rows" and a.sizes[0] != a.sizes[1] for a in self.axes)
        is_pair = is_numeric(first) and is_numeric(second)
        return is_pair and not (is_resized and first.shape == second.shape)

    @cached_property
    def _is_in_place(self) -> bool:
        return all(a.sizes[0] == a.sizes[1] and np.array_equal(*a.kept) for a in self.axes)

    def _rounding(self, value: Array) -> float:
        """Even in place it may differ, where the data decide sizes, as among experts."""
        if value.dtype in dtypes.NARROW_FLOATS:
            return (2 if self._is_in_place else 8) * float(ml_dtypes.finfo(value.dtype).eps)
        return _ROUNDING_IN_PLACE if self._is_in_place else _ROUNDING_ELSEWHERE

    def _gap(self, first: Array, second: Array) -> Gap | None:
        return gap_between(first, second, self.axes, self.rows, self._rounding(first))

    # Side by side.

    @cached_property
    def _twins(self) -> dict[Node, Node]:
        """In a second recording, the node that the same line makes for the same time."""
        ours, theirs = self.case.model, self.variant.model
        if theirs is ours:
            return {node: node for node in ours.nodes}
        by_key = dict(_keyed(theirs))
        return {node: by_key[key] for key, node in _keyed(ours) if key in by_key}

    def _entries(self, results: Sequence[str]) -> dict[str, Entry | None]:
        case, changed = self.case, self.variant.changed
        # What follows from the sizes alone may differ, until it meets the data.
        affected = downstream(case.model, changed) if changed else None
        theirs, ahead = self._steps(self.variant.start), {}
        states: dict[str, _State] = {}
        for clock, (visit, step) in enumerate(self._steps(case.once.now)):
            wanted = self._twins.get(step.node), visit[1]
            while wanted[0] and wanted not in ahead and (found := next(theirs, None)):
                ahead[found[0]] = found[1]
            other = ahead.pop(wanted, None)
            read = [states[name] for name in step.reads if name in states]
            seconds = list(other.results.values()) if other else []
            for at, (name, value) in enumerate(step.results.items()):
                if affected is None or name in affected:
                    entry = Entry(
                        *(clock, step.node, at, step.operands, other.operands if other else []),
                        is_pairwise=any(state.gap.is_pairwise for state in read),
                    )
                    states[name] = self._state(value, seconds[at : at + 1], read, entry)
                    if states[name].entry is entry and step.node.traits.fits_range:
                        return dict.fromkeys(results, entry)  # Nothing takes its scale out again.
        return {name: states.get(name, _State()).entry for name in results}

    def _state(self, value: Value, other: list[Value], read: list[_State], entry: Entry) -> _State:
        worst = max((state.gap.size for state in read), default=0.0)
        entries = [state.entry for state in read if state.entry]
        inherited = min(entries, key=lambda entry: entry.step, default=None)
        is_pair = other and is_numeric(value) and is_numeric(other[0])
        if (gap := self._gap(value, other[0]) if is_pair else None) is None:
            return _State(Gap(worst), inherited)
        softmax = next((state.softmax for state in read if state.softmax), None)
        hidden = next((state.hidden for state in read if state.hidden), None)
        is_reshape = entry.node.traits.reshapes
        if gap.size <= self._rounding(value):
            is_same = any(same_values(value, operand) for operand in entry.operands[:1])
            softmax = entry if entry.node.traits.takes_mask else softmax if is_same else None
            hidden = hidden or (inherited if is_reshape else None)
            return _State(gap, inherited if gap.is_blank else None, softmax, hidden)
        if softmax and entry.node.traits.product and len(read) > 1:
            entry = softmax._replace(shown_at=entry)  # The others' shares should be zero.
        # The least difference can tip a quantiser, a comparison or an overflow over.
        is_stepped = value.dtype not in dtypes.INEXACT or gap.size == WHOLLY_APART
        is_tipped = worst > 0 and is_stepped
        is_new = gap.size > _JUMP * worst and not is_tipped
        inherited = inherited or (hidden if is_reshape else None)
        return _State(gap, inherited or (entry if is_new else None))

    def _steps(self, start: Machine) -> Iterator[tuple[tuple[Node, int], _Step]]:
        """The forward pass. Each step comes with its node, and how often that has come before."""
        visits: Counter[Node] = Counter()
        for machine in positions(start.restarted(), self.case.reporter):
            if (node := machine.node) is None or node.origin.gradient_of:
                return
            evaluation, reads = machine.evaluate(), node.inputs
            outcome, results = evaluation.outcome, {}
            if machine.leaving:
                reads += machine.frames[-1].graph.outputs
            if isinstance(outcome, Enter):
                results = dict(zip(outcome.graph.inputs, outcome.arguments))
            elif isinstance(outcome, tuple):
                results = dict(zip(node.outputs, outcome))
            yield (node, visits[node]), _Step(node, reads, evaluation.operands, results)
            visits[node] += 1

    # The way to the evidence.

    def _commands(self, entry: Entry | None) -> tuple[str, ...]:
        # A recording holds only for its own sizes.
        is_resized = any(axis.sizes[0] != axis.sizes[1] for axis in self.axes)
        edits = () if is_resized and self.case.is_recorded else self.variant.commands
        if entry is None:
            return (*edits, "continue")
        if edits and entry.shown_at:
            return (*self._commands(entry.shown_at), f"goto {quoted(entry.node.outputs[0])}")
        way = (*edits, f"until @{entry.node.index}")
        return (*way, f"diff {self._own_part(entry)}") if edits and not entry.node.bodies else way

    def _own_part(self, entry: Entry) -> str:
        shape = self.case.survey.shapes.get(entry.node.outputs[entry.output], ())
        places = {}
        for axis in self.axes if self._is_in_place else ():
            fitting = [at for at, size in enumerate(shape) if size == axis.sizes[0]]
            if axis.kind == "tokens" and fitting[:1] == [0] and shape[0] == self.rows:
                del fitting[0]
            for at in fitting[:1]:
                places[at] = f"{axis.kept[0][0]}:{axis.kept[0][-1] + 1}"
        return f"$out{entry.output or ''}" + part("x", places).removeprefix("x")


def _keyed(model: Model) -> Iterator[tuple[Hashable, Node]]:
    counts: Counter[Hashable] = Counter()
    for node in model.nodes:
        key = node.origin.module, node.origin.stack, node.op
        yield (key, counts[key]), node
        counts[key] += 1


def last_tensor(case: Case, source: str, fits: Callable[[tuple[int, ...]], bool]) -> list[str]:
    """What stands in for the outputs of a model that gives only a loss, such as its logits."""
    graph, survey = case.model.graph, case.survey
    on_the_way = downstream(case.model, [source]) & upstream(graph, case.require_outputs())
    names = (name for node in graph.nodes for name in node.outputs if name in on_the_way)
    return [name for name in names if name in survey.floats and fits(survey.shapes[name])][-1:]
