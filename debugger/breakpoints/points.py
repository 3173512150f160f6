"""Breakpoints, catches, watches and displays. They share one series of numbers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from ...engine.errors import GraphdbgError
from ...engine.ir.graph import Graph, Node
from ...engine.ir.lines import LineStop
from ..lookup.expressions.parsing import Expression, Reference
from ..lookup.names import Symbol
from ..results.breakpoints import PointInfo, PointKind
from ..results.common import NodeInfo
from ..results.notebook import Rows

STOPPING: tuple[PointKind, ...] = ("breakpoint", "catch", "watch")


@dataclass(slots=True, eq=False)
class Point:
    kind: PointKind
    what: str
    expression: Expression | None = None  # What is watched or displayed.
    # The tensors in a watch or display, as they were meant where it was set.
    symbols: dict[Reference, Symbol] = field(default_factory=dict)
    condition: Expression | None = None
    condition_symbols: dict[Reference, Symbol] = field(default_factory=dict)
    function: str | None = None  # The one whose variables it means. With None, any that runs.
    nodes: Sequence[Node] = ()
    lines: Sequence[tuple[Graph, LineStop]] = ()  # For a breakpoint on a line, each of its runs.
    temporary: bool = False
    enabled: bool = True
    id: int = 0
    hits: int = 0
    ignore: int = 0
    passed_at: int | None = None  # The clock of the last hit that was ignored.

    def info(self) -> PointInfo:
        first = NodeInfo.of(self.nodes[0]) if self.nodes else None
        return PointInfo(
            id=self.id,
            kind=self.kind,
            what=self.what,
            condition=self.condition and self.condition.text,
            enabled=self.enabled,
            temporary=self.temporary,
            hits=self.hits,
            ignore=self.ignore,
            nodes=len(self.lines or self.nodes),
            on_line=bool(self.lines),
            first=first,
        )

    def count_hit(self) -> bool:
        """Whether this hit stops the run."""
        self.hits += 1
        stops = not self.ignore
        self.ignore = max(self.ignore - 1, 0)
        return stops


class Breakpoints:
    def __init__(self) -> None:
        self._points: dict[int, Point] = {}
        self._last_id = 0

    def __iter__(self) -> Iterator[Point]:
        return iter(self._points.values())

    def add(self, point: Point) -> Point:
        self._last_id = point.id = self._last_id + 1
        self._points[point.id] = point
        return point

    @contextmanager
    def passing(self, point: Point) -> Iterator[Point]:
        """Has the point for one move, with no number of its own."""
        self._points[point.id] = point
        try:
            yield point
        finally:
            self.remove(point)

    def remove(self, point: Point) -> None:
        self._points.pop(point.id, None)

    def get(self, number: int) -> Point:
        if number not in self._points:
            known = ", ".join(map(str, self._points)) or "none"
            raise GraphdbgError(f"no breakpoint or watch has the number {number} (set: {known})")
        return self._points[number]

    def chosen(self, ids: Sequence[int], *kinds: PointKind) -> list[Point]:
        """Those with these numbers or, given none, all of these kinds."""
        return [*map(self.get, ids)] or [point for point in self if point.kind in kinds]

    def switch(self, ids: Sequence[int], *, enabled: bool) -> tuple[PointInfo, ...]:
        points = self.chosen(ids, *STOPPING)
        for point in points:
            point.enabled = enabled
        return Rows(point.info() for point in points)

    def delete(self, points: list[Point]) -> tuple[PointInfo, ...]:
        for point in points:
            self.remove(point)
        return Rows(point.info() for point in points)

    def enabled(self, kind: PointKind) -> list[Point]:
        return [point for point in self if point.kind == kind and point.enabled]
