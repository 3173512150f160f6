"""Describes the present position to the user."""

from ...engine.execution.machine import Machine
from ...engine.ir.graph import Node
from ...engine.values import read_only
from ..breakpoints.watching import value_or_reason
from ..lookup.scope import Scope
from ..results.common import NodeInfo, Shown, callers_of
from ..results.stops import InGroup, Stop
from ..state import State


def describe_stop(state: State) -> Stop:
    machine, halt, done = state.now, state.halt, state.timeline.instruction
    scope = Scope(state.timeline, state.names)
    displays = tuple(value_or_reason(point, scope, {}) for point in state.points.enabled("display"))
    node = machine.node
    if node is None:
        outputs = tuple(Shown(name, read_only(value)) for name, value in machine.outputs().items())
        place = None, None, None, None, ()
        return Stop(halt.reason, *place, halt.message, halt.changes, displays, values=outputs)
    return Stop(
        *(halt.reason, node.name, node.index, node.op, done, callers_of(machine)),
        *(halt.message, halt.changes, displays, NodeInfo.of(node)),
        tuple(
            Shown(name, read_only(value), available=bool(name))
            for name, value in zip(node.inputs, machine.node_inputs())
        ),
        *(_around_instruction(machine, done) if done else (None, None)),
        group=_place_in_group(state, node) if state.fuse else None,
    )


def _place_in_group(state: State, node: Node) -> InGroup | None:
    group = state.plan.group_of.get(node)
    if group is None:
        return None
    done = sum(each.position < node.position for each in group.nodes)
    return InGroup(group.number, group.ops, done)


def _around_instruction(machine: Machine, done: int) -> tuple[Shown, str | None]:
    from ...engine.formats.program.listing import list_trace

    assert machine.node is not None
    trace = machine.trace()
    lines = list_trace(machine.node, trace).lines
    last = Shown(lines[done - 1].text, read_only(trace.instructions[done - 1].results[0].value))
    return last, lines[done].text if done < len(lines) else None
