"""Lists the running calls and bodies, and goes into a call that is about to begin."""

from dataclasses import replace

from ...engine.execution.frames import Frame
from ...engine.ir.origin import LineRun
from ..lookup.levels import Level, line_of_node, python_levels, standing_line
from ..results.common import NodeInfo
from ..results.stops import FrameInfo
from ..run import Run


def backtrace(run: Run, selected: int) -> tuple[FrameInfo, ...]:
    machine = run.now
    levels = python_levels(machine, run.halt)
    levels += [Level(depth, None) for depth in reversed(range(machine.depth))]
    return tuple(
        _frame_info(number, machine.frames[depth], line, is_selected=number == selected)
        for number, (depth, line) in enumerate(levels)
    )


def _frame_info(level: int, frame: Frame, line: LineRun | None, *, is_selected: bool) -> FrameInfo:
    node = frame.node
    return FrameInfo(
        level=level,
        graph=frame.graph.name,
        node=node and node.name,
        op=node and node.op,
        iteration=frame.iteration,
        selected=is_selected,
        at=node and NodeInfo.of(node),
        function=line and line.call.function,
        module=line.call.module if line else node.origin.module if node else "",
        source=line.source if line else node and node.origin.source,
    )


def enter_call(run: Run) -> bool:
    """Stands at the first line of the call that the present line is about to make, if any."""
    standing, inner = standing_line(run.now, run.halt), line_of_node(run.now)
    for line in inner.outwards() if inner and standing else ():
        if line.call.caller and standing and line.call.caller.call is standing.call:
            reason = "step" if run.halt.reason == "start" else run.halt.reason
            run.halt = replace(run.halt, reason=reason, line=line)
            return True
    return False
