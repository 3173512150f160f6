"""The hierarchy of modules, with the nodes and parameters in each."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ...engine.errors import GraphdbgError, did_you_mean
from ...engine.ir.graph import Graph, Model
from ...engine.ir.origin import DEEPEST_MODULE, lineage
from ..results.structure import ModuleRow, ModuleTree
from .weights import weights_of

MOST_ROWS = 5000

_SCREEN_ROWS = 21
_MOST_HOPS = 4
# The first of several layers also holds the few constants that they share.
_ALIKE = 0.02


@dataclass(eq=False, slots=True)
class _Module:
    path: str
    nodes: int = 0
    parameters: int = 0
    children: dict[str, _Module] = field(default_factory=dict)


def _reader(graph: Graph, weight: str) -> str:
    """The first module to read a weight, perhaps through a cast or a transpose outside any."""
    name = weight
    for _ in range(_MOST_HOPS):
        readers = graph.consumers.get(name, ())
        module = next(filter(None, (reader.origin.module for reader in readers)), "")
        if module or not readers or not readers[0].outputs:
            return module
        if any(
            other in graph.producers or other in graph.inputs
            for other in {*readers[0].reads} - {name}
        ):
            break
        name = readers[0].outputs[0]
    return ""


def _modules(model: Model) -> dict[str, _Module]:
    modules = {"": _Module("")}

    def count(path: str, nodes: int, parameters: int) -> None:
        paths = ["", *filter(None, lineage(path))]
        for parent, outer in zip([None, *paths], paths):
            module = modules.setdefault(outer, _Module(outer))
            module.nodes += nodes
            module.parameters += parameters
            if parent is not None:
                modules[parent].children[_below(parent, outer)] = module

    for node in model.nodes:
        count(node.origin.module, 1, 0)
    for graph in model.graphs:
        for weight, size, _ in weights_of(graph):
            owner = weight.rpartition(".")[0]
            count(owner if owner and owner in modules else _reader(graph, weight), 0, size)
    return modules


def _below(parent: str, path: str) -> str:
    return path[len(parent) + 1 :] if parent else path


def _are_alike(first: _Module, second: _Module) -> bool:
    return (
        math.isclose(first.parameters, second.parameters, rel_tol=_ALIKE)
        and first.children.keys() == second.children.keys()
        and all(
            first.children[name].children.keys() == child.children.keys()
            for name, child in second.children.items()
        )
    )


def _runs(parents: Sequence[_Module]) -> list[list[list[_Module]]]:
    """The children of like modules, by name, with numbered names that are alike in one run."""
    by_name: dict[str, list[_Module]] = {}
    for parent in parents:
        for name, child in parent.children.items():
            by_name.setdefault(name, []).append(child)
    runs: list[list[list[_Module]]] = []
    previous = None
    for name, namesakes in by_name.items():
        stem = name.rstrip("0123456789")
        number = int(name[len(stem) :][-9:]) if stem != name else None
        follows = number is not None and previous == (stem, number - 1)
        if (
            follows
            and (not stem or namesakes[0].children)
            and _are_alike(runs[-1][-1][0], namesakes[0])
        ):
            runs[-1].append(namesakes)
        else:
            runs.append([namesakes])
        previous = stem, number
    return runs


def like_modules(model: Model) -> dict[str, str]:
    """For each module that repeats, as layers do, the path of the first in its run."""
    runs = (run for module in _modules(model).values() for run in _runs([module]))
    return {member.path: run[0][0].path for run in runs if len(run) > 1 for (member,) in run}


def _rows(run: list[list[_Module]], parent: str, depth: int, deepest: int) -> Iterator[ModuleRow]:
    members = [module for namesakes in run for module in namesakes]
    first, below = members[0], _runs(members)
    nodes, parameters = sum(m.nodes for m in members), sum(m.parameters for m in members)
    is_container = first.nodes == sum(child.nodes for child in first.children.values())
    if depth and len(run) == len(below) == 1 and is_container:
        yield from _rows(below[0], parent, depth, deepest)
        return
    names = first.path, run[-1][0].path, _below(parent, first.path)
    yield ModuleRow(*names, depth, len(run), nodes, parameters, len(below) * (depth == deepest))
    for child in below if depth < deepest else ():
        yield from _rows(child, first.path, depth + 1, deepest)


def module_tree(model: Model, module: str, depth: int | None) -> ModuleTree:
    """Without a depth, as deep as fits one screen."""
    modules, wanted = _modules(model), module.replace("/", ".").strip(".")
    roots = [modules[wanted]] if wanted in modules else []
    roots = roots or [outer for path, outer in modules.items() if path.endswith(f".{wanted}")]
    if not roots:
        hint = did_you_mean(wanted, modules) or "; `tree` lists the modules"
        raise GraphdbgError(f"no module matches {module}{hint}")

    def rows(deepest: int, most: int) -> list[ModuleRow]:
        every = (row for root in roots for row in _rows([[root]], "", 0, deepest))
        return [*islice(every, most + 1)]

    if depth is None:
        depth = 1
        while depth <= DEEPEST_MODULE and len(rows(depth + 1, _SCREEN_ROWS)) <= _SCREEN_ROWS:
            depth += 1
    found = rows(depth, MOST_ROWS)
    return ModuleTree(tuple(found[:MOST_ROWS]), len(found) <= MOST_ROWS)
