"""Finds the tensors that share a name with the other side's, but not a meaning.

Such a tensor differs, yet what follows from it agrees, and stops agreeing when it is computed
from the other side's value. A fault that is merely absorbed passes that last test.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ....engine.ir.graph import Graph
from .measured import Measured

_MARGIN = 10


@dataclass(frozen=True, slots=True)
class _Following:
    """The worst of the next matched tensors downstream."""

    total: float
    created: float  # Only if past tolerance.
    is_past: bool

    def __or__(self, other: "_Following") -> "_Following":
        worst = max(self.total, other.total), max(self.created, other.created)
        return _Following(*worst, self.is_past or other.is_past)

    def disowns(self, measured: Measured) -> bool:
        if not measured.is_replaced:
            return not self.is_past
        return _MARGIN * self.total < min(measured.total.relative_l2, self.created, 1)


def find_namesakes(measured: Iterable[Measured]) -> set[tuple[Graph, str]]:
    by_graph: dict[Graph, dict[str, Measured]] = defaultdict(dict)
    # Of two calls, the worse stays.
    for tensor in sorted(measured, key=lambda tensor: tensor.is_past):
        by_graph[tensor.pairs[-1].graph][tensor.name] = tensor
    return {(graph, name) for graph, rows in by_graph.items() for name in _namesakes(graph, rows)}


def _namesakes(graph: Graph, rows: dict[str, Measured]) -> Iterable[str]:
    following: dict[str, _Following] = {}
    outputs = set(graph.outputs)
    for node in reversed(graph.nodes):
        for name in node.outputs:
            row, after = rows.get(name), following.get(name)
            if row and row.is_past and after and name not in outputs and after.disowns(row):
                yield name
            elif row:
                created = row.created if row.is_created_past else 0.0
                after = _Following(row.total.relative_l2, created, row.is_past)
            if after is not None:
                for source in node.reads:
                    following[source] = following.get(source, after) | after
