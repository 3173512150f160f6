"""How far quantised weights may put a tensor from its twin, though all else is right.

The weights are rounded for good, so they are moved by as much again, to see what that does.
"""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np

from .....engine import dtypes
from .....engine.execution.dispatch import Dispatcher
from .....engine.ir.graph import Graph, Model, Node
from .....engine.values import Array
from ....tensors.distances import distance
from ..trail import Held, redone, region_of
from .numbers import InNumbers, is_coded

MOST_SLACK = 0.3  # A relative L2 distance.
_TIMES = 4
_FEWEST_ELEMENTS = 16  # With fewer, one try says too little.
_OPAQUE = 0.02  # The noise of an op that cannot be run without its rounding.


def slack_of(*tensors: Held) -> float:
    """For tensors that are computed from the last ones that were matched."""
    return _slack(map(_noise_in, tensors))


def rough_slack(dispatcher: Dispatcher, nodes: Iterable[Node]) -> float:
    """For what these nodes compute, from their weights alone."""
    is_noisy = isinstance(dispatcher.model, InNumbers)
    return _slack(_rough_noise(dispatcher, node) for node in nodes) if is_noisy else 0.0


def narrow_weights(model: Model) -> list[Array]:
    """One of the float16 ones that are widened before use, as no result shows their dtype."""
    widening = (node for node in model.nodes if node.traits.recodes == "dequantise")
    stored = ((x.graph, x.inputs[0]) for x in widening if x.inputs[0] in x.graph.constants)
    halves = (graph.constants[x] for graph, x in stored if graph.types[x].dtype == dtypes.FLOAT16)
    return list(islice(halves, 1))


def _slack(noises: Iterable[float]) -> float:
    return min(_TIMES * math.hypot(*noises), MOST_SLACK)


def _noise_in(held: Held) -> float:
    if held.maker is None or not isinstance((dispatcher := held.maker.dispatcher).model, InNumbers):
        return 0.0
    runs, graph = region_of(held.maker), held.maker.node.graph
    is_small = np.size(held.value) < _FEWEST_ELEMENTS
    unseen = (x.node for x in runs if is_small or x.node.bodies or _is_opaque(dispatcher, x.node))
    noises = [_rough_noise(dispatcher, node) for node in unseen]
    weights = {name for run in runs for name in run.operands if _is_rounded(graph, name)}
    moved = redone(runs, {name: _dithered(graph, name) for name in weights}).get(held.name)
    if moved is not None:
        noises.append(distance(moved, held.maker.results[held.name]).relative_l2)
    return math.hypot(*noises)


def _is_rounded(graph: Graph, name: str) -> bool:
    return name in graph.constants and graph.quantisation_of(name) is not None


def _is_opaque(dispatcher: Dispatcher, node: Node) -> bool:
    assert isinstance(dispatcher.model, InNumbers)
    coded = dispatcher.model.coded
    return is_coded(node) and not coded.definition(coded.model.nodes[node.index]).on_numbers


def _steps(graph: Graph, name: str) -> Array:
    """The distance between two codes, for each element."""
    how, shape = graph.quantisation_of(name), graph.constants[name].shape
    assert how is not None
    ones, zeros = (np.broadcast_to(np.int8(code), shape) for code in (1, 0))
    return how.numbers(ones) - how.numbers(zeros)


def _dithered(graph: Graph, name: str) -> Array:
    weight = graph.constants[name]
    offsets = np.random.default_rng(0).random(weight.shape, dtypes.FLOAT32) - np.float32(0.5)
    return np.asarray(weight + offsets * _steps(graph, name))


def _rough_noise(dispatcher: Dispatcher, node: Node) -> float:
    own = [_relative_step(node.graph, x) for x in node.inputs if _is_rounded(node.graph, x)]
    inner = [_rough_noise(dispatcher, x) for body in node.bodies.values() for x in body.nodes]
    return math.hypot(*own, *inner, _OPAQUE * _is_opaque(dispatcher, node))


def _relative_step(graph: Graph, name: str) -> float:
    size = float(np.linalg.norm(graph.constants[name]))
    return float(np.linalg.norm(_steps(graph, name))) / 12**0.5 / size if size else 0.0
