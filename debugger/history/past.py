"""The steps of the run, for a reader that goes through them backwards."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ...engine.execution.frames import Frame
from ...engine.execution.machine import Machine
from ...engine.execution.walk import positions
from ...engine.ir.control import Enter, Outcome, Unwind
from ...engine.ir.graph import Graph, Node
from ...engine.values import Value
from .checkpoints import computed_buffers
from .timeline import Reporter, Timeline

_WINDOW_BYTES = 128 << 20
_BYTES_PER_NAME = 200
_BYTES_PER_SHARED_FRAME = 8


class PastStep(NamedTuple):
    """A machine just before a step, and what the step gave. The machine is only to be read."""

    machine: Machine
    node: Node
    outcome: Outcome

    @staticmethod
    def of(machine: Machine, shared: Sequence[Frame] = ()) -> "PastStep":
        assert machine.node is not None
        return PastStep(machine.fork(shared=shared), machine.node, machine.evaluate().outcome)

    @property
    def results(self) -> tuple[Value, ...]:
        """The node's outputs, or the arguments of the body that it enters."""
        outcome = self.outcome
        if isinstance(outcome, Enter | Unwind):
            return tuple(outcome.arguments if isinstance(outcome, Enter) else outcome.values)
        return outcome if isinstance(outcome, tuple) else ()

    @property
    def graph(self) -> Graph:
        """The one that `names` belong to."""
        return self.outcome.graph if isinstance(self.outcome, Enter) else self.node.graph

    @property
    def names(self) -> tuple[str, ...]:
        return self.outcome.graph.inputs if isinstance(self.outcome, Enter) else self.node.outputs


class Past:
    """Keeps the steps from a checkpoint on, so that each stretch is run again only once."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._reporter = Reporter(timeline, "searching back", leaves_checkpoints=True)
        self._window: dict[int, PastStep] = {}

    def at(self, clock: int) -> PastStep:
        if clock not in self._window:
            self._run_to(clock)
        self._reporter.after(self._window[clock].machine)
        return self._window[clock]

    def before(self, clock: int, earliest: int = 0) -> Iterator[PastStep]:
        """The latest first."""
        return map(self.at, range(clock - 1, earliest - 1, -1))

    def _run_to(self, clock: int) -> None:
        start, held = self._timeline.restore(clock), 0
        self._window.clear()
        frames: list[Frame] = []
        for machine in islice(positions(start, self._reporter), clock + 1 - start.clock):
            if held > _WINDOW_BYTES:
                self._window.clear()
                held = 0
            # A step changes only the frame that it ends in, and an edit the one that it names.
            changed = min([len(machine.frames) - 1, *(edit.depth for edit in machine.edited_here)])
            shared = frames[:changed]
            step = self._window[machine.clock] = PastStep.of(machine, shared)
            frames = step.machine.frames
            held += sum(computed_buffers(step.results).values())
            held += _BYTES_PER_SHARED_FRAME * len(shared)
            held += _BYTES_PER_NAME * sum(len(frame.values) + 4 for frame in frames[len(shared) :])
