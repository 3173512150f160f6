"""What `backtrace` lists: the running calls of Python, and the bodies around them."""

from typing import NamedTuple

from ...engine.execution.machine import Machine
from ...engine.ir.origin import LineRun
from ..results.stops import Halt


class Level(NamedTuple):
    depth: int  # Of the machine's frame.
    line: LineRun | None


def line_of_node(machine: Machine) -> LineRun | None:
    """The innermost line that the current node is part of."""
    node = machine.node
    if node is None or not node.origin.stack:
        return None
    return node.graph.lines.at(node.position)


def standing_line(machine: Machine, halt: Halt) -> LineRun | None:
    """The line that the user stands at. The calls that it is about to make have not begun."""
    if halt.line is not None:
        return halt.line
    line = line_of_node(machine)
    return [*line.outwards()][-1] if line and halt.reason == "start" else line


def python_levels(machine: Machine, halt: Halt) -> list[Level]:
    line = standing_line(machine, halt)
    return [Level(machine.depth, outer) for outer in (line.outwards() if line else [None])]


def level_at(machine: Machine, halt: Halt, number: int) -> Level:
    inner = python_levels(machine, halt)
    is_inner = number < len(inner)
    return inner[number] if is_inner else Level(machine.depth + len(inner) - 1 - number, None)
