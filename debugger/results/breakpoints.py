"""Breakpoints, catches, watches and displays, as they are listed."""

from dataclasses import field
from typing import Literal, TypeAlias

from ...engine.records import record
from .common import UNLISTED, NodeInfo, Shown
from .notebook import Displayed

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


@record
class Watched(Displayed):
    point: PointInfo
    value: Shown
