"""What watches held at a past position, had they followed the run from its start.

A search back begins at whichever checkpoints happen to be kept, and must not depend on them.
"""

from functools import partial

from ...engine.execution.machine import Machine
from ...engine.values import Value
from ..history.past import Past
from ..history.timeline import is_visible
from ..history.writes import writers_of
from ..lookup.names import Symbol
from ..lookup.scope import Scope
from ..results.common import Shown
from .points import Point
from .watching import PENDING, is_positional, value_or_reason, values_edited, values_written


class Hindsight:
    """The outset for each stretch of one move back: `begin_at` says where the next one begins."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._past = Past(scope.timeline)
        self._start = self._view(scope.machine.restarted())
        self._held: dict[Symbol, tuple[range, Value]] = {}  # With the clocks at which it is so.

    def begin_at(self, machine: Machine) -> None:
        self._scope = self._view(machine.fork())

    def _view(self, machine: Machine) -> Scope:
        return Scope(self._scope.timeline, self._scope.names, machine)

    def tensor(self, symbol: Symbol) -> Value:
        return self._tensor_at(self._scope.machine, symbol)

    def value(self, watch: Point) -> Shown:
        machine = self._scope.machine
        while machine.clock and is_positional(watch):
            if is_visible(machine) and (shown := self._value_at(machine, watch)).note != PENDING:
                return shown
            machine = self._past.at(machine.clock - 1).machine
        return self._value_at(machine, watch)

    def _value_at(self, machine: Machine, watch: Point) -> Shown:
        return value_or_reason(watch, self._view(machine), partial(self._tensor_at, machine))

    def _tensor_at(self, machine: Machine, symbol: Symbol) -> Value:
        if symbol not in self._held or machine.clock not in self._held[symbol][0]:
            since, value = self._last_given(machine, symbol)
            self._held[symbol] = range(since, machine.clock + 1), value
        return self._held[symbol][1]

    def _last_given(self, machine: Machine, symbol: Symbol) -> tuple[int, Value]:
        """The value that a step or an edit last gave the tensor, in whatever frame, and when."""
        writes, writers = self._scope.timeline.writes, writers_of(symbol.name, symbol.graphs)
        is_edited = symbol.name in machine.edits.names
        while True:
            for graph, name, value in values_edited(machine):
                if name == symbol.name and graph in symbol.graphs:
                    return machine.clock, value
            end = machine.clock if is_edited else writes.end_before(writers, machine.clock)
            if not end:
                return 0, self._start.tensor(symbol)
            machine, node, outcome = self._past.at(end - 1)
            for graph, name, value in values_written(node, outcome):
                if name == symbol.name and graph in symbol.graphs:
                    return end, value
