"""What `info`, `stats` and `trace` report."""

import math
from collections import Counter

from ...engine.errors import GraphdbgError
from ...engine.ir.graph import Graph, Node
from ...engine.tracing.tensor import PRIMITIVES
from ...engine.values import arrays_in, describe
from ..history.checkpoints import live_buffers
from ..lookup.scope import Scope
from ..results.facts import GraphInfo, MemoryInfo, NodeDetails, OpUse, Port, PrimitiveInfo
from ..results.timing import Stats, TakenStep
from ..structure.listing import actual_type, declared_type
from .core import require_count
from .structure import Structure


def weight_sizes(graph: Graph) -> dict[str, tuple[int, int]]:
    """Each weight's elements and bytes, from its type alone: nothing is read from disk."""
    sizes = {}
    for name in graph.weights:
        declared = graph.types[name]
        count = math.prod(size for size in declared.shape or () if isinstance(size, int))
        sizes[name] = count, count * (0 if declared.dtype is None else declared.dtype.itemsize)
    return sizes


class Facts(Structure):
    def info_graph(self) -> GraphInfo:
        state = self._state
        model, bound, graph = state.model, state.inputs, state.model.graph
        inputs = tuple(
            Port(name, declared_type(graph, name), describe(value), name in bound.generated)
            for name, value in bound.values.items()
        )
        return GraphInfo(
            *(str(model.files[0]), graph.name, model.format.name, model.description),
            opsets=model.opsets,
            nodes=len(model.nodes),
            bodies=len(model.graphs) - 1,
            parameters=sum(n for each in model.graphs for n, _ in weight_sizes(each).values()),
            inputs=inputs,
            outputs=tuple(Port(name, declared_type(graph, name), None) for name in graph.outputs),
            dims=bound.dims,
            constraints=model.constraints,
            seed=state.now.seed,
            backend=state.now.dispatcher.backend,
            notes=bound.notes,
        )

    def info_node(self, location: str | None = None) -> NodeDetails:
        from ...engine.formats.native import traits_of

        node = self._node(location)
        runs_on = self._state.now.dispatcher.definition(node).runs_on
        return NodeDetails(
            *(node.name, node.index, node.op, node.domain, node.opset, runs_on, traits_of(node)),
            attributes={name: value for name, value in node.attrs.items() if value is not None},
            inputs=tuple(self._port(node, name) for name in node.inputs),
            outputs=tuple(self._port(node, name) for name in node.outputs),
            bodies=tuple(node.bodies),
            module=node.origin.module,
            stack=node.origin.stack,
        )

    def _port(self, node: Node, name: str) -> Port:
        state = self._state
        if not name:
            return Port(name, None, None)
        symbol = state.names.resolve(name, [node.graph])
        scope = Scope(state.timeline, state.names)
        try:
            if node is state.now.node and name in node.outputs and not node.bodies:
                actual = describe(scope.output(node.outputs.index(name)))
            elif node.outputs[:1] == (name,):
                actual = actual_type(state, node)
            else:
                actual = describe(scope.tensor(symbol))
        except GraphdbgError:
            actual = None
        return Port(name, declared_type(symbol.graphs[0], name), actual)

    def info_ops(self) -> tuple[OpUse, ...]:
        """How often each op appears, and who runs it."""
        definition = self._state.now.dispatcher.definition
        uses = Counter((n.op, n.domain, definition(n).runs_on) for n in self._state.model.nodes)
        return tuple(OpUse(op, domain, n, who) for (op, domain, who), n in uses.most_common())

    def info_primitives(self) -> tuple[PrimitiveInfo, ...]:
        return primitive_table()

    def info_memory(self) -> MemoryInfo:
        state = self._state
        checkpoints = state.timeline.checkpoints
        return MemoryInfo(
            sum(size for each in state.model.graphs for _, size in weight_sizes(each).values()),
            sum(array.nbytes for array in arrays_in([*state.inputs.values.values()])),
            sum(live_buffers(state.now).values()),
            *(checkpoints.size, checkpoints.budget, len(checkpoints)),
            *(state.accounts.peak, state.accounts.allocations),
        )

    def stats(self, *, reset: bool = False) -> Stats:
        """Counts and times of the steps taken forward."""
        if reset:
            self._state.accounts.reset()
        return self._state.accounts.stats()

    def trace(self, count: int = 20) -> tuple[TakenStep, ...]:
        """The last steps taken, oldest first."""
        return self._state.accounts.trace(require_count(count))


def primitive_table() -> tuple[PrimitiveInfo, ...]:
    rows = sorted(PRIMITIVES.values(), key=lambda each: (each.kind, each.name))
    return tuple(PrimitiveInfo(each.name, each.kind, each.arity, each.summary) for each in rows)
