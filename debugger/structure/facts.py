"""What `info` reports about the graph, a node, the ops and the memory."""

from collections import Counter
from collections.abc import Iterator

from ...engine.errors import GraphdbgError
from ...engine.ir.graph import Graph, Model, Node
from ...engine.tracing.tensor import PRIMITIVES
from ...engine.values import arrays_in, describe
from ..history.checkpoints import live_buffers
from ..results.facts import GraphInfo, MemoryInfo, NodeDetails, OpUse, Port, PrimitiveInfo
from ..run import Run
from .listing import actual_type, declared_type
from .weights import Weight, weights_of


def _all_weights(model: Model) -> Iterator[Weight]:
    return (weight for graph in model.graphs for weight in weights_of(graph))


def info_graph(run: Run) -> GraphInfo:
    model, bound, graph = run.model, run.inputs, run.model.graph
    inputs = tuple(
        _declared(model, graph, name, describe(value), name in bound.generated)
        for name, value in bound.values.items()
    )
    return GraphInfo(
        file=str(model.files[0]) if model.files else "",
        name=graph.name,
        format=model.format.name,
        description=model.description,
        opsets=model.opsets,
        nodes=len(model.nodes),
        bodies=len(model.graphs) - 1,
        parameters=sum(weight.elements for weight in _all_weights(model)),
        inputs=inputs,
        outputs=tuple(_declared(model, graph, name, None) for name in graph.outputs),
        dims=bound.dims,
        constraints=model.constraints,
        seed=run.now.seed,
        backend=backend_of(run),
        notes=bound.notes,
    )


def backend_of(run: Run) -> str:
    return run.model.format.own_kernels or run.now.dispatcher.backend


def info_node(run: Run, node: Node) -> NodeDetails:
    from ...engine.formats.native import traits_of

    runs_on = run.now.dispatcher.definition(node).runs_on
    return NodeDetails(
        node=node.name,
        index=node.index,
        op=node.op,
        domain=node.domain,
        opset=node.opset,
        runs_on=runs_on,
        traits=traits_of(node),
        attributes={name: value for name, value in node.attrs.items() if value is not None},
        inputs=tuple(_port(run, node, name) for name in node.inputs),
        outputs=tuple(_port(run, node, name) for name in node.outputs),
        bodies=tuple(node.bodies),
        module=node.origin.module,
        stack=node.origin.stack,
    )


def _port(run: Run, node: Node, name: str) -> Port:
    if not name:
        return Port(name, None, None)
    symbol = run.target.names.resolve(name, [node.graph])
    scope = run.scope()
    try:
        if node is run.now.node and name in node.outputs and not node.bodies:
            actual = describe(scope.output(node.outputs.index(name)))
        elif node.outputs[:1] == (name,):
            actual = actual_type(run, node)
        elif name in node.graph.packed:
            actual = describe(node.graph.packed[name])
        else:
            actual = describe(scope.tensor(symbol))
    except GraphdbgError:
        actual = None
    return _declared(run.model, symbol.graphs[0], name, actual)


def _declared(
    model: Model, graph: Graph, name: str, actual: str | None, is_generated: bool = False
) -> Port:
    alias = next((alias for alias, own in model.aliases.items() if own == name), None)
    how = graph.quantisation_of(name)
    if name in graph.packed:
        how = f"stored as {graph.packed[name].dtype.names[0]}"
    return Port(name, declared_type(graph, name), actual, is_generated, alias, how and str(how))


def info_ops(run: Run) -> tuple[OpUse, ...]:
    """How often each op appears, and who runs it."""
    definition = run.now.dispatcher.definition
    uses = Counter((n.op, n.domain, definition(n).runs_on) for n in run.model.nodes)
    return tuple(OpUse(op, domain, n, who) for (op, domain, who), n in uses.most_common())


def info_memory(run: Run) -> MemoryInfo:
    checkpoints = run.timeline.checkpoints
    return MemoryInfo(
        weights=sum(weight.nbytes for weight in _all_weights(run.model)),
        inputs=sum(array.nbytes for array in arrays_in([*run.inputs.values.values()])),
        live=sum(live_buffers(run.now).values()),
        history=checkpoints.size,
        history_limit=checkpoints.budget,
        checkpoints=len(checkpoints),
        peak=run.accounts.peak,
        allocations=run.accounts.allocations,
    )


def primitive_table() -> tuple[PrimitiveInfo, ...]:
    rows = sorted(PRIMITIVES.values(), key=lambda row: (row.kind, row.name))
    return tuple(PrimitiveInfo(row.name, row.kind, row.arity, row.summary) for row in rows)
