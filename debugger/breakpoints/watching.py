"""Notices when a watched expression changes as a machine runs."""

from collections.abc import Sequence
from dataclasses import replace

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Evaluation
from ...engine.ir.control import Enter
from ...engine.ir.graph import Node
from ...engine.values import Value, read_only, same_values
from ..history.timeline import is_visible
from ..lookup.expressions.evaluation import evaluate_value, is_constant, references, truth
from ..lookup.expressions.parsing import Expression, Reference
from ..lookup.names import Symbol
from ..lookup.scope import Pending, Scope, parse_port
from ..results.common import Shown
from ..results.stops import Change
from .points import Point

PENDING = "pending"


def bind_symbols(expression: Expression, scope: Scope) -> dict[Reference, Symbol]:
    """Settles which tensors the names mean, so that a typo is an error now and not mid-run."""
    symbols = {}
    for reference in references(expression):
        name = reference.name
        if reference.verbatim or not (is_constant(reference) or scope.is_positional(name)):
            symbols[reference] = scope.symbol(name)
        elif name.startswith("$") and name.lower() != "$iter":
            parse_port(name)
    return symbols


class _Bound:
    """A scope in which a point's names keep the meaning that they had where it was set."""

    def __init__(
        self, symbols: dict[Reference, Symbol], scope: Scope, latest: dict[Symbol, Value]
    ) -> None:
        self._symbols, self._scope, self._latest = symbols, scope, latest

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        symbol = self._symbols.get(Reference(name, verbatim))
        if symbol is None:
            return self._scope.lookup(name)
        if symbol not in self._latest:
            self._latest[symbol] = self._scope.tensor(symbol)
        return self._latest[symbol]


def value_or_reason(point: Point, scope: Scope, latest: dict[Symbol, Value]) -> Shown:
    assert point.expression is not None
    try:
        value = evaluate_value(point.expression, _Bound(point.symbols, scope, latest))
    except GraphdbgError as error:
        reason = PENDING if isinstance(error, Pending) else str(error)
        return Shown(point.what, note=reason, available=False)
    return Shown(point.what, read_only(value))


class Watcher:
    """Follows one machine. It holds the watched tensors, so none has to be recomputed."""

    def __init__(self, watches: Sequence[Point], scope: Scope) -> None:
        self.machine = scope.machine
        self._scope = scope
        self._watches = watches
        self._latest: dict[Symbol, Value] = {}
        self._symbols = {symbol for watch in watches for symbol in watch.symbols.values()}
        self._edits_met = scope.machine.edits_met
        self._values = {watch: value_or_reason(watch, scope, self._latest) for watch in watches}
        # A watch on $out, $iter or a slot may change at any node.
        self._positional = {
            watch
            for watch in watches
            if watch.expression
            and any(
                reference not in watch.symbols and not is_constant(reference)
                for reference in references(watch.expression)
            )
        }

    def after_step(self, node: Node, evaluation: Evaluation) -> list[tuple[Point, Change]]:
        machine = self.machine
        written = self._note_writes(node, evaluation)
        if machine.edits_met is not self._edits_met:
            self._edits_met, written = machine.edits_met, self._symbols
            self._latest.clear()
        at_a_node = not machine.finished and is_visible(machine)
        changes = []
        for watch in self._watches:
            moved = at_a_node and watch in self._positional
            if moved or not written.isdisjoint(watch.symbols.values()):
                self._scope.depth = machine.depth
                old, new = self._values[watch], value_or_reason(watch, self._scope, self._latest)
                if new.note != PENDING and _differs(old, new):
                    self._values[watch] = new
                    if change := self._if_wanted(watch, Change(watch.id, old, new)):
                        changes.append((watch, change))
        return changes

    def _if_wanted(self, watch: Point, change: Change) -> Change | None:
        """The change, unless the watch has a condition that is false or pending after it."""
        if watch.condition is None:
            return change
        # A copy, since only the watched tensors are kept up to date.
        names = _Bound(watch.condition_symbols, self._scope, dict(self._latest))
        try:
            return change if truth(evaluate_value(watch.condition, names)) else None
        except Pending:
            return None
        except GraphdbgError as error:
            return replace(change, broken=str(error))

    def _note_writes(self, node: Node, evaluation: Evaluation) -> set[Symbol]:
        outcome = evaluation.outcome
        if isinstance(outcome, Enter):
            graph, values = outcome.graph, dict(zip(outcome.graph.inputs, outcome.arguments))
        elif isinstance(outcome, tuple):
            graph, values = node.graph, dict(zip(node.outputs, outcome))
        else:
            root = self.machine.frames[0]
            graph, values = root.graph, root.values if self.machine.finished else {}
        written = {
            symbol for symbol in self._symbols if symbol.name in values and graph in symbol.graphs
        }
        self._latest.update((symbol, values[symbol.name]) for symbol in written)
        return written


def _differs(old: Shown, new: Shown) -> bool:
    return old.note != new.note or not same_values(old.value, new.value)
