"""Breakpoints, catches, watches and displays."""

from collections.abc import Sequence

from ...debugger.results.breakpoints import PointInfo, Watched
from .lines import Line, View, counted, joined, line, table
from .styles import DIM, NAME, OP, STRONG
from .tensors import one_line


def _kind(point: PointInfo) -> str:
    return f"temporary {point.kind}" if point.temporary else point.kind


def _what(point: PointInfo) -> Line:
    return line((point.what, NAME), point.condition and line((" if ", DIM), point.condition))


def _state(point: PointInfo) -> Line:
    ignoring = f"ignoring the next {point.ignore}" if point.ignore else None
    return joined([None if point.enabled else ("disabled", DIM), ignoring], ", ")


def show_point(point: PointInfo, view: View) -> list[Line]:
    where = None
    if point.on_line:
        where = line((counted(point.nodes, "run"), DIM))
    elif point.first and point.nodes > 1:
        where = line((f"{point.nodes:,} nodes, the first @{point.first.index}", DIM))
    elif point.first:
        name = point.first.node if point.first.node != point.what else None
        where = joined([(f"@{point.first.index}", DIM), name, (point.first.op, OP)], " ")
    title = (f"{_kind(point)} {point.id}: ", STRONG)
    return [joined([line(title, _what(point)), where, _state(point)])]


def show_watched(watched: Watched, view: View) -> list[Line]:
    return [joined([show_point(watched.point, view)[0], one_line(watched.value, view)])]


def show_points(points: Sequence[PointInfo], view: View) -> list[Line]:
    rows = [
        [str(row.id), _kind(row), _what(row), str(row.nodes or ""), str(row.hits), _state(row)]
        for row in points
    ]
    header = ["id", "kind", "where", "nodes", "hits", ""]
    lines = table(rows, view, header=header, right=[0, 3, 4], names=[2])
    return lines or [line(("no breakpoints", DIM))]


def show_watches(watches: Sequence[Watched], view: View) -> list[Line]:
    rows = [
        [str(point.id), point.kind, _what(point), str(point.hits), _state(point), value]
        for point, value in ((watch.point, one_line(watch.value, view)) for watch in watches)
    ]
    header = ["id", "kind", "expression", "hits", "", "value"]
    return table(rows, view, header=header, right=[0, 3], names=[2]) or [line(("no watches", DIM))]


def show_deleted(points: Sequence[PointInfo], view: View) -> list[Line]:
    deleted = ", ".join(f"{point.kind} {point.id}" for point in points)
    return [line(f"deleted {deleted}" if points else ("there is nothing to delete", DIM))]
