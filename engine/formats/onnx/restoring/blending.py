"""Builds the graph in which some sites are restored and the rest is as the converter left it.

It works back from the outputs, and takes each tensor from whichever model should give it. So what
a restored site replaces drops out by itself, and no Cast stands between two restored nodes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from .... import dtypes
from ....ir.graph import Format, Graph, Model, Node, ValueType
from ....ir.scheduling import build_graph
from ....ops.registry import own_definition
from ....pairing.pairing import Named
from ....pairing.sides import Side
from ..importer import opsets_of
from ..weights import LazyArrays
from .sites import SMALL_WEIGHT, Codes, Site, Sites

# The key of the metadata by which a saved blend is known: its value is the name of the file.
SAVED_AS = "graphdbg.fixed_as"


class Bridge(NamedTuple):
    """A tensor that neither model has: another one, cast, quantised, dequantised or copied."""

    op: str
    source: Ref
    dtype: str
    graph: Graph  # Where it is computed.
    codes: Codes | None = None
    serial: int = 0  # Tells copies of one tensor apart.


Ref: TypeAlias = Named | Bridge


class BlendNode(NamedTuple):
    """A node of either model, or a bridge, with the tensors that it has in the blend."""

    origin: Node | Bridge
    inputs: list[Ref | None]
    outputs: list[Ref | None]
    bodies: dict[str, Scope]


@dataclass(eq=False)
class Scope:
    """One graph of the blend. Its inputs and outputs have the types of those of `graph`."""

    graph: Graph
    steps: list[BlendNode] = field(default_factory=list)
    weights: list[Named] = field(default_factory=list)
    results: list[Ref] = field(default_factory=list)
    done: set[Ref] = field(default_factory=set)


class Blend:
    def __init__(self, sites: Sites, restored: Set[Site]) -> None:
        self.sites, self._restored = sites, restored
        self._converted, self._original = sites.converted, sites.original
        self._matching = sites.matching
        self._twin_graphs = {**self._matching.graphs}
        self._twin_graphs |= {ours: theirs for theirs, ours in self._matching.graphs.items()}
        self._original_graphs = set(self._original.model.graphs)
        self._open: dict[Graph, Scope] = {}
        self.scopes: list[Scope] = []
        self.main = self._build(self._converted.model.graph)
        self.names = self._choose_names()

    def side_of(self, graph: Graph) -> Side:
        return self._original if graph in self._original_graphs else self._converted

    def meaning(self, ref: Ref) -> Named | None:
        """The tensor of the original that it stands for."""
        while isinstance(ref, Bridge):
            ref = ref.source
        return ref if ref.graph in self._original_graphs else self._matching.meanings.get(ref)

    @property
    def steps(self) -> Iterator[BlendNode]:
        return (step for scope in self.scopes for step in scope.steps)

    @property
    def weight_bytes(self) -> int:
        stored = [tensor for scope in self.scopes for tensor in scope.weights]
        stored += [ref for step in self.steps for ref in step.outputs if isinstance(ref, Named)]
        return sum(self.side_of(tensor.graph).weight_bytes(tensor) for tensor in stored)

    # Which tensor gives what.

    def _is_restored(self, tensor: Named) -> bool:
        if tensor.name in tensor.graph.inputs and tensor not in self._original.fixed:
            return self._open[tensor.graph].graph is tensor.graph
        return self.sites.giving.get(tensor) in self._restored

    def _wide(self, tensor: Named) -> Ref:
        """What gives a tensor of the original, in its own type."""
        tensor = self._matching.plain(tensor)
        entry = self.sites.entries.get(tensor)
        if entry is None or self._is_restored(tensor):
            return tensor
        dtype = self._original.type_name(tensor)
        if codes := self.sites.codes.get(entry):
            return self._cast(
                Bridge("DequantizeLinear", entry, "float32", entry.graph, codes), dtype
            )
        is_small = 0 < self._original.weight_bytes(tensor) <= SMALL_WEIGHT
        if is_small and self._type(entry) != dtype:
            return tensor
        return self._cast(self._narrow(entry), dtype)

    def _narrow(self, form: Named) -> Ref:
        """What gives a tensor of the converted model, in its own type."""
        sites, dtype = self.sites, self._converted.type_name(form)
        base = sites.bases.get(form)
        if base is None:
            return form
        if rounding := sites.roundings.get(base):
            site, before = rounding
            return self._cast(self._narrow(before), dtype) if site in self._restored else form
        tensor = self._matching.meanings[form]
        is_requantised = base in self._matching.sources and not self._converted.is_real(base)
        if is_requantised or not self._is_restored(tensor):
            return form
        if codes := sites.codes.get(form):
            return Bridge("QuantizeLinear", self._cast(tensor, "float32"), dtype, form.graph, codes)
        if dtype == self._type(tensor):
            return tensor
        can_cast = self._converted.is_real(form) and self._original.is_real(tensor)
        is_stored = self._converted.is_weight(form)
        return self._cast(tensor, dtype) if can_cast and not is_stored else form

    def _type(self, ref: Ref) -> str:
        return ref.dtype if isinstance(ref, Bridge) else self.side_of(ref.graph).type_name(ref)

    def _cast(self, ref: Ref, dtype: str) -> Ref:
        return ref if self._type(ref) == dtype else Bridge("Cast", ref, dtype, ref.graph)

    def _operands(self, node: Node) -> list[Ref | None]:
        if node.graph in self._original_graphs:
            twin = self._matching.twins.get(node)
            forms = self._converted.inputs[twin] if twin else ()
            # Restoring a node does not lift a rounding before it: that is a site of its own.
            rounded = {self.meaning(f): f for f in forms if f and f in self.sites.roundings}
            operands = [
                self._cast(self._narrow(rounded[tensor]), self._type(tensor))
                if tensor and tensor in rounded
                else tensor and self._wide(tensor)
                for tensor in self._original.inputs[node]
            ]
        else:
            operands = [form and self._narrow(form) for form in self._converted.inputs[node]]
        if node.traits.reads_only:  # A shape is no reason for a Cast.
            return [ref.source if isinstance(ref, Bridge) else ref for ref in operands]
        return operands

    # Collecting the nodes.

    def _build(self, graph: Graph) -> Scope:
        scope, side = Scope(graph), self.side_of(graph)
        self.scopes.append(scope)
        self._open[graph] = self._open[self._twin_graphs.get(graph, graph)] = scope
        scope.done |= {Named(graph, n) for n in graph.inputs if n not in graph.constants}
        for at, result in enumerate(side.results(graph)):
            ref = self._wide(result) if side is self._original else self._narrow(result)
            is_computed_here = self._scope_of(ref) is scope and self._maker(ref) is not None
            if ref != result and (not is_computed_here or ref in scope.results):
                ref = Bridge("Identity", ref, self._type(ref), graph, serial=at)
            scope.results.append(ref)
        for ref in scope.results:
            self._collect(ref)
        return scope

    def _scope_of(self, ref: Ref) -> Scope:
        return self._open[ref.graph]

    def _maker(self, ref: Ref) -> Node | Bridge | None:
        return ref if isinstance(ref, Bridge) else self.side_of(ref.graph).producers.get(ref)

    def _collect(self, wanted: Ref) -> None:
        """Adds the steps that lead to a tensor, each after those that it needs."""
        pending: list[tuple[Ref, list[Ref | None] | None]] = [(wanted, None)]
        while pending:
            ref, operands = pending.pop()
            scope = self._scope_of(ref)
            if ref in scope.done:
                continue
            maker = self._maker(ref)
            if maker is None:
                assert isinstance(ref, Named)
                scope.weights.append(ref)
                scope.done.add(ref)
            elif operands is None:
                is_bridge = isinstance(maker, Bridge)
                operands = (
                    [maker.source, *(maker.codes or ())] if is_bridge else self._operands(maker)
                )
                pending += [(ref, operands), *((o, None) for o in reversed(operands) if o)]
            else:
                step = BlendNode(maker, operands, [ref], {})
                if isinstance(maker, Node):
                    step.outputs[:] = self.side_of(maker.graph).outputs[maker]
                    step.bodies.update({key: self._build(b) for key, b in maker.bodies.items()})
                scope.steps.append(step)
                scope.done.update(filter(None, step.outputs))

    def _choose_names(self) -> dict[Ref | None, str]:
        """The converted model's names stand. The original's do too, where they are free."""
        main = self.main.graph
        names: dict[Ref | None, str] = {None: ""}
        refs: list[Ref] = []
        for scope in self.scopes:
            refs += [Named(scope.graph, name) for name in scope.graph.inputs]
            refs += [*scope.weights, *(ref for step in scope.steps for ref in step.outputs if ref)]
        names.update(zip(self.main.results, main.outputs))
        for ref in refs:
            if isinstance(ref, Named) and ref.graph not in self._original_graphs:
                names.setdefault(ref, ref.name)
        taken = set(names.values())
        for ref in refs:
            if ref not in names:
                stem = ref.name if isinstance(ref, Named) else self._stem(ref)
                names[ref] = unique(stem, taken, self._type(ref))
        return names

    def _stem(self, bridge: Bridge) -> str:
        source = self.meaning(bridge)
        return f"{source.name if source else bridge.op}_{bridge.dtype}"

    # As a model that can run. It shares the weights and the runners of the two sides.

    def runnable(self) -> tuple[Model, dict[Node, BlendNode]]:
        steps: dict[Node, BlendNode] = {}
        opset = opsets_of(self._converted.model.parsed.opset_import).get("", 1)
        return Model(self._graph(self.main, steps, opset), Format()), steps

    def _graph(self, scope: Scope, steps: dict[Node, BlendNode], opset: int) -> Graph:
        names, source, nodes = self.names, scope.graph, []
        for step in scope.steps:
            origin = step.origin
            inputs, outputs = (
                tuple(map(names.__getitem__, r)) for r in (step.inputs, step.outputs)
            )
            if isinstance(origin, Bridge):
                node = Node(len(nodes), outputs[0], origin.op, inputs, outputs, opset=opset)
                node.attrs, node.definition = bridge_attributes(origin), own_definition(node)
            else:
                node = Node(len(nodes), origin.name, origin.op, inputs, outputs, origin.attrs)
                node.domain, node.opset = origin.domain, origin.opset
                node.definition = self.side_of(origin.graph).dispatcher.definition(origin)
                node.bodies = {k: self._graph(b, steps, opset) for k, b in step.bodies.items()}
            nodes.append(node)
            steps[node] = step
        weights = {names[w]: (lambda w=w: w.graph.constants[w.name]) for w in scope.weights}
        results = [names[ref] for ref in scope.results]

        def renamed(types: Mapping[str, ValueType]) -> dict[str, ValueType]:
            return {new: types[old] for old, new in zip(source.outputs, results) if old in types}

        given = [names[Named(source, name)] for name in source.inputs]
        graph = build_graph(
            source.name, given, results, nodes, LazyArrays(weights), renamed(source.types)
        )
        graph.infer_outputs = lambda: renamed(source.infer_outputs())
        return graph


def bridge_attributes(bridge: Bridge) -> dict[str, int]:
    return {"to": dtypes.ONNX_CODE[dtypes.BY_NAME[bridge.dtype]]} if bridge.op == "Cast" else {}


def unique(name: str, taken: set[str], suffix: str) -> str:
    """The name, with the suffix as often as it takes to be new. It is then taken."""
    while name in taken:
        name += f"_{suffix}"
    taken.add(name)
    return name
