"""Who called whom. It is worked out once for each frame, as stacks can be thousands deep."""

from __future__ import annotations

from dataclasses import dataclass

from ....engine.execution.machine import Machine
from ...results.common import Caller


@dataclass(frozen=True, slots=True, eq=False)
class Lineage:
    born: int
    outer: Lineage | None
    callers: tuple[Caller, ...]
    route: int  # Equal for frames with the same enclosing nodes, in whatever iterations.

    def shared_since(self, machine: Machine) -> int:
        """When the innermost frame was entered that the machine has too."""
        frames, own = machine.frames, self
        while own.outer is not None:
            if len(own.callers) < len(frames) and frames[len(own.callers)].born == own.born:
                break
            own = own.outer
        return own.born


class Lineages:
    def __init__(self) -> None:
        self._stack = [Lineage(0, None, (), 0)]  # Of the machine last asked about.
        self._routes: dict[tuple[int, int], int] = {}

    def of(self, machine: Machine, depth: int) -> Lineage:
        frames, stack = machine.frames, self._stack
        del stack[depth + 1 :]
        while stack[-1].born != frames[len(stack) - 1].born:
            stack.pop()
        for at in range(len(stack), depth + 1):
            node, outer = frames[at - 1].node, stack[-1]
            assert node is not None
            callers = (*outer.callers, Caller(node.name, node.index, node.op, frames[at].iteration))
            route = self._routes.setdefault((outer.route, node.index), len(self._routes) + 1)
            stack.append(Lineage(frames[at].born, outer, callers, route))
        return stack[-1]
