"""Finds the few nodes whose rounding does real harm, among the many that each add a little.

To read a tensor, it must be made an output, which an engine may then compute in full precision. So
nothing is read: right values are forced in, and the outputs show whether that mends them.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

from ....engine.ir.graph import Node
from ..parts.reference import Reference
from ..parts.trials import fewest

# Errors add up as their squares do, and these are shares of the square.
_HARMFUL, _NEARLY_ALL = 0.25, 0.8
_AMPLIFIED = 0.02  # No node adds this much by rounding its own result.
_LONGEST_ARITHMETIC = 12


class Harm(NamedTuple):
    forced: Sequence[Node]  # Given their right results, ...
    left: float  # ... the outputs are still this far off.
    nodes: Sequence[Node]  # The same, with the arithmetic that leads up to them.


class Forcing:
    """`error_with` says how far off the outputs are when some nodes are given the right results."""

    def __init__(
        self, reference: Reference, error: float, error_with: Callable[[Collection[Node]], float]
    ) -> None:
        self._reference, self._error = reference, error
        self._error_with = cache(lambda nodes: error_with(nodes) if nodes else error)

    def deciders(self) -> Harm | None:
        """The nodes that turn a float into the wrong integer or truth value."""
        deciders, error = self._reference.deciders, self._error
        gain = error**2 - self._error_with(frozenset(deciders)) ** 2
        if not gain >= _HARMFUL * error**2:
            return None
        enough = error**2 - _NEARLY_ALL * gain
        forced = fewest(deciders, lambda some: self._error_with(frozenset(some)) ** 2 <= enough)
        nodes = {before for node in forced for before in self._arithmetic(node)}
        return Harm(_in_order(forced), self._error_with(frozenset(forced)), _in_order(nodes))

    def amplifier(self, nodes: Sequence[Node], known: Harm | None) -> Harm | None:
        """One more, at which the error falls by half as more and more nodes are forced."""
        forced = known.forced if known else ()

        def error_after(count: int) -> float:
            return self._error_with(frozenset([*forced, *nodes[:count]]))

        if (error := error_after(0)) < _AMPLIFIED:
            return None
        at = bisect_left(range(1, len(nodes)), True, key=lambda n: error_after(n) < error / 2)
        if not max(_AMPLIFIED, 2 * error_after(at + 1)) < error_after(at) < 2 * error:
            return None
        left = self._error_with(frozenset(forced := [*forced, nodes[at]]))
        if left**2 > (1 - _HARMFUL) * error**2:
            return None
        return Harm(
            _in_order(forced), left, _in_order({*(known.nodes if known else ()), nodes[at]})
        )

    def _arithmetic(self, decider: Node) -> list[Node]:
        """It and the nodes that compute its floats, unless those are much of the model."""
        found = [decider]
        for node in found:
            for name in self._reference.floats.intersection(node.reads):
                producers = node.graph.producers.get(name, ())
                found += [one for one in producers if one not in found and not one.is_constant]
            if len(found) > _LONGEST_ARITHMETIC:
                return [decider]
        return found


def _in_order(nodes: Collection[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: node.position)
