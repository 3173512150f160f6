"""What differs at one place, in words, and the node of each side that shows it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ....engine.ir.graph import Node
from ...lookup.names import listed
from .trail import Computed

SAME_SETTING = "give both sides the same setting"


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


def ops_of(runs: Sequence[Computed]) -> str:
    return listed(list(dict.fromkeys(run.node.op for run in runs)))


def place_of(node: Node | None) -> object:
    """Equal for the same code in each layer."""
    return node and (node.origin.source or unnumbered(node.origin.module) or node)


def unnumbered(text: str) -> str:
    return re.sub(r"(?<=[._])\d+", "", text)
