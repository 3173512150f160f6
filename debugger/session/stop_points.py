"""Sets and lists breakpoints, catches, watches and displays."""

from ...engine.errors import GraphdbgError
from ..breakpoints.points import Point
from ..breakpoints.watching import PENDING, bind_symbols, value_or_reason
from ..results.breakpoints import PointInfo, PointKind, Watched
from ..tensors.nonfinite import KINDS
from .core import SessionCore


class StopPoints(SessionCore):
    def break_(
        self, location: str | None = None, condition: str | None = None, *, temporary: bool = False
    ) -> PointInfo:
        """Stops before each node at a location, by default the current node."""
        state = self._state
        scope = state.scope()
        nodes = state.locations.find(location) if location else [scope.node]
        expression = None if condition is None else state.parse(condition)
        if expression:
            bind_symbols(expression, scope)
        what = location or nodes[0].label
        point = Point("breakpoint", what, expression, nodes=nodes, temporary=temporary)
        return state.points.add(point).info()

    def catch(self, kind: str) -> PointInfo:
        """Stops before a node that creates a `nan` or an `inf`."""
        what = kind.strip().lower()
        if what not in KINDS:
            raise GraphdbgError(f"catch takes nan or inf, not {kind or 'nothing'}")
        points = self._state.points
        same = next((each for each in points.enabled("catch") if each.what == what), None)
        return (same or points.add(Point("catch", what))).info()

    def watch(self, expression: str) -> Watched:
        """Stops after the value changes, or is first computed."""
        return self._follow("watch", expression)

    def display(self, expression: str) -> Watched:
        """Shows the value at every stop."""
        return self._follow("display", expression)

    def _follow(self, kind: PointKind, text: str) -> Watched:
        state = self._state
        expression, scope = state.parse(text), state.scope()
        point = Point(kind, expression.text, expression, bind_symbols(expression, scope))
        value = value_or_reason(point, scope, {})
        # What fails on this node's $in0 may well work on a later node's.
        if not value.available and value.note != PENDING and "$" not in text:
            raise GraphdbgError(value.note)
        return Watched(state.points.add(point).info(), value)

    def ignore(self, id: int, count: int) -> PointInfo:
        """Passes the next `count` hits without stopping."""
        if count < 0:
            raise GraphdbgError(f"the count cannot be negative: {count}")
        point = self._state.points.get(id)
        point.ignore = count
        return point.info()

    def enable(self, *ids: int) -> tuple[PointInfo, ...]:
        return self._switch(ids, enabled=True)

    def disable(self, *ids: int) -> tuple[PointInfo, ...]:
        return self._switch(ids, enabled=False)

    def _switch(self, ids: tuple[int, ...], *, enabled: bool) -> tuple[PointInfo, ...]:
        points = self._chosen(ids, ("breakpoint", "catch", "watch"))
        for point in points:
            point.enabled = enabled
        return tuple(point.info() for point in points)

    def delete(self, *ids: int) -> tuple[PointInfo, ...]:
        """With no number, deletes every breakpoint, catch and watch."""
        return self._remove(self._chosen(ids, ("breakpoint", "catch", "watch")))

    def unwatch(self, *ids: int) -> tuple[PointInfo, ...]:
        """With no number, deletes every watch and display."""
        points = self._chosen(ids, ("watch", "display"))
        if other := next((each for each in points if each.kind in ("breakpoint", "catch")), None):
            raise GraphdbgError(f"{other.id} is a {other.kind}; use `delete {other.id}`")
        return self._remove(points)

    def _remove(self, points: list[Point]) -> tuple[PointInfo, ...]:
        for point in points:
            self._state.points.remove(point)
        return tuple(point.info() for point in points)

    def _chosen(self, ids: tuple[int, ...], kinds: tuple[PointKind, ...]) -> list[Point]:
        points = self._state.points
        return [*map(points.get, ids)] or [point for point in points if point.kind in kinds]

    def breakpoints(self) -> tuple[PointInfo, ...]:
        return tuple(point.info() for point in self._chosen((), ("breakpoint", "catch")))

    def watches(self) -> tuple[Watched, ...]:
        scope = self._state.scope()
        return tuple(
            Watched(point.info(), value_or_reason(point, scope, {}))
            for point in self._chosen((), ("watch", "display"))
        )
