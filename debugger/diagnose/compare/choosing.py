"""Chooses how to pair two models: by name, by structure, or, failing both, as they run."""

from contextlib import suppress

from ....engine.errors import GraphdbgError
from ....engine.execution.dispatch import Dispatcher
from ....engine.ir.graph import Model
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
    for name, twin in by_any_name(*models, model.graph.outputs, theirs.graph.outputs).items():
        by_name.meanings[Named(model.graph, name)] = Named(theirs.graph, twin)
    if _share_paired(by_name, *models) >= _ENOUGH_NAMES or by_name.twins:
        return by_name
    if any(side.format.channels_last for side in models):  # Its ops are not those of ONNX.
        return None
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


def is_conversion(first: Model, second: Model) -> bool:
    """Whether one of them computes in a lower precision than the other."""
    return _precisions(first) != _precisions(second)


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
