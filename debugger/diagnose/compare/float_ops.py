"""Chooses the ops to leave in float, from the tensors with the most impact, and tries that."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache

from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer
from ....engine.ir.graph import Graph, Node
from ...results.comparison import FloatOps
from .impacts import Goal, outputs_with
from .lockstep import Lockstep
from .measured import Measured
from .quantised.numbers import InNumbers, PartlyFloat, is_coded
from .relations import MASK
from .request import Request

_LEFT = 0.25  # Of the error, unless the user says how much may be.


def choose_float_ops(
    done: Lockstep, output: str, goal: Goal, request: Request, progress: Observer
) -> FloatOps | None:
    """Those of the request's `top` tensors, or else of the fewest that bring it to its `error`."""
    ours, right = done.ours, done.their_value(output)
    model, whole = ours.model, goal.error(ours.read(output, 0), right)
    assert isinstance(model, InNumbers) and done.unrounded
    tensors = done.measured.values()
    ranked = sorted((x for x in tensors if x.impact and x.node), key=lambda x: -(x.impact or 0))
    allowed = _LEFT * whole if request.error is None else request.error
    if not ranked or whole <= allowed:
        return None

    recoders = [node for node in model.nodes if node.traits.recodes]  # Idle before float ops.
    # A fault of the converter's is in the float file too, and stays.
    is_float_file = done.theirs.model.format is model.format
    mendable = [
        tensor
        for tensor in done.unrounded.measured.values()
        if is_float_file
        or all(x.difference.may_be_rounding for x in done.measured.get(tensor.key, tensor).causes)
    ]

    def nodes_for(count: int) -> set[Node]:
        nodes = {node for tensor in ranked[:count] for node in _rounding(tensor)}
        return nodes | {
            x for x in recoders if nodes.issuperset(x.graph.consumers.get(x.outputs[0], [x]))
        }

    @cache
    def error_for(count: int) -> float:
        nodes = nodes_for(count)
        # Their weights are not rounded either, which the other side's values make up for.
        whole_regions = (x for x in mendable if x.mends and nodes.issuperset(_region(x)))
        mends = {site: slip for tensor in whole_regions for site, slip in tensor.mends.items()}
        start = Machine(PartlyFloat(model, nodes), ours.inputs, ours.seed, ours.edits)
        try:
            return goal.error(outputs_with(start, mends, progress)[output], right)
        except NodeError:
            return math.inf

    counts = range(1, len(ranked))
    count = request.top or 1 + bisect_left(
        counts, True, key=lambda count: error_for(count) <= allowed
    )
    # The quantiser puts those that only change a scale in by itself.
    nodes = sorted((x for x in nodes_for(count) if not x.traits.recodes), key=lambda x: x.index)
    if not nodes:
        return None
    return FloatOps(
        ops=tuple(node.label for node in nodes),
        tensors=min(count, len(ranked)),
        weights=_weights(nodes) / (_weights(model.nodes) or 1),
        error_before=whole,
        error=error_for(count),
        recipe=tuple(_rules(nodes, model)),
    )


def _region(tensor: Measured) -> Iterator[Node]:
    """Its quantised nodes, with those in their bodies."""
    nodes = tensor.pairs[-1].region(tensor.node) if tensor.node else []
    for node in nodes:
        nodes += [inner for body in node.bodies.values() for inner in body.nodes]
    return filter(is_coded, nodes)


def _rounding(tensor: Measured) -> list[Node]:
    """The nodes that round a tensor: those that make it, and each that takes it as codes."""
    nodes, graph = list(_region(tensor)), tensor.pairs[-1].graph
    readers = _readers(graph, [tensor.name])
    if tensor.quantiser and tensor.quantiser.values[0] <= MASK:
        # The scores that it is added to get its -inf, which some kernels quantise to any code.
        readers += _readers(graph, [name for node in readers for name in node.outputs])
    return nodes + readers


def _readers(graph: Graph, names: list[str]) -> list[Node]:
    """Those that take these tensors as codes, also after they have been moved about."""
    found: list[Node] = []
    for name in names:
        readers = graph.consumers.get(name, ()) if graph.quantisation_of(name) else ()
        found += readers
        moved = (x for reader in readers if reader.traits.moves for x in reader.outputs)
        names += [x for x in moved if x not in names]
    return found


def _weights(nodes: Sequence[Node]) -> int:
    """How many quantised ones they read."""
    read = {(node.graph, name) for node in nodes for name in node.inputs}
    stored = ((graph, x) for graph, x in read if x in graph.constants and graph.quantisation_of(x))
    return sum(graph.constants[name].size for graph, name in stored)


def _rules(nodes: Sequence[Node], model: InNumbers) -> Iterator[dict[str, str]]:
    """ai-edge-quantizer knows an op by the names of its results, each with a `;` after it."""
    in_float = {"algorithm_key": "no_quantize"}
    for node in nodes:
        scope = "".join(f"{name};" for name in node.outputs)
        yield {"regex": f"^{re.escape(scope)}$", "operation": "*", **in_float}
    graph = model.graph
    touched = {name for node in nodes for name in (*node.inputs, *node.outputs)}
    for side, ports in ("INPUT", graph.inputs), ("OUTPUT", graph.outputs):
        if any(name in touched and graph.quantisation_of(name) for name in ports):
            yield {"regex": ".*", "operation": side, **in_float}
