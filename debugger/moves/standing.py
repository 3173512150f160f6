"""Describes the present position to the user."""

import re

from ...engine.execution.machine import Machine
from ...engine.formats.program.listing import list_trace
from ...engine.generation.loop import Looped
from ...engine.ir.graph import Node
from ...engine.ir.origin import LineRun, NodeOrigin
from ...engine.ir.variables import HeldTensor
from ...engine.values import read_only
from ..breakpoints.points import Breakpoints, Point
from ..breakpoints.triggers import rank_of
from ..breakpoints.watching import INTERRUPTED, value_or_reason
from ..diagnose.scan.fidelity import judge_recording
from ..lookup.levels import line_of_node
from ..lookup.scope import Scope
from ..lookup.showing import shown_variables
from ..results.common import NodeInfo, Shown, callers_of
from ..results.stops import InGroup, Position, Stop
from ..run import Run


def describe_stop(run: Run, points: Breakpoints) -> Stop:
    machine, halt, done = run.now, run.halt, run.timeline.instruction
    node, scope = machine.node, run.scope()
    inputs = node and machine.node_inputs(packed=True)
    named = [*zip(node.inputs, inputs or ())] if node else machine.outputs().items()
    graph = node.graph if node else machine.model.graph
    line = scope.line if halt.line or scope.line is not line_of_node(machine) else None
    origin = node.origin if node else NodeOrigin()
    last, following = _around_instruction(machine, done) if node and done else (None, None)
    return Stop(
        reason=halt.reason,
        node=node and node.name,
        index=node and node.index,
        op=node and node.op,
        instruction=node and done,
        frames=callers_of(machine),
        message=halt.message,
        changes=halt.changes,
        displays=tuple(_displayed(point, scope) for point in points.enabled("display")),
        at=node and NodeInfo.of(node),
        values=tuple(Shown.from_held(graph, name, value) for name, value in named),
        last_instruction=last,
        next_instruction=following,
        group=_place_in_group(run, node) if node and run.target.options.fuse else None,
        problems=tuple(
            found.message for found in run.target.problems if node and found.index == node.index
        ),
        advice=run.size_advice(machine) if halt.reason == "error" else None,
        texts=() if node else tuple(row for row in _generated(run) if isinstance(row, str)),
        source=line.source if line else origin.source,
        module=line.call.module if line else origin.module,
        function=line and line.call.function,
        variables=_line_variables(scope, line) if line else (),
        held_by=tuple(_holder(scope, name) for name, _ in named),
        warnings=(*halt.warnings, *_doubts(run)),
    )


def _doubts(run: Run) -> list[str]:
    has_ended = run.now.finished or run.halt.reason == "error"
    findings = judge_recording(run.now).findings if has_ended else ()
    return [f"{finding.headline.lower()}: {finding.message}" for finding in findings]


def _generated(run: Run) -> list[str | tuple[int, ...]]:
    """The new tokens of each row: as text, or without a tokenizer as ids."""
    loop, spell = run.target.generation.loop, run.target.generation.companions.spell
    tokens = loop and loop.tokens_so_far(run.now)
    is_usable = tokens is not None and tokens.ndim == 2 and tokens.size  # An edit may be anything.
    rows = tokens.astype(int).tolist() if tokens is not None and is_usable else []
    return [tuple(row) if (text := spell(row)) is None else text for row in rows]


def _displayed(point: Point, scope: Scope) -> Shown:
    """Ctrl-C gives up the display alone, since the move before it has been made."""
    try:
        return value_or_reason(point, scope)
    except KeyboardInterrupt:
        return Shown(point.what, note=INTERRUPTED, available=False)


def describe_position(run: Run) -> Position:
    machine = run.now
    is_in_loop = isinstance(machine.model, Looped) and len(machine.frames) > 1
    node, root = machine.node, machine.frames[is_in_loop]
    return Position(
        node=node and node.label,
        op=node and node.op,
        instruction=run.timeline.instruction,
        done=root.position,
        total=len(root.graph.nodes),
        frames=tuple(
            caller.label + ("" if iteration is None else f"[{iteration}]")
            for caller, iteration in machine.callers()
        ),
        edits=len(machine.edits),
        failed=run.halt.reason == "error",
        clock=machine.clock,
        generated=next(iter(_generated(run)), None),
    )


def _line_variables(scope: Scope, line: LineRun) -> tuple[Shown, ...]:
    """Those that the line before it has bound, and those that it names."""
    stops = scope.machine.frames[scope.depth].graph.lines.stops
    rank = rank_of(line, scope.machine)
    earlier = (stops[at].line for at in range(int(rank + 0.5) - 1, -1, -1))
    before = next((one.variables for one in earlier if one.call is line.call), {})
    named = set(re.findall(r"(?<![\w.])\w+", line.source.code))
    bound = {
        name
        for name, held in line.variables.items()
        if before and (name not in before or not _is_as_before(held, before[name]))
    }
    return tuple(x for x in shown_variables(scope, named | bound) if x.available)


def _is_as_before(held: object, before: object) -> bool:
    """A list is copied at every line, so its changes are not looked for."""
    return held is before or not isinstance(held, HeldTensor | int | float)


def _holder(scope: Scope, tensor: str) -> str | None:
    variables = scope.variables
    for name, held in variables.all().items():
        if isinstance(held, HeldTensor) and variables.version(held).name == tensor:
            return name
    return None


def _place_in_group(run: Run, node: Node) -> InGroup | None:
    group = run.target.plan.group_of.get(node)
    if group is None:
        return None
    done = sum(member.position < node.position for member in group.nodes)
    return InGroup(group.number, group.ops, done)


def _around_instruction(machine: Machine, done: int) -> tuple[Shown, str | None]:
    assert machine.node is not None
    trace = machine.trace()
    lines = list_trace(machine.node, trace).lines
    last = Shown(lines[done - 1].text, read_only(trace.instructions[done - 1].results[0].value))
    return last, lines[done].text if done < len(lines) else None
