"""Finds the nodes at which an engine departs from our run by more than its own rounding.

Quantised kernels round in ways of their own, and that builds up until it hides any fault in the
outputs. So each node is given the engine's values, and runs twice: exactly, and with noise of the
size that the engine may add. The engine must be about as near to the first as the second is.
Such noise mostly cancels over a product's result, so a wrong scale shows even where it is smaller.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ....engine.execution.machine import Machine
from ....engine.execution.runners import RECORDED
from ....engine.execution.walk import Observer, walk_to_end
from ....engine.ir.graph import Node
from ....engine.runtimes.base import Leeway
from ....engine.values import Array, Value
from ...tensors.distances import Distance, distance
from ...tensors.tolerance import Tolerance

MARGIN = 3  # A run with noise is one sample, and so is the engine's.
_SAMPLES = 4  # For a small tensor, one says little.
_LEAST_STRETCH = 0.01


@dataclass(slots=True)
class Difference:
    """Between the engine's tensor, and what our node makes of the engine's earlier ones."""

    apart: Distance
    ours: Value
    leeway: float = 0.0  # How far rounding may move an element.
    stretch: float = 0.0  # By what share a product's result is too large or too small, on average.
    stretch_leeway: float = _LEAST_STRETCH

    @property
    def is_rounding(self) -> bool:
        return self.apart.max_abs <= self.leeway and self.stretch <= self.stretch_leeway


def differences(
    start: Machine, theirs: Mapping[str, Value], leeway: Leeway, reporter: Observer
) -> dict[str, Difference]:
    """Those of their tensors that are past the plain tolerance, in the order of the run."""
    found: dict[str, Difference] = {}
    graph = start.frames[0].graph

    def measure(name: str, ours: Value, operands: list[Value]) -> None:
        apart, is_past = Tolerance().judge(theirs[name], ours, operands)
        if is_past and apart.max_abs == np.inf:
            apart, is_past = Tolerance().judge(_unclamped(theirs[name]), _unclamped(ours), operands)
        if is_past:
            found[name] = one = Difference(apart, ours)
            if apart.max_abs < np.inf and _is_lone_product(graph.producers[name][0], ours, theirs):
                one.stretch = abs(_share_of(ours, (theirs[name] - ours) * np.sign(ours)))

    def widen(name: str, noisy: Value, operands: list[Value]) -> None:
        if (one := found.get(name)) and not one.is_rounding:
            moved = distance(noisy, one.ours).max_abs
            if moved < np.inf or one.apart.max_abs == np.inf:  # An overflow excuses only another.
                one.leeway = max(one.leeway, MARGIN * moved)
            if one.stretch and moved < np.inf:
                # Rows may repeat, so only the length of one counts for how well the noise cancels.
                left = 0.5 + 2 * MARGIN / np.sqrt(noisy.shape[-1])
                spread = _share_of(one.ours, np.abs(noisy - one.ours))
                one.stretch_leeway = max(one.stretch_leeway, left * spread)

    if walk_to_end(exact := start.fork(), _Following(theirs, measure), reporter):
        # What was never reached must not pass for sound.
        main = exact.frames[0]
        names = (name for node in main.graph.nodes[main.position :] for name in node.outputs)
        found |= {x: Difference(distance(theirs[x], None), None) for x in names if x in theirs}
    for seed in range(_SAMPLES):
        if all(one.is_rounding for one in found.values()):
            break
        noise = _Noise(leeway, np.random.default_rng(seed))
        walk_to_end(start.fork(), noise, _Following(theirs, widen), reporter)
    return found


def _is_lone_product(node: Node, result: Value, theirs: Container[str]) -> bool:
    """Whether it gives floats, and no rounding but its own lies between it and their tensors."""
    if not node.traits.product or result.dtype != np.float32 or not result.ndim:
        return False
    return len(region_of(node, theirs)) == 1


def _share_of(result: Array, changes: Array) -> float:
    size = np.abs(result).sum(dtype=np.float64)
    return float(changes.sum(dtype=np.float64) / size) if 0 < size < np.inf else 0.0


def _unclamped(value: Value) -> Value:
    """Some kernels clamp a mask's -inf to the lowest finite number."""
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return value
    return np.where(value == np.finfo(np.float32).min, -np.inf, value)


def region_of(node: Node, known: Container[str]) -> tuple[Node, ...]:
    """The node, and those that lead to it from the `known` tensors."""
    found = {node: None}
    pending = [node]
    while pending:
        for name in pending.pop().reads:
            makers = () if name in known else node.graph.producers.get(name, ())
            pending += [maker for maker in makers if maker not in found]
            found |= dict.fromkeys(makers)
    return tuple(sorted(found, key=lambda one: one.position))


class _Following(Observer):
    """Shows each result that they have too, and goes on with theirs."""

    def __init__(
        self, theirs: Mapping[str, Value], show: Callable[[str, Value, list[Value]], None]
    ) -> None:
        self._theirs, self._show = theirs, show

    def before(self, machine: Machine, node: Node) -> None:
        evaluation = machine.evaluate()
        if machine.depth or not isinstance(outcome := evaluation.outcome, tuple):
            return
        for name, ours in zip(node.outputs, outcome):
            if name in self._theirs and machine.dispatcher.definition(node).runs_on != RECORDED:
                self._show(name, ours, evaluation.operands)
        given = (self._theirs.get(name, ours) for name, ours in zip(node.outputs, outcome))
        machine.assume(replace(evaluation, outcome=tuple(given)))


class _Noise(Observer):
    def __init__(self, leeway: Leeway, random: np.random.Generator) -> None:
        self._leeway, self._random = leeway, random

    def before(self, machine: Machine, node: Node) -> None:
        if machine.dispatcher.is_control(node):
            return
        rounded = self._leeway.operands(node, machine.node_inputs(packed=True), self._random)
        twin = machine.fork() if rounded else machine
        for position, value in rounded.items():
            twin.substitute(node.inputs[position], value, twin.depth)
        evaluation = twin.evaluate()
        if isinstance(evaluation.outcome, tuple):
            outcome = self._leeway.results(node, evaluation.outcome, self._random)
            machine.assume(replace(evaluation, outcome=outcome))
