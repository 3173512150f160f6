"""Keeps what a run has computed since its last tensors that are known to be right."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.runners import call
from ....engine.ir.control import Call
from ....engine.ir.definition import Definition
from ....engine.ir.graph import Graph, Node
from ....engine.tracing.tape import RecordingTape, Tape
from ....engine.tracing.tensor import Tensor
from ....engine.values import Array, Value, is_numeric

# How far back a chain of nodes is kept.
_MOST_NODES, _MOST_BYTES = 128, 256 << 20


@dataclass(eq=False, slots=True)
class Computed:
    """One run of one node, which can be done again on other operands."""

    node: Node
    dispatcher: Dispatcher
    operands: dict[str, Value]
    results: dict[str, Value]
    parents: dict[str, Computed]  # By operand. Inputs and weights have none.
    varies: bool  # With the inputs' values, unlike a table or a size.
    load: int  # Of the heaviest chain that ends here.
    is_settled: bool = False  # The other side has its result, so what led to it is let go.
    is_innocent: bool = False  # It has led to a result that is right.
    # For each result that the other side has too, what stands for it on both sides.
    tokens: dict[str, object] = field(default_factory=dict)

    @property
    def is_matched(self) -> bool:
        return bool(self.tokens)

    @property
    def only_moves(self) -> bool:
        return only_moves(self.node)

    @property
    def is_copy(self) -> bool:
        """Whether it only rearranges what is known to be right."""
        sources = (parent for parent in self.parents.values() if parent.varies)
        return self.only_moves and all(source.is_settled or source.is_copy for source in sources)

    def settle(self) -> None:
        self.is_settled, self.operands, self.parents, self.load = True, {}, {}, 0

    def redo(self, changed: Mapping[str, Value], tape: Tape | None = None) -> dict[str, Value]:
        """Its results with some operands changed. There are none if it fails, or loops."""
        definition, operands = self.dispatcher.definition(self.node), {**self.operands, **changed}
        return _results(self.node, definition, self.dispatcher, operands, tape)

    def redo_with(self, attrs: Mapping[str, Any]) -> dict[str, Value]:
        """The same, with some attributes changed."""
        node, model = copy(self.node), self.dispatcher.model
        node.attrs = {**node.attrs, **attrs}
        definition = model.format.runners(model, "numpy", None)(node)
        return _results(node, definition, self.dispatcher, self.operands) if definition else {}

    def inner_values(self) -> list[Held]:
        """What its instructions give, such as the scores inside a fused attention."""
        return [Held(str(slot.source), slot.value, self) for slot in self._slots()]

    def labelled(self, label: str) -> Value:
        """What the instruction with this label gives. None if there is none."""
        return next((slot.value for slot in self._slots() if slot.label == label), None)

    def _slots(self) -> list[Tensor]:
        self.redo({}, tape := RecordingTape())
        return [slot for instruction in tape.instructions for slot in instruction.results]


def _results(
    node: Node,
    definition: Definition,
    dispatcher: Dispatcher,
    operands: Mapping[str, Value],
    tape: Tape | None = None,
) -> dict[str, Value]:
    inputs = [*map(operands.get, node.inputs)]
    if isinstance(definition.run, Call) and (body := node.bodies["body"]).in_order:
        values = ChainMap(dict(zip(body.inputs, inputs)), body.constants)  # pyright: ignore
        for inner in body.nodes:
            values.update(_results(inner, dispatcher.definition(inner), dispatcher, values, tape))
        results = zip(node.outputs, map(values.get, body.outputs))
        return {name: value for name, value in results if value is not None}
    try:
        made = (tape or Tape()).run(lambda *given: call(definition, node, given), inputs, {})
    except Exception:  # As for the machine, whatever an op raises is that node's failure.
        return {}
    return {name: x.value for name, x in zip(node.outputs, made) if x is not None}


@dataclass(eq=False, slots=True)
class Held:
    """A tensor of one side. An input, a weight or an attribute has no maker."""

    name: str
    value: Value
    maker: Computed | None = None

    @property
    def is_comparable(self) -> bool:
        return is_numeric(self.value) and self.value.size > 0


class Trail:
    """Of one pass over one graph."""

    def __init__(self, dispatcher: Dispatcher, graph: Graph) -> None:
        self.makers: dict[str, Computed] = {}  # Of the live tensors.
        self._dispatcher, self._varying = dispatcher, varying_names(graph)

    def add(self, node: Node, inputs: Sequence[Value], results: Sequence[Value]) -> Computed:
        makers = self.makers
        parents = {name: makers[name] for name in node.inputs if name in makers}
        size = sum(value.nbytes for value in results if isinstance(value, np.ndarray))
        load = max((parent.load for parent in parents.values()), default=0)
        if load > _MOST_BYTES:
            parents, load = {}, 0
        computed = Computed(
            node,
            self._dispatcher,
            {name: value for name, value in zip(node.inputs, inputs) if name},
            {name: value for name, value in zip(node.outputs, results) if name},
            parents,
            not self._varying.isdisjoint(node.outputs),
            load + max(size, _MOST_BYTES // _MOST_NODES),
        )
        makers.update(dict.fromkeys(node.outputs, computed))
        for name in node.frees:
            makers.pop(name, None)
        return computed


@lru_cache(maxsize=16)
def varying_names(graph: Graph) -> frozenset[str]:
    """The tensors that depend on the inputs' values, or on chance."""
    names = {*graph.inputs, *graph.captures}.difference(graph.constants)
    for node in graph.nodes:
        if node.traits.random or not (node.traits.reads_only or names.isdisjoint(node.reads)):
            names.update(node.outputs)
    return frozenset(names)


def only_moves(node: Node) -> bool:
    """Whether it hands on elements as they are, from places that no value decides."""
    traits = node.traits
    return bool(traits.moves) and not (traits.indices or traits.casts or traits.recodes == "cast")


def region_of(last: Computed | None) -> list[Computed]:
    """It and the unsettled runs that it comes from, in execution order."""
    found = [last] if last and not last.is_settled else []
    seen = set(found)
    for computed in found:
        for parent in () if computed.node.traits.reads_only else computed.parents.values():
            if parent not in seen and not parent.is_settled:
                seen.add(parent)
                found.append(parent)
    return sorted(found, key=lambda computed: computed.node.position)


def last_computing(held: Held) -> Node | None:
    """The node that makes it, before any that only move it about."""
    runs = [run for run in region_of(held.maker) if not run.only_moves]
    return runs[-1].node if runs else held.maker and held.maker.node


def redone(runs: Sequence[Computed], replaced: Mapping[str, Value]) -> dict[str, Value]:
    """All that changes when some tensors are replaced. What fails to be computed is None."""
    values = dict(replaced)
    for run in runs:
        if changed := {name: values[name] for name in run.operands if name in values}:
            results = run.redo(changed)
            values |= {name: results.get(name) for name in run.results if name not in replaced}
    return values


def after_matches(runs: Sequence[Computed]) -> list[Computed]:
    """Of a region, the last run and those that lead to nothing that the other side has too."""
    shared = {earlier for run in runs[:-1] if run.is_matched for earlier in region_of(run)}
    return [run for run in runs if run not in shared]


def anchors_of(held: Held) -> frozenset[object]:
    """The right tensors that it is made from, or is. Those of twins are the same."""
    links = [link for run in region_of(held.maker) for link in run.parents.items()]
    links += [(held.name, held.maker)] if held.maker else []
    return frozenset(run.tokens[name] for name, run in links if run.varies and name in run.tokens)


def match(first: Held, second: Held) -> None:
    """Notes that two tensors, one of each side, stand for each other."""
    sides = [(held.maker.tokens, held.name) for held in (first, second) if held.maker]
    token = next((tokens[name] for tokens, name in sides if name in tokens), object())
    for tokens, name in sides:
        tokens[name] = token


def operands_of(computed: Computed) -> list[Held]:
    return [Held(name, x, computed.parents.get(name)) for name, x in computed.operands.items()]


def results_of(computed: Computed) -> list[Held]:
    return [Held(name, value, computed) for name, value in computed.results.items()]


def outline(runs: Iterable[Computed]) -> tuple[object, ...]:
    """Equal for the same code in each of a model's layers."""
    return tuple((run.node.op, *map(_shape, run.results.values())) for run in runs)


def _shape(value: Array) -> object:
    return getattr(value, "shape", None)
