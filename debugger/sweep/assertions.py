"""Tests expressions at the end of a run, on tensors that were held as they went by."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.ir.graph import Node
from ...engine.values import Value, describe
from ..lookup.expressions.evaluation import evaluate_value, is_constant, references
from ..target import Target
from .work import Fault


class Assertions(Observer):
    """A name that the model lacks is refused here, before any input runs."""

    def __init__(self, target: Target, texts: Sequence[str]) -> None:
        self._target, self._values = target, {}
        self._expressions = [target.parse(target.names.meant(text)) for text in texts]
        self._names = [
            [
                self._resolved(found.name)
                for found in references(expression)
                if not is_constant(found)
            ]
            for expression in self._expressions
        ]
        self.wanted = {name for names in self._names for name in names}

    def _resolved(self, name: str) -> str:
        names, graph = self._target.names, self._target.running.graph
        if name[0] in "$%" and name not in names.graphs_by_name:
            with suppress(GraphdbgError):  # As a program spells its parameters.
                return names.resolve(name[1:], [graph]).name
            raise GraphdbgError(
                f"an assertion is tested at the end of a run, where there is no {name}; "
                f"name a tensor, such as {', '.join(graph.outputs[:1])}"
            )
        return names.resolve(name, [graph]).name

    def start(self, known: dict[str, Value]) -> None:
        self._values = dict(known)

    def before(self, machine: Machine, node: Node) -> None:
        if not self.wanted.isdisjoint(node.outputs):
            outputs = machine.evaluate().outcome
            self._values.update(zip(node.outputs, outputs if isinstance(outputs, tuple) else ()))

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        name = self._resolved(name)
        for values in (self._values, *(graph.constants for graph in self._target.running.graphs)):
            if name in values:
                return self._target.running.graph.numbers(name, values[name])
        raise GraphdbgError(f"{name} was not computed")

    def faults(self) -> Iterator[Fault]:
        """Each is laid at the last node that computes a tensor in its expression."""
        for expression, names in zip(self._expressions, self._names):
            try:
                value = evaluate_value(expression, self)
                if value.astype(bool).all() if isinstance(value, np.ndarray) else value:
                    continue
                message = f"{expression.text} is false{self._facts(names)}"
            except GraphdbgError as error:
                message = f"{expression.text} cannot be tested: {error}"
            producers = self._target.running.graph.producers
            nodes = [node for name in names for node in producers.get(name, ())]
            node = max(nodes, key=lambda node: node.position, default=None)
            commands = "continue", f"assert {expression.text}"
            yield Fault("assert", message, node and node.label, node and node.op, commands)

    def _facts(self, names: Sequence[str]) -> str:
        value = self._values.get(names[0]) if names else None
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu" or not value.size:
            return ""
        return f"; {names[0]} is {describe(value)}, from {value.min():.4g} to {value.max():.4g}"
