"""Breakpoints, catches, watches and displays, as they are listed."""

from collections.abc import Iterator
from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.records import record
from .common import UNLISTED, NodeInfo, Shown
from .notebook import Block, Displayed, Title

PointKind: TypeAlias = Literal["breakpoint", "catch", "watch", "display"]


@record
class PointInfo(Displayed):
    id: int
    kind: PointKind
    what: str  # The location, `nan` or `inf`, or the expression.
    condition: str | None
    enabled: bool
    temporary: bool
    hits: int
    ignore: int
    nodes: int
    first: NodeInfo | None = field(metadata=UNLISTED)
    on_line: bool = field(default=False, metadata=UNLISTED)  # `nodes` counts the runs of a line.

    def _summary(self) -> Iterator[Block]:
        condition = f" if {self.condition}" if self.condition else ""
        state = "" if self.enabled else " (disabled)"
        yield Title(f"{self.kind.capitalize()} {self.id}: {self.what}{condition}{state}")
        yield f"On {self.nodes:,} nodes" if self.nodes > 1 and not self.on_line else None


@record
class Watched(Displayed):
    point: PointInfo
    value: Shown

    def _summary(self) -> Iterator[Block]:
        yield from self.point._summary()
        yield self.value
