"""Folds a model into a tree of boxes, of which none holds more than a screenful.

A box is a node, or a set of them: a module, a stack of like modules, a body, a fused group, the
constants and shape plumbing of a module, the loose nodes beside a stack, or a range cut from a
long list.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import Literal, TypeAlias

from ...engine.fusion.plan import Group
from ...engine.ir.graph import Graph, Node
from ...engine.ir.origin import lineage
from ..structure.listing import plumbing
from ..structure.modules import like_modules
from ..target import Target

MOST_CHILDREN = 64
_RANGE = 25  # The boxes in a range, and the ranges in a larger one.
_MOST_PORTS = 5
_MOST_LOOSE = 5

Kind: TypeAlias = Literal[
    "node", "module", "stack", "body", "fused", "plumbing", "loose", "range", "input", "output"
]


@dataclass(eq=False, slots=True)
class Box:
    kind: Kind
    name: str = ""  # For a module or a stack, its whole path.
    children: list[Box] = field(default_factory=list)
    node: Node | None = None
    tensors: tuple[str, ...] = ()  # Of an input or an output.
    parent: Box | None = None


class Folding:
    def __init__(self, target: Target) -> None:
        model = target.running
        self.nodes = [Box("node", node=node) for node in model.nodes]
        self.graphs = {graph: Box("body", graph.name) for graph in model.graphs}
        self.root = self.graphs[model.graph]
        self._stacks = like_modules(model)
        self._fused = target.plan.group_of if target.options.fuse else {}
        placed = {model.graph}  # A function stands inside the first node that calls it.
        for graph, box in self.graphs.items():
            inside = _in_ranges(self._fold(graph))
            box.children = [*_ports("input", graph), *inside, *_ports("output", graph)]
            for node in graph.nodes:
                for role, body in node.bodies.items():
                    if body not in placed:
                        placed.add(body)
                        self.graphs[body].name = role
                        self.nodes[node.index].children.append(self.graphs[body])
        for box in self.boxes():
            for child in box.children:
                child.parent = box

    def boxes(self) -> list[Box]:
        """Every box, each after the one that holds it."""
        found = [self.root]
        for box in found:
            found += box.children
        return found

    def _fold(self, graph: Graph) -> list[Box]:
        top, homes, hidden = Box("module"), _homes(graph), plumbing(graph)
        modules = {"": top}
        sets: dict[Group | str, Box] = {}

        def module(path: str) -> Box:
            if path not in modules:
                paths = lineage(path)
                modules[path] = Box("module", path)
                module(paths[-2] if len(paths) > 1 else "").children.append(modules[path])
            return modules[path]

        for node in homes:
            group = self._fused.get(node)
            if group and len(group.ops) > 1:
                if group not in sets:
                    sets[group] = Box("fused", "+".join(group.ops))
                    module(_common([homes[n] for n in group.nodes])).children.append(sets[group])
                holder = sets[group]
            elif node.position in hidden:
                if (path := homes[node]) not in sets:
                    sets[path] = Box("plumbing", "constants, sizes")
                    module(path).children.append(sets[path])
                holder = sets[path]
            else:
                holder = module(homes[node])
            holder.children.append(self.nodes[node.index])
        return self._tidy_children(top)

    def _tidy_children(self, box: Box) -> list[Box]:
        children = [*self._stacked([self._tidy(child) for child in box.children])]
        if all(child.kind != "stack" for child in children):
            return children
        # The many nodes that make a mask would push the layers off the screen.
        tidy: list[Box] = []
        own = set(box.children)
        for _, run in groupby(children, lambda child: child.kind == "stack"):
            beside = [*run]
            loose = [child for child in beside if child.node and child in own]
            if _MOST_LOOSE < len(loose) <= MOST_CHILDREN:
                beside = [Box("loose", "", loose), *(b for b in beside if b not in loose)]
            tidy += beside
        return tidy

    def _tidy(self, box: Box) -> Box:
        """A box that holds only one other gives way to it."""
        if box.kind == "node":
            return box
        box.children = _in_ranges(self._tidy_children(box))
        if len(box.children) > 1:
            return box
        (only,) = box.children
        if box.name in self._stacks and only.kind == "module":
            box.children = only.children
            return box
        return box if box.kind == "plumbing" else only

    def _stacked(self, boxes: Sequence[Box]) -> Iterator[Box]:
        """Like modules become one stack, which stands where the first of them stood."""
        runs: dict[object, list[Box]] = {}
        for box in boxes:
            first = self._stacks.get(box.name) if box.kind == "module" else None
            runs.setdefault(first or box, []).append(box)
        for run in runs.values():
            for start in range(0, len(run), MOST_CHILDREN):
                members = run[start : start + MOST_CHILDREN]
                stem = members[0].name.rstrip("0123456789").rstrip(".")
                yield Box("stack", stem, members) if len(members) > 1 else members[0]


def _from_weights_alone(graph: Graph) -> set[Node]:
    """The nodes whose results are weights in another form, such as a dequantised matrix."""
    fixed, nodes = {*graph.constants}, set()
    for node in graph.nodes:
        if fixed.issuperset(node.reads):
            fixed.update(node.outputs)
            nodes.add(node)
    return nodes


def _homes(graph: Graph) -> dict[Node, str]:
    """Each node's module, with the nodes in the order in which they are drawn.

    Converters add nodes that prepare a weight or cast a tensor, anywhere and in no module. Such a
    node goes with those that read it, or else with the one that it reads.
    """
    homes = {node: node.origin.module for node in graph.nodes}
    moments = {node: node.position for node in graph.nodes}
    preparing = _from_weights_alone(graph)
    for node in reversed(graph.nodes if graph.in_order else []):
        if node in preparing or (node.traits.recodes and not homes[node]):
            near = [reader for name in node.outputs for reader in graph.consumers.get(name, ())]
            near = near or [w for name in node.inputs[:1] for w in graph.producers.get(name, ())]
            homes[node] = homes[node] or _common([homes[other] for other in near])
            moments[node] = min((moments[other] for other in near), default=node.position)
    return {node: homes[node] for node in sorted(graph.nodes, key=moments.__getitem__)}


def _common(paths: Sequence[str]) -> str:
    levels = zip(*map(lineage, set(paths)))
    shared = [level[0] for level in takewhile(lambda level: len({*level}) == 1, levels)]
    return shared[-1] if shared else ""


def _in_ranges(boxes: list[Box]) -> list[Box]:
    most = MOST_CHILDREN
    while len(boxes) > most:
        cuts = (boxes[start : start + _RANGE] for start in range(0, len(boxes), _RANGE))
        boxes = [Box("range", "", cut) if len(cut) > 1 else cut[0] for cut in cuts]
        most = _RANGE
    return boxes


def _ports(kind: Kind, graph: Graph) -> list[Box]:
    """Many inputs or outputs share boxes: by their first word, or else all the last ones."""
    names = graph.outputs if kind == "output" else graph.inputs
    names = [name for name in names if kind == "output" or name not in graph.constants]
    sets = [[name] for name in names]
    if len(sets) > _MOST_PORTS:
        sets = [[*run] for _, run in groupby(names, lambda name: re.split(r"[.\d]", name)[0])]
    if len(sets) > _MOST_PORTS:
        sets[_MOST_PORTS - 1 :] = [[name for run in sets[_MOST_PORTS - 1 :] for name in run]]
    return [Box(kind, run[0], tensors=tuple(run)) for run in sets]
