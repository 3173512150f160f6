"""What a comparison learns about one tensor."""

from dataclasses import dataclass, field
from typing import TypeAlias

from ....engine.ir.graph import Node
from ....engine.values import Value
from ...results.common import Caller
from ...results.comparison import Quantiser
from ...tensors.distances import Distance
from .difference import Difference
from .graph_pairs import GraphPair
from .slips import Site, Slips

# A tensor, after the indices of the nodes that enclose it. Iterations share a key.
Key: TypeAlias = tuple[tuple[int, ...], str]


@dataclass(slots=True)
class Measured:
    """One tensor. Over iterations, the worst errors, and the place where it first went wrong."""

    name: str
    node: Node | None  # None for an output that no node computes.
    frames: tuple[Caller, ...]
    pairs: tuple[GraphPair, ...]  # Outermost first.
    total: Distance
    created: float
    is_past: bool  # By its total error.
    is_created_past: bool
    is_replaced: bool  # Whether the shadow could go on with the other side's value.
    is_masked: bool
    clock: int
    passes: int = 1
    quantiser: Quantiser | None = None
    blamed: Node | None = None  # The quantiser's node, if it creates more than the tensor's own.
    slips: Slips = field(default_factory=dict)  # Kept only to find an impact or a share.
    mends: Slips = field(default_factory=dict)  # Likewise: what takes its weights' rounding away.
    is_rounded: bool = False  # Whether a lower precision accounts for what it creates.
    causes: list["Cause"] = field(default_factory=list)  # Of what it creates, if that is past.
    impact: float | None = None
    is_estimated: bool = False

    @property
    def key(self) -> Key:
        return tuple(caller.index for caller in self.frames), self.name

    def fold(self, later: "Measured") -> None:
        is_worse = later.total.relative_l2 > self.total.relative_l2
        if not self.is_past and (later.is_past or is_worse):
            self.frames, self.clock = later.frames, later.clock
        self.total = later.total if is_worse else self.total
        self.created = max(self.created, later.created)
        self.is_past |= later.is_past
        self.is_created_past |= later.is_created_past
        self.passes += 1
        self.blamed = self.blamed or later.blamed
        self.slips |= later.slips
        self.mends |= later.mends
        self.is_rounded |= later.is_rounded
        self.causes += later.causes


@dataclass(slots=True)
class Cause:
    """One culprit behind one pass of a tensor."""

    difference: Difference
    culprit: Measured | None  # The tensor that it makes, if that has no row of its own.
    region: tuple[Node, ...] | None  # Its nodes on each side, if fewer than the tensor's.
    their_region: tuple[Node, ...] | None
    slips: Slips  # Its own part of the tensor's error.
    mends: dict[Site, Value]  # What our run needs there to be right.
