"""A graph as the lines of Python that made it: where each starts, and where each call ends.

Several lines may start before one node, such as a line that calls a module and the first line of
that module. They are kept in the order in which Python meets them.
"""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

from .origin import LineRun, NodeOrigin, PythonCall, Source, is_inside_torch
from .variables import HeldTensor


class _Node(Protocol):
    op: str
    origin: NodeOrigin

    @property
    def is_constant(self) -> bool: ...


class LineStop(NamedTuple):
    position: int  # Of the node that runs next. After the last, the number of nodes.
    line: LineRun


class Lines:
    def __init__(self, nodes: Sequence[_Node], position_of: Callable[[str], int | None]) -> None:
        self._position_of = position_of
        self.is_recorded = any(node.origin.line_run for node in nodes)
        found = _recorded(nodes) if self.is_recorded else _inferred(nodes)
        self._by_position: list[LineRun | None] = []
        self.stops: list[LineStop] = []
        self.ends: dict[PythonCall, int] = {}  # The position after each call's last node.
        self._endings: dict[int, list[LineRun]] = {}  # By that position, innermost first.
        self._orders: dict[LineRun, int] = {}
        last: LineRun | None = None
        for position, line in enumerate(found):
            if line is not None and line is not last:
                self._pass(position, last, line)
                last = line
            self._by_position.append(last)
        self._pass(len(nodes), last, None)
        self._by_position.append(None)

    def _pass(self, position: int, left: LineRun | None, entered: LineRun | None) -> None:
        lines = list(entered.outwards()) if entered else []
        running = {line.call for line in lines}
        for line in left.outwards() if left else ():
            if line.call in running:
                break
            self.ends[line.call] = position
            if ending := line.call.ending:
                self._endings.setdefault(position, []).append(ending)
                self._add(position, ending)
        for line in reversed(lines):
            self._add(position, line)

    def _add(self, position: int, line: LineRun) -> None:
        if line.start is None and line not in self._orders:
            self._orders[line] = len(self.stops)
            self.stops.append(LineStop(position, line))

    def at(self, position: int) -> LineRun | None:
        """The innermost line of the node there."""
        return self._by_position[position]

    def in_sight(self, position: int) -> list[LineRun]:
        """The last lines of the calls that have just ended, then the node's; innermost first."""
        line = self.at(position)
        return [*self._endings.get(position, ()), *(line.outwards() if line else ())]

    def rank(self, position: int, line: LineRun | None) -> float:
        """Where a line stands among the stops. It is a whole number only at one of them.

        With no line, that is just before the node, after every line that starts there.
        """
        if line is None:
            return bisect_right(self.stops, position, key=_position) - 0.5
        if (order := self._orders.get(line)) is not None and self.stops[order].position == position:
            return order
        endings = self._endings.get(position, [])
        passed = endings[: endings.index(line)] if line in endings else endings
        earlier = bisect_left(self.stops, position, key=_position)
        return earlier + sum(ending in self._orders for ending in passed) - 0.5

    @cached_property
    def variable_of(self) -> dict[str, str]:
        """For each tensor, the first variable that holds it in a call that made it."""
        found: dict[str, str] = {}
        starts: dict[PythonCall, int] = {}
        seen: set[tuple[PythonCall, HeldTensor]] = set()
        visited: set[int] = set()
        for position in range(len(self._by_position)) if self.is_recorded else ():
            for line in self.in_sight(position):
                if id(line.variables) in visited:
                    continue
                visited.add(id(line.variables))
                start = starts.setdefault(line.call, position)
                for name, held in line.variables.items():
                    if isinstance(held, HeldTensor) and (line.call, held) not in seen:
                        seen.add((line.call, held))
                        for tensor, _ in held.versions:
                            made_at = self._position_of(tensor)
                            if made_at is not None and made_at >= start:
                                found.setdefault(tensor, name)
        return found


def _position(stop: LineStop) -> int:
    return stop.position


def _recorded(nodes: Sequence[_Node]) -> Iterator[LineRun | None]:
    """The gradient of a line is a run of its own, in calls of its own.

    Its variables are those from after the line, whose gradients are the ones that come in.
    """
    mirrored: dict[object, LineRun] = {}  # By line and by call, for the node before.
    for node in nodes:
        line = node.origin.line_run
        if line and node.origin.gradient_of:
            earlier, mirrored, mirror = mirrored, {}, None
            for forward in reversed(list(line.outwards())):
                call, first = forward.call, forward.start or forward
                if first in earlier:
                    mirror = earlier[first]
                else:
                    again = earlier[call].call if call in earlier else replace(call, ending=None)
                    again.caller = mirror
                    mirror = LineRun(again, forward.source, first.afterwards or first.variables)
                mirrored[first] = mirrored[call] = mirror
            line = mirror
        yield line


@dataclass(slots=True)
class _Running:
    """A frame of an exporter's stack trace."""

    line: LineRun
    callee: str = ""  # The module that its line has called.
    lap: dict[int, tuple[LineRun, str]] = field(default_factory=dict)  # Each line's first op.


def _inferred(nodes: Sequence[_Node]) -> Iterator[LineRun | None]:
    """An export keeps stack traces, but not when a line runs again. That is told from repeats."""
    running: list[_Running] = []
    for node in nodes:
        stack, modules = node.origin.stack, node.origin.modules
        if len(modules) != len(stack):
            modules = ("",) * len(stack)
        frames = zip(stack, modules, (*modules[1:], ""))
        own = [] if node.is_constant else [x for x in frames if _is_users(x[0])]
        for depth, (source, module, callee) in enumerate(own):
            frame = running[depth] if depth < len(running) else None
            same = frame and (frame.line.source.file, frame.line.call.module)
            if frame is None or same != (source.file, module):
                call = PythonCall("forward", module, running[depth - 1].line if depth else None)
                running[depth:] = [frame := _Running(LineRun(call, source))]
                frame.lap[source.line] = frame.line, node.op
            elif source.line != frame.line.source.line or _loops(source, frame.callee, callee):
                first, op = frame.lap.get(source.line, (None, None))
                if first and (op == node.op or source.line == frame.line.source.line):
                    frame.lap, first = {}, None
                frame.line = LineRun(frame.line.call, source, start=first)
                frame.lap.setdefault(source.line, (frame.line, node.op))
                del running[depth + 1 :]
            frame.callee = callee or frame.callee
        if own:
            del running[len(own) :]
        yield running[-1].line if own else None


def _is_users(source: Source) -> bool:
    """The body of a `cond` has frames of code that torch.fx has generated."""
    return not is_inside_torch(source.file) and not source.file.startswith("<eval_with_key>")


def _loops(source: Source, called: str, calls: str) -> bool:
    """Whether a line such as `x = block(x)` has gone on to another module that it does not name."""
    if not called or not calls or called == calls:
        return False
    names = (
        [part for part in path.split(".") if not part.isdecimal()][-1:] for path in (called, calls)
    )
    return not any(
        re.search(rf"\.{re.escape(name)}\b", source.code) for last in names for name in last
    )
