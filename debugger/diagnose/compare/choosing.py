"""Chooses how to pair two models: by name, by structure, or, failing both, as they run."""

from contextlib import suppress

from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.ir.graph import Graph, Model
from ....engine.pairing.names import ByName
from ....engine.pairing.pairing import Named, Pairing
from ....engine.pairing.ports import by_any_name
from ....engine.pairing.sides import Side
from ....engine.pairing.structure import ByStructure
from .quantised.numbers import InNumbers
from .sides import Other
from .trail import varying_names

# The share of the smaller model's tensors that must pair.
_ENOUGH_NAMES, _ENOUGH_STRUCTURE = 0.5, 0.9


def pair_beforehand(ours: Dispatcher, other: Other) -> Pairing | None:
    """None if only their values can tell."""
    models = model, theirs = ours.model, other.dispatcher.model
    by_name = ByName(model.graph, theirs.graph)
    if other.is_file or not (model.graph.in_order and theirs.graph.in_order):
        return by_name
    if model.format.is_exported_from or theirs.format.is_exported_from:
        # An export names its tensors anew, and a PyTorch model numbers them as they come.
        own, others = ([(node.name, node.op) for node in side.nodes] for side in models)
        return by_name if own == others else None
    has_enough_names = _share_paired(by_name, *models) >= _ENOUGH_NAMES or by_name.twins
    if any(side.format.channels_last for side in models):  # Its structure is not that of ONNX.
        return by_name if has_enough_names and _is_requantised(by_name, *models) else None
    if has_enough_names:
        return by_name
    sides = Side(ours), Side(other.dispatcher)
    # A conversion's values are not equal to the original's, so its structure must serve.
    if is_converted := is_conversion(*models):
        for side in sides:
            side.infer_the_rest()
    with suppress(GraphdbgError):  # They have other numbers of inputs or outputs.
        found = ByStructure(*sides)
        if _share_paired(found, *models) >= (_ENOUGH_NAMES if is_converted else _ENOUGH_STRUCTURE):
            return found
    return None


def _is_requantised(by_name: Pairing, ours: Model, theirs: Model) -> bool:
    """Whether names can be trusted. Two conversions number theirs alike, whatever they mean.

    It also pairs the outputs, which a quantiser renames.
    """
    graph, twin = ours.graph, theirs.graph
    outputs = by_any_name(ours, theirs, graph.outputs, twin.outputs)
    if len(outputs) < len(graph.outputs) == len(twin.outputs) == 1:
        outputs = dict(zip(graph.outputs, twin.outputs))
    by_name.meanings |= {Named(graph, x): Named(twin, y) for x, y in outputs.items()}
    shared = {name: name for name in graph.producers if twin.defines(name)} | outputs
    return len(outputs) == len(graph.outputs) and all(
        graph.types[x].shape == twin.types[y].shape
        and (x in outputs or _op(graph, x) == _op(twin, y))
        for x, y in shared.items()
        if x in graph.types and y in twin.types
    )


def _op(graph: Graph, name: str) -> str | None:
    return next((node.op for node in graph.producers.get(name, ())), None)


def is_conversion(first: Model, second: Model) -> bool:
    """Whether one of them computes in a lower precision than the other."""
    return _precisions(first) != _precisions(second)


def is_narrower(first: Model, second: Model) -> bool:
    """Whether the first has all the low precisions of the second, and more."""
    return _precisions(first) > _precisions(second)


def _precisions(model: Model) -> set[str]:
    if isinstance(model, InNumbers):
        return _precisions(model.coded.model)
    declared = (graph.types[name].dtype for graph in model.graphs for name in graph.constants)
    narrow = {dtype.name for dtype in declared if dtype and dtype.itemsize < 4}
    quantises = (n for n in model.nodes if n.traits.recodes == "quantise" or n.traits.fits_range)
    return (narrow - {"bool"}) | {"quantised" for _ in quantises}


def _share_paired(pairing: Pairing, ours: Model, theirs: Model) -> float:
    own, others = (
        varying_names(graph).intersection(graph.producers) for graph in (ours.graph, theirs.graph)
    )
    paired = others.intersection(pairing.their_name(ours.graph, name) for name in own)
    return len(paired) / max(min(len(own), len(others)), 1)
