"""The one loop that steps a machine. Whoever needs to see the steps passes an observer.

    walk(machine, scanner, progress)          # To the end, or a NodeError.
    walk(machine, until=lambda m: m.node is wanted)

For each step: every observer's `before`, then `machine.step()`, then every observer's `after`.
"""

from collections.abc import Callable, Iterator

from ..ir.control import Enter
from ..ir.graph import Node
from .failures import NodeError
from .machine import Evaluation, Machine


class Observer:
    def before(self, machine: Machine, node: Node) -> None:
        """The node is about to run. `machine.evaluate()` gives its result at no extra cost."""

    def after(self, machine: Machine) -> None:
        """The step is taken."""


def positions(machine: Machine, *observers: Observer) -> Iterator[Machine]:
    """Yields the machine where it stands, and again after each step."""
    yield machine
    while (node := machine.node) is not None:
        for observer in observers:
            observer.before(machine, node)
        machine.step()
        for observer in observers:
            observer.after(machine)
        yield machine


def walk(
    machine: Machine, *observers: Observer, until: Callable[[Machine], bool] = lambda _: False
) -> bool:
    """Steps to the first position where `until` holds. False if the run ends first."""
    return any(map(until, positions(machine, *observers)))


def walk_to_end(machine: Machine, *observers: Observer) -> NodeError | None:
    """Returns the failure, if any. The machine then stands before the node that failed."""
    try:
        walk(machine, *observers)
    except NodeError as error:
        return error
    return None


def last_evaluation(machine: Machine, depth: int, *observers: Observer) -> Evaluation:
    """Runs the bodies of the node at `depth`, up to the step that would complete it."""

    def completes(machine: Machine) -> bool:
        return machine.depth <= depth and not isinstance(machine.evaluate().outcome, Enter)

    walk(machine, *observers, until=completes)
    return machine.evaluate()
