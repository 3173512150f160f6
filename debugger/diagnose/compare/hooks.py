"""Matches the keys that PyTorch's forward hooks save, such as `fc1`, to the modules' outputs.

The graph alone cannot say which tensor a hook saw. A module may give several or run twice, and
an exporter may fold it into its neighbour. So the graph gives the candidates, and one run of the
model picks the nearest. Only what leaves a module is a candidate: a tensor inside it could agree
with the file just because the step after it is wrong.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer, last_evaluation
from ....engine.ir.graph import Graph
from ....engine.ir.origin import lineage
from ....engine.pairing.modules import module_outputs
from ....engine.values import Value
from ...tensors.distances import distance

# The tracing exporter names the second call of `relu` as `relu_1`.
_LATER_CALL = re.compile(r"_\d+$")


class _Fit(NamedTuple):
    """How well a tensor suits a key. The least is the best."""

    is_misshapen: bool
    error: float
    is_rearranged: bool = False  # As many elements, in another shape.


_NOT_REACHED = _Fit(True, np.inf)


def match_modules(
    tensors: Mapping[str, Value], start: Machine, progress: Observer
) -> dict[str, list[str]]:
    """For each of our tensors, the keys that stand for it. Several keys hold equal values."""
    graph = start.model.graph
    candidates = _candidates(graph, tensors)
    keys = {key: [key] for key in tensors if graph.defines(key) and key not in candidates}
    if not candidates:
        return keys
    folded = _folded(graph, tensors, candidates)
    fits = _fits(tensors, candidates | folded, start, progress)

    def fit(key: str, name: str) -> _Fit:
        return fits.get((key, name), _NOT_REACHED)

    claims: dict[str, list[str]] = defaultdict(list)
    for key, names in candidates.items():
        name = min(names, key=lambda name: fit(key, name))
        # Exporters merge a module's last transpose or reshape into the next one.
        if name == key or not fit(key, name).is_rearranged:
            claims[name].append(key)
    for key, names in folded.items():
        name = min(names, key=lambda name: fit(key, name))
        if any(other != name and fit(key, name) < fit(other, name) for other in claims[name]):
            claims[name] = [key, *(k for k in claims[name] if fit(k, name) <= fit(key, name))]
    for name, rivals in claims.items():
        # A container ends in its last child. If the two differ, the worse one must be reported.
        rivals.sort(key=lambda key: (key == name, fit(key, name), len(key)), reverse=True)
        if rivals := keys.get(name, []) + rivals:
            chosen = tensors[rivals[0]]
            keys[name] = [key for key in rivals if not distance(tensors[key], chosen).max_abs]
    return keys


def _candidates(graph: Graph, tensors: Mapping[str, Value]) -> dict[str, list[str]]:
    """For each key that is a module, the tensors that it may mean, the likeliest first."""
    leaving = module_outputs(graph)
    prefix = _wrapper(list(leaving), [key for key in tensors if key and not graph.defines(key)])
    calls: dict[str, list[str]] = defaultdict(list)
    for module, names in leaving.items():
        if module.startswith(prefix):
            key = module.removeprefix(prefix)
            calls[key if key in tensors else _LATER_CALL.sub("", key)] += names
    found = {}
    for key in tensors:
        # `relu` can be both a module and a tensor. If the file has `relu_1` too, it means tensors.
        names = [name for name in calls[key] if name not in tensors or calls[name]]
        if names and (key in graph.producers or not graph.defines(key)):
            own = [key] if key in graph.producers else []
            found[key] = list(dict.fromkeys([*own, *reversed(names)]))
    return found


def _wrapper(modules: list[str], keys: list[str]) -> str:
    """What the keys lack, such as `model.`, if a wrapper was exported around the hooked module."""
    wanted = set(keys)
    votes = Counter(
        prefix
        for module in modules
        for prefix in ("", *(f"{outer}." for outer in lineage(module)[:-1]))
        if module.removeprefix(prefix) in wanted
    )
    most = max(votes.values(), default=0)
    best = [prefix for prefix, count in votes.items() if count == most]
    return best[0] if len(best) == 1 else ""


def _folded(
    graph: Graph, tensors: Mapping[str, Value], candidates: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """For each key with no nodes, the products beside it that may have taken it in.

    A Conv keeps its name when a BatchNorm is folded into it, but then gives the BatchNorm's value.
    """
    products: dict[tuple[str, object], list[str]] = defaultdict(list)

    def kin(key: str) -> tuple[str, object]:
        return key.rpartition(".")[0], getattr(tensors[key], "shape", None)

    for key, names in candidates.items():
        nodes = ((name, node) for name in names for node in graph.producers.get(name, ()))
        products[kin(key)] += [name for name, node in nodes if node.traits.product]
    orphans = (key for key in tensors if key not in candidates and not graph.defines(key))
    return {key: names for key in orphans if (names := products[kin(key)])}


def _fits(
    tensors: Mapping[str, Value],
    candidates: Mapping[str, list[str]],
    start: Machine,
    progress: Observer,
) -> dict[tuple[str, str], _Fit]:
    """By key and candidate, as far as the run gets."""
    wanted_by: dict[str, list[str]] = defaultdict(list)
    for key, names in candidates.items():
        for name in names:
            wanted_by[name].append(key)
    return {
        (key, name): _fit(value, tensors[key])
        for name, value in _computed(start, progress)
        for key in wanted_by.get(name, ())
    }


def _fit(ours: Value, theirs: Value) -> _Fit:
    apart = distance(ours, theirs)
    if apart.misfit is None:
        return _Fit(False, apart.relative_l2)
    are_arrays = isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)
    is_rearranged = are_arrays and np.size(ours) == np.size(theirs)
    return _Fit(True, 0 if is_rearranged else np.inf, is_rearranged)


def _computed(machine: Machine, progress: Observer) -> Iterator[tuple[str, Value]]:
    with suppress(NodeError):  # The comparison meets it again, and reports it.
        while (node := machine.node) is not None:
            outcome = last_evaluation(machine, 0, progress).outcome
            machine.step()
            progress.after(machine)
            if isinstance(outcome, tuple):
                yield from zip(node.outputs, outcome)
