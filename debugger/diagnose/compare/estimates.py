"""Estimates the impact of every fault from one reverse pass.

To first order, an error `e` moves the output by `J e`. For a random probe `u`, the mean square of
`u·J e` is `‖J e‖²`, and `u·J` is a gradient, which one pass gives for all tensors.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np

from ....engine.execution.machine import Machine, Trace
from ....engine.execution.walk import Observer, walk
from ....engine.ir.graph import Node
from ....engine.values import Array, Value
from ...tensors.masks import spread
from ...tensors.metrics import are_probabilities, log_softmax
from .gradients import NoRule, accumulate, is_real, pull_back
from .slips import Slip

PROBES = 16
_MOST_ELEMENTS = 1 << 27  # Of one gradient. Past that, the probes go in several passes.


def estimate_impacts(
    start: Machine,
    slips: Mapping[str, Slip],
    output: str,
    metric: str,
    mask: Array | None,
    progress: Observer,
) -> dict[str, float]:
    """For tensors of the main graph. Those that a gradient cannot reach in full are left out."""
    steps = _record(start, set(slips), progress)
    result = start.outputs()[output]
    if not is_real(result) or not result.size:
        return {}
    probes, as_metric = _probes(result, metric, mask)
    largest = max(np.size(slip.right) for slip in slips.values())
    passes = min(math.ceil(PROBES * max(largest, result.size) / _MOST_ELEMENTS), PROBES)
    squares: dict[str, float] = dict.fromkeys(slips, 0.0)
    for some in np.array_split(probes, passes):
        found = _reverse(steps, {output: some}, slips, lambda: progress.after(start))
        squares = {name: total + found.get(name, 0.0) for name, total in squares.items()}
    return {name: as_metric(sum_ / PROBES) for name, sum_ in squares.items() if math.isfinite(sum_)}


_Step = tuple[Node, Trace | None, set[str]]  # With no trace if it has bodies; what faults reach.


def _record(machine: Machine, faulty: set[str], progress: Observer) -> list[_Step]:
    steps: list[_Step] = []
    while (node := machine.node) is not None:
        reached = set() if node.traits.reads_only else faulty.intersection(node.reads)
        trace = machine.trace() if reached and not machine.dispatcher.is_control(node) else None
        if trace and not trace.error and len(trace.outputs) == len(node.outputs):
            machine.complete(0, tuple(None if x is None else x.value for x in trace.outputs))
            progress.after(machine)
        else:
            walk(machine, progress, until=lambda at: len(at.frames) == 1 and at.node is not node)
        if reached:
            faulty.update(node.outputs)
        steps.append((node, trace, reached))
    return steps


@np.errstate(all="ignore")
def _reverse(
    steps: list[_Step],
    gradients: dict[str, Array],
    slips: Mapping[str, Slip],
    heed: Callable[[], None],
) -> dict[str, float]:
    """The sum of `(u·J e)²` over the probes, or NaN where the gradient is not known."""
    squares: dict[str, float] = {}
    unknown: set[str] = set()

    def finish(name: str) -> Array | None:
        gradient = gradients.pop(name, None)
        if name in slips and gradient is not None:
            squares[name] = _square(gradient, slips[name])
        return gradient

    for node, trace, reached in reversed(steps):
        heed()
        after = [finish(name) for name in node.outputs]
        if unknown.intersection(node.outputs):
            unknown |= reached
        elif reached and any(gradient is not None for gradient in after):
            try:
                if trace is None:
                    raise NoRule
                before = pull_back(trace, after, [name in reached for name in node.inputs])
            except NoRule:
                unknown |= reached
                continue
            for name, gradient in zip(node.inputs, before):
                if gradient is not None:
                    accumulate(gradients, name, gradient)
            unknown |= reached & {
                name for name, value in zip(node.inputs, trace.inputs) if not is_real(value)
            }
    for name in list(gradients):
        finish(name)
    return squares | dict.fromkeys(unknown, math.nan)


def _square(gradient: Array, slip: Slip) -> float:
    wrong, right = (side.astype(np.float64) for side in (slip.wrong, slip.right))
    error = np.where(wrong == right, 0, wrong - right).astype(np.float32)
    # Not through BLAS, whose threads would go on spinning beside those of the next product.
    moves = np.einsum("pi,i->p", gradient.reshape(len(gradient), -1), error.ravel())
    return float(np.square(moves, dtype=np.float64).sum())


@np.errstate(all="ignore")
def _probes(result: Value, metric: str, mask: Array | None) -> tuple[Array, Callable[..., float]]:
    """The probes for a metric, and what turns the mean of `(u·J e)²` into that metric."""
    where = None if mask is None else spread(mask, result.shape)
    where = np.ones(result.shape, bool) if where is None else where
    values = result.astype(np.float32)
    probes = _random_signs((PROBES, *result.shape))
    if metric in ("l2", "cosine"):
        probes *= where
        values = np.where(where & np.isfinite(values), values, 0).astype(np.float64)
        norm = float(np.linalg.norm(values)) or 1.0
        if metric == "l2":
            return probes, lambda square: math.sqrt(square) / norm
        unit = (values / norm).astype(np.float32)  # A move along the output turns it by nothing.
        probes -= np.multiply.outer(probes.reshape(PROBES, -1) @ unit.ravel(), unit)
        return probes, lambda square: 1 - 1 / math.sqrt(1 + square / norm / norm)
    rows = np.asarray(where.any(-1))
    probes *= rows[..., None]
    if metric == "top1":
        best = np.partition(values[rows], -2)[:, -2:]
        margins = (best[:, 1] - best[:, 0]).tolist()
        probes -= probes.mean(-1, keepdims=True)
        return probes, lambda square: _share_flipped(margins, square / values[rows].size)
    if are_probabilities(values):
        probes /= np.sqrt(np.maximum(values, 1e-12))
    else:
        chances = np.exp(log_softmax(values))
        probes *= np.sqrt(chances)
        probes -= chances * probes.sum(-1, keepdims=True)
    if metric == "classes":  # No probability moves by more.
        return probes, lambda square: min(math.sqrt(square) / 2, 1.0)
    return probes, lambda square: square / 2 / int(rows.sum())


def _random_signs(shape: tuple[int, ...]) -> Array:
    """Quicker to draw than normal numbers, and their estimates scatter less."""
    bits = np.random.default_rng(0).integers(2, size=shape, dtype=bool)
    return (bits.view(np.int8) * 2 - 1).astype(np.float32)


def _share_flipped(margins: list[float], variance: float) -> float:
    """How often noise of this variance in each score puts the runner-up first."""
    spread_ = 2 * math.sqrt(variance)
    return sum(math.erfc(gap / spread_) for gap in margins) / 2 / len(margins) if variance else 0.0
