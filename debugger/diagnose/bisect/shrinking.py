"""Cuts a faulty model down to a part that is still faulty, and from which no node can go.

    1. the shortest start of the graph    a b c d e f g . . .
    2. the nodes nearest to its end       . . c d . f g . . .
    3. those of them that are needed      . . . d . f g . . .

Each cut is tried, since exposing a tensor can itself keep an optimiser from acting.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence

from ....engine.ir.graph import Node

# Step 3 takes a trial or more for each node, which is too many if the fault needs hundreds.
_MOST_REMOVALS_TRIED = 60


class Shrinker:
    """`nodes` are in execution order, and faulty together."""

    def __init__(self, nodes: Sequence[Node], is_faulty: Callable[[Sequence[Node]], bool]) -> None:
        self.smallest = list(nodes)  # So far.
        self._is_faulty = is_faulty
        self._sound: set[frozenset[Node]] = set()

    def run(self) -> list[Node]:
        if self.smallest:
            self._keep_shortest_start(self.smallest, 0, len(self.smallest))
            self._keep_nearest()
            self._remove_needless()
        return self.smallest

    def _try(self, nodes: Sequence[Node]) -> bool:
        if not nodes or frozenset(nodes) in self._sound:
            return False
        if not self._is_faulty(nodes):
            self._sound.add(frozenset(nodes))
            return False
        self.smallest = sorted(nodes, key=lambda node: node.position)
        return True

    def _keep_shortest_start(self, nodes: Sequence[Node], sound: int, faulty: int) -> None:
        """A binary search between two lengths, of which the outcomes are known."""
        bisect_left(range(sound + 1, faulty), True, key=lambda count: self._try(nodes[:count]))

    def _keep_nearest(self) -> None:
        nodes, count = _by_distance_from_last(self.smallest), 1
        while count < len(nodes) and not self._try(nodes[:count]):
            count *= 2
        self._keep_shortest_start(nodes, count // 2, min(count, len(nodes)))

    def _remove_needless(self) -> None:
        """Tries to do without runs of nodes, then without shorter runs, down to single ones."""
        size, tries_left = max(len(self.smallest) // 4, 1), _MOST_REMOVALS_TRIED
        while size:
            start = 0
            while start < len(self.smallest) - 1 and tries_left:
                tries_left -= 1
                *earlier, last = self.smallest
                if not self._try([*earlier[:start], *earlier[start + size :], last]):
                    start += size
            size //= 2


def _by_distance_from_last(nodes: Sequence[Node]) -> list[Node]:
    """The last node, those that feed it, those that feed them, and so on; then all the others."""
    found, unseen = [nodes[-1]], set(nodes[:-1])
    for node in found:
        for name in node.reads:
            for producer in unseen.intersection(node.graph.producers.get(name, ())):
                unseen.remove(producer)
                found.append(producer)
    return [*found, *(node for node in reversed(nodes) if node in unseen)]
