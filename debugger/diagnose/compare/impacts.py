"""How far each tensor's created error, alone, moves one output.

The errors go into a run of the other model, as ours has errors of its own. Against a file there
is only ours, which runs twice: with the tensor right, and with it wrong.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer
from ....engine.values import Array, Value
from ...tensors.metrics import check_metric, output_error
from .estimates import estimate_impacts
from .faults import Fault, Site, Slip
from .gradients import is_real
from .measured import Measured

MEASURED_IN_FULL = 40  # With no more faults than this, none is estimated.
_LINEAR = 0.5  # A larger created error is too far from the first order.
_DOUBT = 1.3  # An estimate may be this many times too low.


@dataclass(frozen=True, slots=True)
class Goal:
    """What the impacts are on, and how many of the largest must be measured."""

    output: str
    metric: str = "l2"
    mask: Array | None = None
    confirmed: int = 10


def add_impacts(
    tensors: Iterable[Measured], start: Machine, goal: Goal, progress: Observer, *, is_file: bool
) -> None:
    """Sets each tensor's impact. It stays None if there is no healthy run to put its error in."""
    tensors = list(tensors)
    for tensor in tensors:
        tensor.impact = None if tensor.created else 0.0
    faulty = [tensor for tensor in tensors if tensor.fault]
    try:
        trials = _Trials(start, faulty, goal, progress, is_file)
    except NodeError:
        return
    if len(faulty) > MEASURED_IN_FULL and not is_file:
        _estimate(faulty, start, goal, progress)
    for tensor in faulty:
        if tensor.impact is None:
            tensor.impact = trials.impact(tensor.fault)
    estimated = [tensor for tensor in faulty if tensor.is_estimated]
    known = [tensor.impact or 0.0 for tensor in faulty if not tensor.is_estimated]
    estimated.sort(key=lambda tensor: tensor.impact or 0.0, reverse=True)
    for count, tensor in enumerate(estimated):
        top = heapq.nlargest(goal.confirmed, known)
        bar, estimate = top[-1] if len(top) == goal.confirmed else 0.0, tensor.impact or 0.0
        # Where many are nearly tied, it stops once all that would be shown are measured.
        if estimate * (_DOUBT if count < 2 * goal.confirmed else 1) <= bar:
            break
        tensor.impact, tensor.is_estimated = trials.impact(tensor.fault), False
        known.append(tensor.impact or 0.0)


def _estimate(faulty: list[Measured], start: Machine, goal: Goal, progress: Observer) -> None:
    slips, owners = {}, {}
    for tensor in faulty:
        site, slip = next(iter(tensor.fault.items()))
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


class _Trials:
    """Runs from a fault's first site to the end."""

    def __init__(
        self, start: Machine, faulty: list[Measured], goal: Goal, progress: Observer, is_file: bool
    ) -> None:
        self._goal, self._progress, self._is_file = goal, progress, is_file
        firsts = {next(iter(tensor.fault)) for tensor in faulty}
        machine = start.fork()
        self._forks = {site: machine.fork() for site in self._sites(machine) if site in firsts}
        if goal.output not in machine.model.graph.outputs:
            raise GraphdbgError(
                f"the other model has no output {goal.output}; choose one with --output"
            )
        self._healthy = machine.outputs()[goal.output]
        check_metric(goal.metric, self._healthy)

    def _sites(self, machine: Machine) -> Iterator[Site]:
        """Runs to the end, and pauses after each value is made."""
        if not machine.clock:
            yield from (Site.of(machine, 0, name) for name in machine.inputs)
        while (node := machine.node) is not None:
            depth, outcome = machine.depth, machine.step().outcome
            self._progress.after(machine)
            if isinstance(outcome, tuple):
                yield from (Site.of(machine, depth, name) for name in node.outputs)

    def impact(self, fault: Fault) -> float | None:
        if next(iter(fault)) not in self._forks:
            return None
        right = self._healthy
        try:
            if self._is_file:
                right = self._output({at: Slip(None, slip.right) for at, slip in fault.items()})
                fault = {at: Slip(None, slip.wrong) for at, slip in fault.items()}
        except NodeError:
            return None
        try:
            wrong = self._output(fault)
        except NodeError:
            return math.inf
        return output_error(wrong, right, self._goal.metric, self._goal.mask)

    def _output(self, fault: Mapping[Site, Slip]) -> Value:
        first = next(iter(fault))
        machine = self._forks[first].fork()

        def put_in(site: Site, slip: Slip) -> None:
            values = machine.frames[len(site.callers)].values
            if site.name in values:
                values[site.name] = slip.applied_to(values[site.name])

        put_in(first, fault[first])
        for site in self._sites(machine):
            if site in fault and site != first:
                put_in(site, fault[site])
        return machine.outputs()[self._goal.output]
