"""Moves, forwards and back. Each returns where it ended."""

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.ir.control import Enter
from ...engine.ir.graph import Node
from ..history.timeline import is_visible
from ..lookup.names import Symbol
from ..moves.rewinding import reverse_instructions, run_backward
from ..moves.stepping import (
    Arrived,
    after,
    after_stepping_over,
    at_most_deep,
    run_forward,
    step_instructions,
    stepping_over,
)
from ..results.stops import Halt, Stop
from .core import SessionCore, require_count


class Moves(SessionCore):
    def step(self, count: int = 1) -> Stop:
        """Runs a node, or enters its body."""
        return self._moved(run_forward(self._state, after(require_count(count), is_visible)))

    def next(self, count: int = 1) -> Stop:
        """Runs a node with all of its body, or a fused group."""
        arrived = after_stepping_over(self._state, require_count(count))
        return self._moved(run_forward(self._state, arrived, targets=set()))

    def stepi(self, count: int = 1) -> Stop:
        """Runs one instruction of the current node."""
        return self._moved(step_instructions(self._state, require_count(count)))

    def finish(self) -> Stop:
        """Leaves the node that `stepi` went into, or else the selected frame."""
        state = self._state
        is_inside_node = state.timeline.instruction is not None and not state.frames_up
        depth = state.now.depth - state.frames_up - (not is_inside_node)
        targets = None if is_inside_node else set()
        return self._moved(run_forward(state, at_most_deep(depth), targets=targets))

    def continue_(self) -> Stop:
        """Runs to the next stop."""
        return self._moved(run_forward(self._state, None, targets=set()))

    def until(self, location: str) -> Stop:
        """Runs to a location, or to an earlier stop."""
        state = self._state
        nodes = set(state.locations.find(location))
        if state.halt.reason == "start" and nodes == {state.now.node}:  # It has yet to be met.
            return self._moved(Halt("step"))
        return self._moved(run_forward(state, _at_one_of(nodes), targets=nodes))

    def restart(self) -> Stop:
        """Returns to the start. Breakpoints, watches and edits stay."""
        self._state.timeline.rewind(self._state.now.restarted())
        return self._moved(Halt("start"))

    def run(self) -> Stop:
        """Restarts, then continues."""
        self._state.timeline.rewind(self._state.now.restarted())
        self._state.halt = Halt("start")
        return self.continue_()

    def reverse_step(self, count: int = 1) -> Stop:
        return self._moved(run_backward(self._state, is_visible, require_count(count)))

    def reverse_next(self, count: int = 1) -> Stop:
        counts = stepping_over(self._state)
        return self._moved(run_backward(self._state, counts, require_count(count)))

    def reverse_stepi(self, count: int = 1) -> Stop:
        return self._moved(reverse_instructions(self._state, require_count(count)))

    def reverse_continue(self) -> Stop:
        """Goes back to the previous breakpoint, watch change or catch, or to the start."""
        return self._moved(run_backward(self._state, None))

    def goto(self, tensor: str) -> Stop:
        """Stands before the node that last gave a tensor its value, or else the next that will.

        For an input or a weight, that is the first node of its graph. No breakpoint fires.
        """
        state, scope = self._state, self._state.scope()
        symbol = scope.symbol_of(tensor)
        producers = {
            node for graph in symbol.graphs for node in graph.producers.get(symbol.name, ())
        }
        if not producers and state.model.graph in symbol.graphs:
            return self.restart()
        if (past := self._before_write(symbol)) is not None:
            state.timeline.rewind(past)
            return self._moved(Halt("step"))
        targets = producers or {graph.nodes[0] for graph in symbol.graphs if graph.nodes}
        if state.now.node in targets and not state.now.leaving:
            state.timeline.instruction = None
            return self._moved(Halt("step"))
        never = f"this run never computed {symbol.name}"
        if state.now.finished:
            raise GraphdbgError(never)
        halt = run_forward(state, _at_one_of(targets), targets=targets, heed_points=False)
        return self._moved(Halt("finished", never) if state.now.finished else halt)

    def interrupt_at(self, clock: int) -> None:
        """Makes the next move end as Ctrl-C once did, at that `position.clock`."""
        self._state.interrupt_at = clock

    def _before_write(self, symbol: Symbol) -> Machine | None:
        timeline = self._state.timeline
        past = self._state.scope().last_write(symbol)
        if past is not None and isinstance(past.evaluate().outcome, Enter):
            past.step()
        elif past is not None and past.leaving:
            place = past.node_place
            return timeline.find_last(lambda machine: machine.place == place, past.clock)
        return past

    def _moved(self, halt: Halt) -> Stop:
        state = self._state
        state.halt, state.frames_up, state.interrupt_at = halt, 0, None
        if not state.now.finished:
            state.timeline.checkpoints.add(state.now)
        return self.stop


def _at_one_of(nodes: set[Node]) -> Arrived:
    return lambda machine: machine.node in nodes and not machine.leaving
