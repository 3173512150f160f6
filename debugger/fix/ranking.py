"""Orders sites by the harm that each does alone, in an otherwise restored model, for its cost.

Measured that way, one fault cannot hide another. Neighbouring sites are first measured as a block,
and the worst block is split until those that remain are harmless.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...engine.formats.onnx.restoring.sites import Site
from .hazards import Group
from .reasons import impact_reason
from .trials import BlendTrials, Choice

_FAN_OUT = 8
_MOST_SAMPLES = 4  # The worst ones.
_NEGLIGIBLE = 0.25  # The share of the harm allowed that all the unsplit blocks may do.


@dataclass(order=True, frozen=True, slots=True)
class _Block:
    benefit: float  # Its harm, negated, so that the worst is first in a heap.
    error: float = field(compare=False)
    sites: Sequence[Site] = field(compare=False)


class Ranking:
    def __init__(self, trials: BlendTrials) -> None:
        self._trials, self._sites = trials, trials.sites
        side = self._sites.converted
        self._size = max(1, sum(map(side.weight_bytes, side.fixed)))
        self._merits: dict[Group, float] = {}
        self._members: dict[Group, Sequence[Site]] = {}
        self.culprits: list[Group] = []  # Those found so far that miss the goal on their own.
        self.is_done = False

    def ranked(self, chosen: Choice, aim: float) -> list[Group]:
        """The sites that are not chosen, worst first. Only the first call measures."""
        trials = self._trials
        if not self.is_done:
            trials.activity = "measuring the error that each node makes alone"
            allowed = {"l2": aim**2, "classes": aim**2, "top1": 0.0}.get(trials.goal.metric, aim)
            candidates = [site for site in self._sites.all if site not in chosen]
            for block in self._measure(candidates, _NEGLIGIBLE * allowed):
                reason = impact_reason(self._sites, block.sites, block.error)
                group = self._group(block.sites, reason)
                self._merits[group] = block.benefit / self.cost(group)
                self.culprits += [group] * (block.error > aim)
            self.is_done = True
        waiting = [group for group in self._merits if not group.sites <= chosen]
        return sorted(waiting, key=self._merits.__getitem__)

    def halves(self, group: Group) -> list[Group]:
        """Of a block that was never split, as it does harm only along with others."""
        sites = self._members[group]
        parts = sites[: len(sites) // 2], sites[len(sites) // 2 :]
        return [self._group(part, "adds to the errors of others") for part in parts if sites[1:]]

    def _group(self, sites: Sequence[Site], reason: str) -> Group:
        group = Group(frozenset([*sites, *(need for site in sites for need in site.needs)]), reason)
        self._members[group] = sites
        return group

    def cost(self, group: Group) -> float:
        """The share by which the model grows, plus the share of its sites that is restored."""
        added = sum(site.weight_bytes for site in group.sites)
        return added / self._size + len(group.sites) / len(self._sites.all)

    def _measure(self, candidates: Sequence[Site], negligible: float) -> Iterator[_Block]:
        trials, everything = self._trials, frozenset(self._sites.all)
        floor = trials.score(everything).harm
        blocks, first = [_Block(-math.inf, math.inf, candidates)], trials.count
        while blocks and -sum(block.benefit for block in blocks) >= negligible:
            sites = heapq.heappop(blocks).sites
            size = math.ceil(len(sites) / _FAN_OUT) if len(sites) > 2 * _FAN_OUT else 1
            for part in (sites[at : at + size] for at in range(0, len(sites), size)):
                trials.share = 0.85 * min(1, (trials.count - first) / len(candidates))
                score = trials.score(everything.difference(part), trials.samples[:_MOST_SAMPLES])
                block = _Block(floor - score.harm if score.harm > floor else 0.0, score.error, part)
                if len(part) > 1:
                    heapq.heappush(blocks, block)
                else:
                    yield block
        yield from blocks
