"""Works out how a loop, a branch or a call will end, before it has run."""

from collections import OrderedDict

from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer, last_evaluation
from ...engine.ir.control import Enter, Outcome
from ...engine.ir.graph import Node
from .checkpoints import computed_buffers

_MOST_BYTES = 32 << 20
_BYTES_PER_ENDING = 500
_FEWEST_STEPS = 32  # What ends sooner is simply run again.


class Foresight(Observer):
    """Remembers the endings of the nodes inside too, or each level of a recursion would run all
    those below it again. They are known by the clock at which the node starts."""

    def __init__(self) -> None:
        self._endings: OrderedDict[int, tuple[Outcome | NodeError, int]] = OrderedDict()
        self._bytes = 0
        self._open: list[int] = []  # When the nodes began that the run ahead is in.

    def final_outcome(self, machine: Machine, depth: int, reporter: Observer) -> Outcome:
        """Of the node at `depth`. Raises the NodeError that it would end with."""
        is_starting = len(machine.frames) == depth + 1
        if is_starting and machine.clock in self._endings:
            ending, _ = self._endings[machine.clock]
            if isinstance(ending, NodeError):
                raise ending.with_traceback(None)
            return ending
        # Only an edit can reach the frames around the node.
        ahead = machine.fork(shared=() if machine.edits.names else machine.frames[:depth])
        self._open = []
        try:
            outcome = last_evaluation(ahead, depth, self, reporter).outcome
        except NodeError as error:
            for start in self._open:
                self._keep(start, error)
            raise
        if is_starting and self._open:
            self._keep(machine.clock, outcome)
        return outcome

    def before(self, machine: Machine, node: Node) -> None:
        outcome = machine.evaluate().outcome
        if isinstance(outcome, Enter):
            if not machine.leaving:
                self._open.append(machine.clock)
        elif machine.leaving and self._open:
            start = self._open.pop()
            if machine.clock - start >= _FEWEST_STEPS:
                self._keep(start, outcome)

    def _keep(self, start: int, ending: Outcome | NodeError) -> None:
        if start in self._endings:
            return
        size = _BYTES_PER_ENDING + sum(computed_buffers([ending]).values())
        self._endings[start] = ending, size
        self._bytes += size
        while self._bytes > _MOST_BYTES:  # The first to end are the quickest to run again.
            self._bytes -= self._endings.popitem(last=False)[1][1]
