"""graphdbg's own run of the model, which gives every part its inputs and expected outputs."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from time import perf_counter

import numpy as np

from ....engine import dtypes
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.runners import RECORDED
from ....engine.execution.walk import Observer, positions
from ....engine.ir.cutting import Cut, Cutter, cutter_of
from ....engine.ir.graph import Model, Node
from ....engine.values import Value, arrays_in
from ...lookup.names import listed

# Values past this are computed again when a part needs them.
_KEPT_BYTES = 512 << 20


@dataclass(frozen=True, eq=False)
class Part:
    """Some nodes of the main graph as a model of their own, or the whole model."""

    cutter: Cutter
    nodes: Sequence[Node]  # Those that make weights come along, but are not among these.
    cut: Cut | None  # None for the whole.
    inputs: Mapping[str, Value]
    expected: Mapping[str, Value] | None = None  # By output, unless graphdbg fails before them.
    is_random: bool = False

    @property
    def whole(self) -> Model:
        return self.cutter.model

    @cached_property
    def model(self) -> Model:
        return self.cutter.load(self.cut) if self.cut else self.whole

    @cached_property
    def exposed(self) -> "Part":
        """The same nodes, with each of their results as an output. Nothing is expected of it."""
        graph = self.whole.graph
        cut = self.cut or Cut(graph.nodes, self.inputs, dict.fromkeys(graph.outputs))
        results = dict.fromkeys(name for node in self.nodes for name in node.outputs if name)
        cut = replace(cut, outputs={**results, **cut.outputs})
        return Part(self.cutter, self.nodes, cut, self.inputs)


def as_a_whole(model: Model, inputs: Mapping[str, Value]) -> Part:
    cutter = cutter_of(model)
    nodes = [node for node in model.graph.nodes if not cutter.is_weight(node)]
    return Part(cutter, nodes, None, inputs)


class Reference:
    """Runs the model once, on graphdbg's own ops and without edits."""

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Value],
        seed: int,
        reporter: Observer,
        *,
        keeps_values: bool = True,
    ) -> None:
        self.model, self.inputs, self.reporter = model, inputs, reporter
        self._start = Machine(Dispatcher(model), inputs, seed)
        self._kept, self._whole = dict(inputs), as_a_whole(model, inputs)
        self.cutter = self._whole.cutter
        self._computed: set[str] = set()
        self.failure: NodeError | None = None
        self.random_nodes: set[Node] = set()  # Those that drew numbers, or whose bodies did.
        self.narrow_floats: set[dtypes.DType] = set()  # Those that the run has met.
        self.floats: set[str] = set()  # The main graph's results that are.
        self.deciders: list[Node] = []  # Its nodes that make floats into integers or truth values.
        started = perf_counter()
        self._first_run(_KEPT_BYTES if keeps_values else 0)
        self.seconds = perf_counter() - started

    def _first_run(self, room: int) -> None:
        try:
            for name, value in self._results():
                self._computed.add(name)
                self._note_kind(name, value)
                size = sum(array.nbytes for array in arrays_in(value))
                if size <= room or name in self.model.graph.outputs:
                    self._kept[name], room = value, room - size
        except NodeError as error:
            self.failure = error

    def _note_kind(self, name: str, value: Value) -> None:
        graph = self.model.graph
        if not isinstance(value, np.ndarray) or not name:
            return
        node = graph.producers[name][0]
        if is_float := _is_float(value):
            self.floats.add(name)
        is_quantised = value.itemsize == 1 and value.dtype != bool
        if (is_float and not node.traits.rounds) or is_quantised or node.traits.reads_only:
            return
        reads_float = any(x in self.floats or _is_float(self.inputs.get(x)) for x in node.reads)
        if reads_float and name not in graph.outputs and node not in self.deciders[-1:]:
            self.deciders.append(node)

    def _results(self) -> Iterator[tuple[str, Value]]:
        """Each value that the main graph computes, in order."""
        for machine in positions(self._start.fork(), self.reporter):
            node, outermost = machine.node, machine.frames[0].node
            if node is None or outermost is None:
                return
            evaluation = machine.evaluate()
            if _draws_numbers(node, evaluation.operands):
                self.random_nodes.add(outermost)
            if isinstance(evaluation.outcome, tuple):
                operands = [] if self.cutter.is_weight(node) else evaluation.operands
                for array in arrays_in([operands, evaluation.outcome]):
                    if array.dtype in dtypes.NARROW_FLOATS:
                        self.narrow_floats.add(array.dtype)
                if not machine.depth:
                    yield from zip(node.outputs, evaluation.outcome)

    def _values(self, names: Collection[str]) -> dict[str, Value] | None:
        """None if the run fails before it has them all."""
        constants = self.model.graph.constants
        missing = {name for name in names if name not in self._kept and name not in constants}
        if not missing <= self._computed:
            return None
        found, results = dict(self._kept), self._results()
        while missing:
            name, value = next(results)
            if name in missing:
                found[name] = value
                missing.remove(name)
        return {name: found[name] if name in found else constants[name] for name in names}

    def gaps(self) -> list[str]:
        """What an engine's outputs cannot be checked for, by this run."""
        gaps = []
        if drawing := [node for node in self.model.graph.nodes if node in self.random_nodes]:
            mode = {False: "", True: " in training mode"}
            names = [
                f"{node.label} ({node.op}{mode[node.traits.random_if_given is not None]})"
                for node in drawing
            ]
            gaps.append(
                f"{listed(names)}: each side draws its own random numbers, so the outputs cannot "
                "be compared; the other nodes were given graphdbg's numbers"
            )
        definition = self._start.dispatcher.definition
        if kept := [node for node in self._whole.nodes if definition(node).runs_on == RECORDED]:
            names = listed([node.label for node in kept])
            gaps.append(f"{names}: graphdbg lacks the op, and has only the engine's own result")
        if failure := self.failure:
            gaps.append(f"the outputs, as graphdbg fails at {failure.node.label}: {failure.reason}")
        return gaps

    def whole(self) -> Part:
        expected = None if self.failure else self._values(self.model.graph.outputs)
        return replace(self._whole, expected=expected, is_random=bool(self.random_nodes))

    def without_random_nodes(self, *, gives_all: bool = False) -> Part | None:
        """All the other nodes, fed the numbers that this run drew."""
        gives = self.model.graph.producers if gives_all else None
        return self.cut(set(self.whole().nodes) - self.random_nodes, gives)

    def forcing(self, whole: Part, forced: Collection[Node]) -> Part | None:
        """The same part, in which the results of some nodes are this run's."""
        return self.cut(set(whole.nodes).difference(forced), gives=whole.expected)

    def cut(self, chosen: Collection[Node], gives: Container[str] | None = None) -> Part | None:
        """The chosen nodes, fed by this run. None if it fails before it has their inputs.

        The outputs are whatever the rest of the model reads of them, unless it `gives` others.
        """
        graph, inside = self.model.graph, set(chosen)
        nodes = sorted(inside, key=lambda node: node.position)
        constants = self.cutter.makers_of_weights(nodes)
        read = {name: None for node in nodes for name in node.reads}
        read |= dict.fromkeys(self.inputs if self.cutter.runs_in_place else ())
        written = {name for node in (*constants, *nodes) for name in node.outputs}
        fed = [
            name
            for name in read
            if name in self.inputs or not (name in written or name in graph.constants)
        ]
        results = [name for node in nodes for name in node.outputs if name]
        if gives is None:
            gives = {
                name
                for name in results
                if name in graph.outputs or not inside.issuperset(graph.consumers.get(name, ()))
            } or results
        outputs = [name for name in results if name in gives]
        known = self._values([*fed, *outputs])
        values = known or self._values(fed)
        if values is None or not outputs:
            return None
        inputs = {name: values[name] for name in fed}
        expected = {name: values.get(name) for name in outputs}
        in_order = sorted(inside | constants, key=lambda node: node.position)
        cut, is_random = Cut(in_order, inputs, expected), not self.random_nodes.isdisjoint(inside)
        return Part(self.cutter, nodes, cut, inputs, expected if known else None, is_random)


def _is_float(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in dtypes.INEXACT


def _draws_numbers(node: Node, inputs: Sequence[Value]) -> bool:
    traits = node.traits
    if traits.random_if_given is None:
        return traits.random
    return any(switch.any() for switch in arrays_in(inputs[traits.random_if_given :][:1]))
