"""Finds the first op of the source whose translation is wrong, once an output differs.

Past the fault no values are equal, and before it some tensors just have no twin. So the suspects
are told apart by experiment: their value is put into our run, in place of one of ours. If our
next nodes then give their next values, those two tensors are twins, and they differ.
"""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from .....engine.execution.failures import NodeError
from .....engine.execution.machine import Machine
from .....engine.execution.walk import Observer
from .....engine.ir.graph import Graph, Node
from .....engine.values import Value
from ....tensors.tolerance import Tolerance
from ...fixed import is_fixed
from ..sides import converted
from .hints import are_hinted_twins
from .matching import Matching
from .pool import Held, Pool, pass_node

_THEIR_SUSPECTS, _OUR_SUSPECTS = 40, 80
_NODES_PER_TRIAL = 24
_MOST_TRIALS = 400


@dataclass(frozen=True, slots=True)
class Blame:
    name: str  # Our tensor that should have had the value of `twin`.
    node: Node
    value: Value  # None if the node fails.
    twin: Held
    region: list[Node]  # Our nodes since the last match. None of them, if the export lost the op.
    their_region: list[Node]


@dataclass(frozen=True, slots=True)
class _Site:
    """A tensor of ours, and the machine before the node that writes it or first misreads it."""

    name: str
    node: Node
    value: Value
    before: Machine
    is_operand: bool


def ancestry(graph: Graph, names: Iterable[str], ends: Container[str] = ()) -> list[Node]:
    """The nodes that these tensors come from, back to the `ends`, in execution order."""
    found: set[Node] = set()
    pending = list(names)
    while pending:
        name = pending.pop()
        for node in () if name in ends else graph.producers.get(name, ()):
            if node not in found:
                found.add(node)
                pending += node.reads
    return sorted(found, key=lambda node: node.position)


def _suspects(
    graph: Graph, wrong: list[str], matched: Container[str], proven: set[Node]
) -> list[Node]:
    sizes = {name for node in graph.nodes if node.traits.reads_only for name in node.outputs}
    innocent = set(ancestry(graph, (name for node in proven for name in node.reads), sizes))
    unmatched = ancestry(graph, wrong, matched)
    computing = [node for node in unmatched if not node.is_constant]
    return [node for node in computing if node not in innocent] or computing


class Search:
    def __init__(
        self,
        matching: Matching,
        wrong: dict[str, str],
        tolerance: Tolerance,
        progress: Observer,
    ) -> None:
        """`wrong` has their output for each of ours that differs or is not reached."""
        self._matching, self._wrong = matching, wrong
        self._tolerance, self._progress = tolerance, progress
        self._graph, self._twin = matching.ours.model.graph, matching.theirs.model.graph
        self._matched = matching.matched - wrong.keys()
        self._ours = _suspects(self._graph, [*wrong], self._matched, matching.proven)
        self._theirs = _suspects(
            self._twin, [*wrong.values()], matching.their_matched, matching.their_proven
        )
        self._pool = Pool(tolerance)
        self._trials = 0

    def run(self) -> Blame | None:
        self._collect_theirs()
        sites = self._collect_ours()
        for twin in list(self._pool)[:_THEIR_SUSPECTS]:
            for site in sites:
                if _might_be_twins(site.value, twin.value) and self._are_twins(site, twin):
                    return self._blame(site, twin)
        return None

    def _collect_theirs(self) -> None:
        wanted = set(self._theirs[: _THEIR_SUSPECTS + _NODES_PER_TRIAL])
        machine = self._matching.theirs.restarted()
        with suppress(NodeError):
            while wanted and (node := machine.frames[0].node) is not None:
                results = pass_node(machine, self._progress)
                if node in wanted:
                    wanted.remove(node)
                    self._pool.add(node, results)

    def _collect_ours(self) -> list[_Site]:
        """The suspects' results, and their right operands, where an op may be missing."""
        wanted, sites = set(self._ours[:_OUR_SUSPECTS]), {}
        machine = self._matching.ours.restarted()
        while wanted and (node := machine.frames[0].node) is not None:
            before, results = machine.fork() if node in wanted else machine, None
            with suppress(NodeError):
                results = pass_node(machine, self._progress)
            if node in wanted:
                wanted.remove(node)
                for name in node.reads:
                    if name in self._matched or name in before.inputs:
                        sites.setdefault(name, _Site(name, node, before.read(name), before, True))
                for name in filter(None, node.outputs):
                    sites[name] = _Site(name, node, results and results.get(name), before, False)
            if results is None:
                break
        return list(sites.values())

    def _are_twins(self, site: _Site, twin: Held) -> bool:
        if not site.is_operand:
            if self._wrong.get(site.name) == twin.name:
                return True
            if are_hinted_twins(site.node, twin.node, self._ours, self._theirs):
                return getattr(site.value, "shape", twin.value.shape) == twin.value.shape
        self._trials += 1
        with suppress(NodeError):
            return self._trials <= _MOST_TRIALS and self._mends_what_follows(site, twin)
        return False

    def _mends_what_follows(self, site: _Site, twin: Held) -> bool:
        machine, value = site.before.fork(), converted(twin.value, site.value)
        if site.is_operand:
            machine.frames[0].values[site.name] = value
        else:
            results = {} if site.value is None else pass_node(site.before.fork(), self._progress)
            results[site.name] = value
            machine.complete(0, tuple(results.get(name) for name in site.node.outputs))
        followers = _descendants(twin, self._theirs)
        # By each changed tensor: whether it was computed. Moving a value about proves nothing.
        changed, remaining = {site.name: False}, _NODES_PER_TRIAL
        while remaining and (node := machine.frames[0].node) is not None:
            operands = machine.node_inputs()
            results = pass_node(machine, self._progress)
            if changed.keys().isdisjoint(node.reads):
                continue
            remaining -= 1
            is_computed = not node.traits.moves or any(map(changed.get, node.reads))
            for name, result in results.items():
                changed[name] = is_computed
                for held, _ in self._pool.equal_to(result, operands):
                    is_output = self._wrong.get(name) == held.name
                    is_proof = is_computed and held.is_telling and held.node in followers
                    if is_proof or (is_output and (held is twin or held.node in followers)):
                        return True
        return False

    def _blame(self, site: _Site, twin: Held) -> Blame:
        ours = ancestry(self._graph, [site.name], self._matching.matched)
        ours = [n for n in ours if n is site.node or not is_fixed(n.outputs[0], [self._graph])]
        theirs = ancestry(self._twin, [twin.name], self._matching.their_matched)
        return Blame(
            name=site.name,
            node=site.node,
            value=site.value,
            twin=twin,
            region=[node for node in ours if node in self._ours],
            their_region=[node for node in theirs if node in self._theirs],
        )


def _might_be_twins(value: Value, theirs: Value) -> bool:
    """Their sizes may differ, since a length may be baked in."""
    if not isinstance(value, np.ndarray):
        return value is None
    is_alike = (value.dtype.kind in "biu") == (theirs.dtype.kind in "biu")
    differing = sum(size != other for size, other in zip(value.shape, theirs.shape))
    return is_alike and value.ndim == theirs.ndim and differing <= 2


def _descendants(held: Held, nodes: list[Node]) -> set[Node]:
    names, found = {held.name}, set()
    for node in nodes:
        if not names.isdisjoint(node.reads):
            found.add(node)
            names.update(node.outputs)
    return found
