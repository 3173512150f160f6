"""Walks a model's graphs once, whatever the number of iterations, and emits each node."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from ..errors import GraphdbgError, OpError
from ..execution.failures import NodeError
from ..execution.machine import Machine, key_at
from ..execution.walk import Observer, walk_to_end
from ..formats.program.spelling import spell_function, spell_name, type_of
from ..formats.program.syntax import Function, Program
from ..ir.control import Control
from ..ir.graph import Graph, Node
from ..tracing.tensor import Tensor
from ..values import Value
from .blocks import Results, Values
from .emitter import Emitter
from .symbols import Placeholder, either, known, layout

# A node, after the nodes whose bodies it is in.
Trail: TypeAlias = tuple[Node, ...]
# Lowers a node that is more than a run of instructions.
Rule: TypeAlias = Callable[["Translator", "Surroundings", Node, Values], Results]


class Refusal(GraphdbgError):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(f"cannot lower {node.label} ({node.qualified_op}): {reason}")


class _Rehearsal(Observer):
    """Runs the graph once without edits, to find a failing node and what only a real run tells."""

    def __init__(self, like: Machine, progress: Observer) -> None:
        self.random_keys: dict[Trail, int] = {}
        self.results_of_bodies: dict[Trail, tuple[Value, ...]] = {}
        machine = Machine(like.dispatcher, like.inputs, like.seed, random_key=self._first_key)
        if error := walk_to_end(machine, self, progress):
            raise Refusal(error.node, f"it fails: {error.reason}")

    def before(self, machine: Machine, node: Node) -> None:
        if machine.leaving and isinstance(outcome := machine.evaluate().outcome, tuple):
            self.results_of_bodies.setdefault(_trail_of(machine), outcome)

    def _first_key(self, machine: Machine) -> int:
        return self.random_keys.setdefault(_trail_of(machine), key_at(machine.seed, machine.place))


def _trail_of(machine: Machine) -> Trail:
    return tuple(frame.graph.nodes[frame.position] for frame in machine.frames[: machine.depth + 1])


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The outer values and loops that a body sees while it is lowered."""

    read: Callable[[str], Tensor | None]
    exits: Mapping[str, Callable[[Values], None]] = field(default_factory=dict)  # By signal.
    in_loop: bool = False


class Translator:
    def __init__(
        self, machine: Machine, find_rule: Callable[[Node, object], Rule | None], progress: Observer
    ) -> None:
        self._machine = machine
        self._find_rule = find_rule
        self._rehearsal = _Rehearsal(machine, progress)
        self._trail: Trail = ()
        self._in_loop = False
        self._names_by_text: dict[str, str] = {}
        self._main = Function("main", {}, {})
        for name in machine.model.graph.inputs:
            if name in machine.inputs:
                actual = type_of(machine.inputs[name])
                declared = machine.model.graph.types.get(name, actual)
                self._main.parameters[name] = declared if actual.shape is None else actual
        self.emitter = Emitter(self._main, self._random_key)

    def program(self) -> Program:
        self.emitter.run(self._write_main, (), {})
        return self.emitter.program

    def _write_main(self) -> None:
        graph, inputs = self._machine.model.graph, self._machine.inputs
        values = {name: Placeholder(inputs[name], f"${name}") for name in self._main.parameters}
        self._function(self._main, graph, values, graph.outputs, Surroundings(values.__getitem__))

    def body(self, outer: Surroundings, graph: Graph, arguments: Values) -> Results:
        """Writes a graph's nodes in place."""
        return self._graph(outer, graph, dict(zip(graph.inputs, arguments, strict=True)))

    def call(self, outer: Surroundings, node: Node, graph: Graph, arguments: Values) -> Results:
        """Writes a graph as a function, for these shapes, and a call of it."""
        given = dict(zip(graph.inputs, arguments, strict=True))
        given |= {name: outer.read(name) for name in graph.captures}
        passed = {name: known(value) for name, value in given.items() if value is not None}
        function, values = Function(graph.name or "function", {}, {}), dict.fromkeys(given)
        for position, (name, symbol) in enumerate(passed.items()):
            function.parameters[f"arg{position}"] = symbol.declared
            values[name] = symbol.at(f"$arg{position}")
        outputs = [f"out{at}" for at in range(max(len(graph.outputs), len(node.outputs)))]
        with self.emitter.writing(function):
            results = self._function(function, graph, values, outputs, outer)
        name = self._register(function)
        return self.emitter.emit("call", passed.values(), results, targets=(name,))

    def _function(
        self,
        function: Function,
        graph: Graph,
        values: Mapping[str, Tensor | None],
        outputs: Sequence[str],
        outer: Surroundings,
    ) -> list[Placeholder]:
        returned: list[list[Placeholder]] = []

        def leave(results: Values) -> None:
            # A graph may list one output twice.
            returned.append([known(y) for y in dict(zip(outputs, results)).values()])
            self.emitter.emit("return", returned[-1])

        results = self._graph(replace(outer, exits={"return": leave}), graph, dict(values))
        if results is not None:
            leave(results)
        if not returned:
            raise OpError("it never returns")
        merged = [either(choices) for choices in zip(*returned)]
        function.outputs = dict(zip(dict.fromkeys(outputs), [y.declared for y in merged]))
        return merged

    def _register(self, function: Function) -> str:
        """Adds a function to the program, and gives its name. Equal functions are stored once."""
        functions, text = self.emitter.program.functions, "\n".join(spell_function(function))
        if text not in self._names_by_text:
            while function.name in functions:
                function.name += f"_{len(functions)}"
            functions[function.name], self._names_by_text[text] = function, function.name
        return self._names_by_text[text]

    def _graph(
        self, outer: Surroundings, graph: Graph, values: dict[str, Tensor | None]
    ) -> Results:
        def read(name: str) -> Tensor | None:
            if name in values:
                found = values[name]
                return None if found is None or found.value is None else found
            if name in graph.constants:
                return self.emitter.weight(name, graph.constants[name])
            return outer.read(name)

        scope, trail = replace(outer, read=read), self._trail
        for node in graph.nodes:
            self._trail, self._in_loop = (*trail, node), scope.in_loop
            results = self._node(scope, node)
            self._trail = trail
            if results is None:
                return None
            values.update(zip(node.outputs, [*results, *[None] * len(node.outputs)]))
            for name in node.frees:
                values.pop(name, None)
        return [read(name) for name in graph.outputs]

    def _node(self, scope: Surroundings, node: Node) -> Results:
        definition = self._machine.dispatcher.definition(node)
        run, attrs = definition.run, node.attrs
        self.emitter.body.remark = f"{spell_name(node.label)} ({spell_name(node.qualified_op)})"
        try:
            inputs = [scope.read(name) if name else None for name in node.inputs]
            if rule := self._find_rule(node, run):
                return self._with_real_examples(rule(self, scope, node, inputs))
            if isinstance(run, Control):
                raise OpError("programs have no form for its kind of control flow")
            if any(known(x).optional for x in inputs):
                raise OpError("the input data decides whether one of its operands is none")
            if definition.wants_output_count:
                attrs = {**attrs, "output_count": len(node.outputs)}
            results = run(*inputs, **attrs)
        except Refusal:
            raise
        except Exception as cause:
            raise Refusal(node, NodeError(node, (), cause).reason) from cause
        return results if isinstance(results, tuple | list) else [results]

    def _with_real_examples(self, results: Results) -> Results:
        """Swaps made-up examples for what the body really gave, on which later nodes succeed."""
        real = self._rehearsal.results_of_bodies.get(self._trail, ())
        for symbol, value in zip(map(known, results or ()), real):
            if not symbol.fixed and layout(symbol.value) == layout(value):
                symbol.value = value
        return results

    def _random_key(self) -> int:
        if self._in_loop or self._trail not in self._rehearsal.random_keys:
            raise OpError("it draws random numbers in a loop, or in a branch that was not taken")
        return self._rehearsal.random_keys[self._trail]
