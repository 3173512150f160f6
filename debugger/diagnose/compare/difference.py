"""What differs at one place, in words, and the node of each side that shows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ....engine.ir.graph import Node
from ...lookup.names import listed
from .trail import Computed

SETTING, CONSTANT, PADDING = "A setting differs", "A constant differs", "The padding differs"
TRANSPOSED = "A weight is transposed"
_TITLES = {
    "diverge": "The results differ",
    "mode": "One side is in training mode",
    "weights": "A weight differs",
}


@dataclass(frozen=True, slots=True)
class Difference:
    text: str
    node: Node | None  # None if nothing on this side is to blame.
    their_node: Node | None
    kind: Literal["diverge", "mode", "weights"] = "diverge"
    cure: str | None = None
    likeness: object = None  # Equal for the places that have one cause. By default, the text.
    weight: str | None = None
    region: tuple[Node, ...] | None = None  # Ours, if it is not that of the culprit's runs.
    may_be_rounding: bool = False  # It is no fault of its own unless it does much of the harm.
    title: str = ""  # What differs, in a few words, if more can be said than its kind does.

    @property
    def headline(self) -> str:
        return self.title or _TITLES[self.kind]


def stale_statistics(text: str, node: Node | None, their_node: Node | None) -> Difference:
    cure = "save or export both sides from the same state, after training has ended"
    title = "A norm's statistics are stale"
    return Difference(text, node, their_node, "weights", cure, "statistics", title=title)


def ops_of(runs: Sequence[Computed]) -> str:
    return listed(list(dict.fromkeys(run.node.op for run in runs)))


def place_of(node: Node | None) -> object:
    """Equal for the same code in each layer."""
    return node and (node.origin.source or unnumbered(node.origin.module) or node)


def unnumbered(text: str) -> str:
    return re.sub(r"(?<=[._])\d+", "", text)
