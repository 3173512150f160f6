"""Takes two generations through their steps side by side, on the same tokens."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.edits import Edit, Edits
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer, walk
from ....engine.generation.loop import Looped
from ....engine.ir.control import Enter
from ....engine.ir.graph import Node
from ....engine.values import Array, Value
from ...tensors.tolerance import Tolerance


@dataclass(frozen=True, slots=True)
class TokenStep:
    """One run of a model in its loop."""

    number: int
    inputs: dict[str, Value]
    outputs: dict[str, Value] | None  # None if a node failed.


class Decoding(Observer):
    """One generation, which is taken a step at a time."""

    def __init__(self, machine: Machine, tolerance: Tolerance, progress: Observer) -> None:
        assert isinstance(machine.model, Looped)
        self.machine, self.loop = machine, machine.model
        self._tolerance, self._progress = tolerance, progress

    def before(self, machine: Machine, node: Node) -> None:
        if isinstance(outcome := machine.evaluate().outcome, tuple):
            self._tolerance.meet(outcome)

    def next_step(self) -> TokenStep | None:
        """None once the loop has ended. Raises NodeError for a failure between two steps."""
        machine, graph = self.machine, self.loop.inner.graph
        if not walk(machine, self._progress, until=self._enters_model):
            return None
        entry = machine.step().outcome
        assert isinstance(entry, Enter) and entry.iteration is not None
        # The first two steps take both branches of a merged decoder, and so meet every dtype.
        observers = (self._progress, self) if entry.iteration < 2 else (self._progress,)
        try:
            walk(machine, *observers, until=lambda at: at.depth == 0)
            outputs = {name: machine.read(name) for name in graph.outputs}
        except NodeError:
            outputs = None
        return TokenStep(entry.iteration, dict(zip(graph.inputs, entry.arguments)), outputs)

    def _enters_model(self, machine: Machine) -> bool:
        outcome = machine.evaluate().outcome if machine.node is self.loop.loop else None
        return isinstance(outcome, Enter) and outcome.graph is self.loop.inner.graph

    def choose(self, token: Array | None = None) -> Array:
        """After a step, goes on with its own token, edits and all, or with the one given."""
        machine = self.machine
        machine.step()
        if token is None:
            outcome = machine.step().outcome
            assert isinstance(outcome, tuple)
            return outcome[0]
        machine.complete(1, (token,))
        return token

    def alone(self, step: TokenStep) -> Machine:
        """That step as a run of the model by itself, with the edits that were made in it."""
        own = self.machine.dispatcher
        dispatcher = Dispatcher(self.loop.inner, own.backend, own.provider)
        return Machine(dispatcher, step.inputs, self.machine.seed, Edits(self._edits_in(step)))

    def _edits_in(self, step: TokenStep) -> Iterator[Edit]:
        count = len(self.loop.inner.nodes)
        for edit in self.machine.edits:
            if not edit.place:
                yield edit
            elif len(edit.place) > 1 and edit.place[1][1] == step.number:
                _, (index, _), *deeper = edit.place
                if index < count and (edit.target != "value" or edit.depth):
                    yield replace(edit, place=((index, 0), *deeper), depth=max(edit.depth - 1, 0))
