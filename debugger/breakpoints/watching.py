"""Notices when a watched expression changes as a machine runs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Protocol, TypeAlias

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Evaluation, Machine
from ...engine.ir.control import Enter, Outcome, Unwind
from ...engine.ir.graph import Graph, Node
from ...engine.ir.origin import LineRun
from ...engine.values import Value, read_only, same_values
from ..history.timeline import is_visible
from ..lookup.expressions.evaluation import evaluate_value, is_constant, references, truth
from ..lookup.expressions.parsing import Expression, Reference
from ..lookup.names import Pending, Symbol
from ..lookup.scope import Scope, parse_port
from ..results.common import Shown
from ..results.stops import Change
from .points import Point

PENDING = "pending"
INTERRUPTED = "interrupted"  # The note of a display that Ctrl-C has cut short.

Reader: TypeAlias = Callable[[Symbol], Value]


def bind_symbols(expression: Expression, scope: Scope) -> dict[Reference, Symbol]:
    """Settles which tensors the names mean, so that a typo is an error now and not mid-run."""
    symbols = {}
    for reference in references(expression):
        name = reference.name
        if expression.may_be_variable(reference) and _is_python(name, scope):
            continue
        if reference.verbatim or not (is_constant(reference) or scope.is_positional(name)):
            symbols[reference] = scope.symbol(name, for_later=True)
        elif name.startswith("$") and name.lower() != "$iter":
            parse_port(name)
    return symbols


def _is_python(dotted: str, scope: Scope) -> bool:
    """Whether a name is a variable's or a module's, and so must be looked up each time."""
    head, names = dotted.partition(".")[0], scope.names
    if scope.line and head in scope.line.call.names and head == dotted:
        return True
    if dotted in names.graphs_by_name:
        return False
    return head in names.functions_by_variable or scope.variables.find(dotted) is not None


def _variables_named(point: Point) -> set[str]:
    named = references(point.expression) if point.expression else ()
    return {name.name.partition(".")[0] for name in named if name not in point.symbols}


def function_meant(point: Point, scope: Scope) -> str | None:
    """A watch on `x` follows the `x` of the function where it is set, and no other."""
    call, names = scope.line and scope.line.call, scope.names.functions_by_variable
    variables = _variables_named(point) & names.keys()
    return call.function if call and variables and variables <= {*call.names} else None


def line_watched(point: Point, machine: Machine) -> LineRun | None:
    """The line in whose call a watch has found its variables, where the machine stands."""
    frame, variables = machine.frames[machine.depth], _variables_named(point)
    lines = frame.graph.lines.in_sight(frame.position) if variables else ()
    meant = (line for line in lines if point.function in (None, line.call.function))
    return next((line for line in meant if not variables.isdisjoint(line.variables)), None)


class _Bound:
    """A scope in which a point's names keep the meaning that they had where it was set."""

    def __init__(
        self, symbols: dict[Reference, Symbol], scope: Scope, read: Reader, function: str | None
    ) -> None:
        self.symbols, self._scope, self._read, self._function = symbols, scope, read, function
        self.names, self.variables = scope.names, scope.variables_in_sight(function)
        self.quantisation = scope.quantisation

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        if (symbol := self.symbols.get(Reference(name, verbatim))) is not None:
            return symbol.graphs[0].numbers(symbol.name, self._read(symbol))
        if not self._scope.is_positional(name):
            raise Pending(f"{name} has no value here")
        return self._scope.lookup(name)

    def unedited(self) -> "_Bound":
        other = self._scope.unedited()
        read = self._read if other is self._scope else other.tensor
        return _Bound(self.symbols, other, read, self._function)


def value_or_reason(point: Point, scope: Scope, read: Reader | None = None) -> Shown:
    assert point.expression is not None
    read = read or scope.tensor
    try:
        value = evaluate_value(point.expression, _Bound(point.symbols, scope, read, point.function))
    except GraphdbgError as error:
        reason = PENDING if isinstance(error, Pending) else str(error)
        return Shown(point.what, note=reason, available=False)
    return Shown(point.what, read_only(value))


def is_positional(watch: Point) -> bool:
    """A watch on $out, $iter, a slot or a variable may change at any node."""
    named = references(watch.expression) if watch.expression else ()
    return any(name not in watch.symbols and not is_constant(name) for name in named)


def values_written(node: Node, outcome: Outcome) -> Iterator[tuple[Graph, str, Value]]:
    """Each tensor that a step gives a value."""
    if isinstance(outcome, Enter):
        return zip(repeat(outcome.graph), outcome.graph.inputs, outcome.arguments)
    return zip(repeat(node.graph), node.outputs, outcome if isinstance(outcome, tuple) else ())


def values_edited(machine: Machine) -> Iterator[tuple[Graph, str, Value]]:
    """Each tensor that an edit has changed just where the machine stands."""
    for edit in machine.edited_here:
        frame, name = machine.frames[edit.depth], str(edit.key)
        yield frame.graph, name, frame.values[name]


class Outset(Protocol):
    """What the watches and their tensors hold where a watcher begins."""

    def tensor(self, symbol: Symbol) -> Value: ...

    def value(self, watch: Point) -> Shown: ...


class _AsPrinted:
    """The outset of a move forward. Nothing is recomputed before it is needed."""

    def __init__(self, scope: Scope) -> None:
        self._scope = Scope(scope.timeline, scope.names, scope.machine.fork())
        self._tensors: dict[Symbol, Value] = {}

    def tensor(self, symbol: Symbol) -> Value:
        if symbol not in self._tensors:
            self._tensors[symbol] = self._scope.tensor(symbol)
        return self._tensors[symbol]

    def value(self, watch: Point) -> Shown:
        return value_or_reason(watch, self._scope, self.tensor)


class Watcher:
    """Follows one machine. A step costs only as much as the watches that it may change."""

    def __init__(
        self, watches: Sequence[Point], scope: Scope, outset: Outset | None = None
    ) -> None:
        self.machine = scope.machine
        self._scope = Scope(scope.timeline, scope.names, scope.machine)
        self._outset = outset or _AsPrinted(scope)
        self._latest: dict[Symbol, Value] = {}
        self._values: dict[Point, Shown] = {}
        self._positional = {watch for watch in watches if is_positional(watch)}
        self._readers: dict[tuple[Graph, str], list[tuple[Symbol, Point]]] = {}
        for watch in watches:
            for symbol in watch.symbols.values():
                for graph in symbol.graphs:
                    self._readers.setdefault((graph, symbol.name), []).append((symbol, watch))

    def after_step(self, node: Node, evaluation: Evaluation) -> list[tuple[Point, Change]]:
        machine = self.machine
        due = self._note_writes(node, evaluation.outcome) - self._positional
        if is_visible(machine):
            due |= self._positional
        self._scope.depth = machine.depth
        changes = ((watch, self._change(watch)) for watch in sorted(due, key=lambda one: one.id))
        return [(watch, change) for watch, change in changes if change]

    def _note_writes(self, node: Node, outcome: Outcome) -> set[Point]:
        """Gives the watches that read what was written."""
        machine, touched = self.machine, set()
        written = [*values_written(node, outcome), *values_edited(machine)]
        if machine.finished and isinstance(outcome, Unwind):
            root = machine.frames[0]
            written += [(root.graph, name, value) for name, value in root.values.items()]
        for graph, name, value in written:
            for symbol, watch in self._readers.get((graph, name), ()):
                self._latest[symbol] = value
                touched.add(watch)
        return touched

    def _tensor(self, symbol: Symbol) -> Value:
        return self._latest[symbol] if symbol in self._latest else self._outset.tensor(symbol)

    def _change(self, watch: Point) -> Change | None:
        new = value_or_reason(watch, self._scope, self._tensor)
        # At a node that has no $in1, a watch on it keeps the value that it had.
        if new.note == PENDING and watch in self._positional:
            return None
        old = self._values.get(watch) or self._outset.value(watch)
        self._values[watch] = new
        if new.note == PENDING or not _differs(old, new):
            return None
        return self._if_wanted(watch, Change(watch.id, old, new))

    def _if_wanted(self, watch: Point, change: Change) -> Change | None:
        """The change, unless the watch has a condition that is false or pending after it."""
        if watch.condition is None:
            return change

        def read(symbol: Symbol) -> Value:
            is_watched = symbol in watch.symbols.values()
            return self._tensor(symbol) if is_watched else self._scope.tensor(symbol)

        names = _Bound(watch.condition_symbols, self._scope, read, None)
        try:
            return change if truth(evaluate_value(watch.condition, names)) else None
        except Pending:
            return None
        except GraphdbgError as error:
            return replace(change, broken=str(error))


def _differs(old: Shown, new: Shown) -> bool:
    return old.note != new.note or not same_values(old.value, new.value)
