"""Makes breakpoints, catches and watches from what the user typed, and checks them."""

from ...engine.errors import GraphdbgError
from ..lookup.scope import Scope
from ..results.breakpoints import PointInfo, PointKind, Watched
from ..target import Target
from ..tensors.nonfinite import KINDS
from .points import Breakpoints, Point
from .watching import PENDING, bind_symbols, function_meant, value_or_reason


def breakpoint_at(target: Target, scope: Scope, location: str | None, when: str | None) -> Point:
    if location and (line := target.locations.source_line(location)):
        nodes = [node for graph, (at, _) in line.runs for node in graph.nodes[at : at + 1]]
        point = Point("breakpoint", line.text, nodes=nodes, lines=line.runs)
    else:
        nodes = target.locations.find(location) if location else [scope.node]
        point = Point("breakpoint", location or nodes[0].label, nodes=nodes)
    set_condition(target, scope, point, when)
    return point


def set_condition(target: Target, scope: Scope, point: Point, when: str | None) -> None:
    """None removes the condition. One that is refused leaves the old one in force."""
    if when is not None and point.kind == "display":
        raise GraphdbgError(f"{point.id} is a display, which stops nothing and has no condition")
    condition = None if when is None else target.parse(when)
    point.condition_symbols = bind_symbols(condition, scope) if condition else {}
    point.condition = condition


def clear(
    target: Target, points: Breakpoints, scope: Scope, location: str | None
) -> tuple[PointInfo, ...]:
    """Deletes each breakpoint that has a node at the location, whatever others it has."""
    line = target.locations.source_line(location) if location else None
    there = [point for point in points if line and point.lines == line.runs]
    if not there:
        nodes = set(target.locations.find(location) if location else [scope.node])
        there = [point for point in points if not nodes.isdisjoint(point.nodes)]
    if not there:
        raise GraphdbgError(f"there is no breakpoint at {location or scope.node.label}")
    return points.delete(there)


def catch(points: Breakpoints, kind: str) -> PointInfo:
    what = kind.strip().lower()
    if what not in KINDS:
        raise GraphdbgError(f"catch takes nan or inf, not {kind or 'nothing'}")
    same = next(
        (point for point in points.enabled("catch") if point.what == what and not point.condition),
        None,
    )
    return (same or points.add(Point("catch", what))).info()


def follow(
    target: Target,
    points: Breakpoints,
    scope: Scope,
    kind: PointKind,
    text: str,
    when: str | None = None,
) -> Watched:
    """Adds a watch or a display."""
    expression = target.parse(target.names.meant(text))
    point = Point(kind, expression.text, expression, bind_symbols(expression, scope))
    point.function = function_meant(point, scope)
    set_condition(target, scope, point, when)
    value = value_or_reason(point, scope)
    # What fails on this node's $in0 may well work on a later node's.
    if not value.available and value.note != PENDING and "$" not in text:
        raise GraphdbgError(value.note)
    return Watched(points.add(point).info(), value)


def unwatch(points: Breakpoints, ids: tuple[int, ...]) -> tuple[PointInfo, ...]:
    chosen = points.chosen(ids, "watch", "display")
    if other := next((point for point in chosen if point.kind in ("breakpoint", "catch")), None):
        raise GraphdbgError(f"{other.id} is a {other.kind}; use `delete {other.id}`")
    return points.delete(chosen)
