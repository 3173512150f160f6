"""How far each tensor's created error, alone, moves one output.

The errors go into a run of the other model, as ours has errors of its own. Against a file there
is only ours, which runs twice: with the tensor right, and with it wrong.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Evaluation, Machine
from ....engine.execution.walk import Observer
from ....engine.ir.graph import Node
from ....engine.values import Array, Value
from ...tensors.channels import lost_channels
from ...tensors.metrics import check_metric, output_error
from .estimates import estimate_impacts
from .gradients import is_real
from .measured import Measured
from .slips import Site, Slip, Slips

MEASURED_IN_FULL = 40  # With no more faults than this, none is estimated.
_MOST_MEASURED = 100  # Each takes a run, so without a limit the cost would be quadratic.
_LINEAR = 0.5  # A larger created error is too far from the first order.
_DOUBT = 1.3  # An estimate may be this many times too low.

# What stands for each node's results. None is one that only other such nodes read.
Skipped: TypeAlias = Mapping[Node, tuple[Value, ...]]


@dataclass(frozen=True, slots=True)
class Goal:
    """What the impacts are on, and how many of the largest must be measured."""

    output: str  # By the name that the run with the errors in it has.
    metric: str = "l2"
    mask: Array | None = None
    confirmed: int = 10
    by_channel: bool = False  # Whether a part that is lost counts for more than the whole.

    def error(self, wrong: Value, right: Value) -> float:
        lost = self.by_channel and lost_channels(self.output, wrong, right, self.mask)
        return max(output_error(wrong, right, self.metric, self.mask), lost.error if lost else 0)


def add_impacts(
    tensors: Iterable[Measured], start: Machine, goal: Goal, progress: Observer, *, is_file: bool
) -> None:
    """Sets each tensor's impact. It stays None if there is no healthy run to put its error in."""
    tensors = list(tensors)
    for tensor in tensors:
        tensor.impact = None if tensor.created else 0.0
    faulty = [tensor for tensor in tensors if tensor.slips]
    try:
        trials = Injector(start, [tensor.slips for tensor in faulty], progress, is_file)
    except NodeError:
        return
    if goal.output not in trials.healthy:
        raise GraphdbgError(
            f"the other model has no output {goal.output}; choose one with --output"
        )
    check_metric(goal.metric, trials.healthy[goal.output])
    if len(faulty) > MEASURED_IN_FULL and not is_file:
        # An estimate is of the whole, and a part is lost where it is put together with the rest.
        _estimate(
            faulty[: -MEASURED_IN_FULL // 2] if goal.by_channel else faulty, start, goal, progress
        )
    unknown = [tensor for tensor in faulty if tensor.impact is None]
    for tensor in heapq.nlargest(_MOST_MEASURED, unknown, key=lambda tensor: tensor.created):
        tensor.impact = trials.impact(tensor.slips, [goal])
    estimated = [tensor for tensor in faulty if tensor.is_estimated]
    known = [tensor.impact or 0.0 for tensor in faulty if not tensor.is_estimated]
    estimated.sort(key=lambda tensor: tensor.impact or 0.0, reverse=True)
    for count, tensor in enumerate(estimated):
        top = heapq.nlargest(goal.confirmed, known)
        bar, estimate = top[-1] if len(top) == goal.confirmed else 0.0, tensor.impact or 0.0
        # Where many are nearly tied, it stops once all that would be shown are measured.
        if (
            count >= max(_MOST_MEASURED, 2 * goal.confirmed)
            or estimate * (_DOUBT if count < 2 * goal.confirmed else 1) <= bar
        ):
            break
        tensor.impact, tensor.is_estimated = trials.impact(tensor.slips, [goal]), False
        known.append(tensor.impact or 0.0)


def _estimate(faulty: list[Measured], start: Machine, goal: Goal, progress: Observer) -> None:
    slips, owners = {}, {}
    for tensor in faulty:
        site, slip = next(iter(tensor.slips.items()))
        is_smooth = tensor.created < _LINEAR and is_real(slip.right) and is_real(slip.wrong)
        if is_smooth and not site.callers:
            slips[site.name], owners[site.name] = slip, tensor
    if not slips or not start.model.graph.in_order:
        return
    # Only our own kernels show their instructions.
    on_numpy = Machine(Dispatcher(start.model), start.inputs, start.seed)
    with suppress(NodeError):
        found = estimate_impacts(on_numpy, slips, goal.output, goal.metric, goal.mask, progress)
        for name, impact in found.items():
            owners[name].impact, owners[name].is_estimated = impact, True


class Injector:
    """Puts errors into a healthy run, and computes again only what they can reach."""

    def __init__(
        self, start: Machine, errors: Iterable[Slips], progress: Observer, is_file: bool
    ) -> None:
        self._progress, self._is_file = progress, is_file
        firsts, machine = {next(iter(slips)) for slips in errors}, start.fork()
        sites = _sites(machine, progress)
        self._forks = {site: machine.fork() for site in sites if site in firsts}
        self.healthy = machine.outputs()
        self._at_hand = dict(self.healthy)  # The healthy values that cost no more memory.
        for fork in self._forks.values():
            self._at_hand |= fork.frames[0].values

    def impact(self, slips: Slips, goals: Iterable[Goal]) -> float | None:
        """On the output that moves the most."""
        if (fork := self._forks.get(next(iter(slips)))) is None:
            return None
        right, skipped = self.healthy, _unreached(fork, slips, self._at_hand)
        try:
            if self._is_file:
                mends = {at: Slip(None, slip.right) for at, slip in slips.items()}
                right = outputs_with(fork.fork(), mends, self._progress, skipped)
                slips = {at: Slip(None, slip.wrong) for at, slip in slips.items()}
        except NodeError:
            return None
        try:
            wrong = outputs_with(fork.fork(), slips, self._progress, skipped)
        except NodeError:
            return math.inf
        return max(goal.error(wrong[goal.output], right[goal.output]) for goal in goals)


def _unreached(machine: Machine, slips: Slips, healthy: Mapping[str, Value]) -> Skipped:
    """The main graph's nodes ahead that no slip reaches, less those that must run because
    `healthy` lacks a result of theirs."""
    graph = machine.model.graph
    if not graph.in_order or machine.edits.node_indices or any(site.callers for site in slips):
        return {}
    ahead, changed = graph.nodes[machine.frames[0].position :], {site.name for site in slips}
    needed, reached = {*changed, *graph.outputs}, set()
    for node in ahead:
        if not changed.isdisjoint(node.reads):
            changed.update(node.outputs)
            reached.add(node)
    skipped = {}
    for node in reversed(ahead):
        if node in reached or any(x in needed and x not in healthy for x in node.outputs):
            needed.update(node.reads)
        else:
            skipped[node] = tuple(map(healthy.get, node.outputs))
    return skipped


def outputs_with(
    machine: Machine, slips: Slips, progress: Observer, skipped: Skipped | None = None
) -> dict[str, Value]:
    """Runs on with the slips put in. A machine that has begun stands just after the first."""
    passed = [next(iter(slips))] if machine.clock else []
    for site in chain(passed, _sites(machine, progress, skipped)):
        if site in slips:
            with suppress(KeyError):  # Nothing reads it.
                old = machine.read(site.name, depth := len(site.callers))
                machine.substitute(site.name, slips[site].applied_to(old), depth)
    return machine.outputs()


def _sites(machine: Machine, progress: Observer, skipped: Skipped | None = None) -> Iterator[Site]:
    """Runs to the end, and pauses after each value is made."""
    if not machine.clock:
        yield from (Site.of(machine, 0, name) for name in machine.inputs)
    while (node := machine.node) is not None:
        if skipped and node in skipped:
            machine.assume(Evaluation([], skipped[node], 0.0, []))
        depth, outcome = machine.depth, machine.step().outcome
        progress.after(machine)
        if isinstance(outcome, tuple):
            yield from (Site.of(machine, depth, name) for name in node.outputs)
