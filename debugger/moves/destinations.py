"""The moves that head for a place: `continue`, `finish`, `until`, `goto` and `restart`."""

from dataclasses import replace

from ...engine.errors import GraphdbgError
from ...engine.execution.machine import Machine
from ...engine.ir.control import Enter
from ...engine.ir.graph import Node
from ...engine.ir.origin import lineage
from ..breakpoints.points import Breakpoints
from ..breakpoints.setting import breakpoint_at
from ..lookup.names import Symbol
from ..lookup.scope import Scope
from ..results.stops import Halt
from ..run import Run
from .lines import finish_call
from .stepping import Arrived, at_most_deep, run_forward, stepping_over


def restart(run: Run) -> Halt:
    run.timeline.rewind(run.now.restarted())
    return Halt("start")


def finish(run: Run, points: Breakpoints, scope: Scope) -> Halt:
    if run.timeline.instruction is not None and not scope.frames_up:
        return run_forward(run, points, at_most_deep(scope.depth))
    if scope.line is not None:
        return finish_call(run, points, scope.line)
    module = run.now.node.origin.module if run.now.node else ""
    if module and run.model.format.own_kernels and not scope.depth:  # Only PyTorch's layers call.
        return run_forward(run, points, _outside(module))
    return run_forward(run, points, at_most_deep(scope.depth - 1), set())


def _outside(module: str) -> Arrived:
    return lambda machine: bool(machine.node and module not in lineage(machine.node.origin.module))


def continue_(run: Run, points: Breakpoints, count: int | None) -> Halt:
    """With a count, the points that caused the present stop first pass `count - 1` hits."""
    causes = {*run.halt.points, *(change.id for change in run.halt.changes)}
    for point in points:
        if count is not None and point.id in causes:
            point.ignore = max(count - 1, 0)
    return run_forward(run, points, None, set())


def until_further(run: Run, points: Breakpoints) -> Halt:
    """Like `next`, but a loop's way back, or a jump back, is followed to the loop's end."""
    start, depth, is_level = run.now.node, run.now.depth, stepping_over(run)

    def is_further(machine: Machine) -> bool:
        node = machine.node
        assert node is not None and start is not None
        is_behind = node.graph is start.graph and node.position <= start.position
        return is_level(machine) and (machine.depth < depth or not is_behind)

    return run_forward(run, points, is_further, set())


def until(run: Run, points: Breakpoints, location: str) -> Halt:
    if run.target.locations.source_line(location):
        return _until_line(run, points, location)
    nodes = set(run.target.locations.find(location))
    if run.halt.reason == "start" and nodes == {run.now.node}:  # It has yet to be met.
        return Halt("step")
    return run_forward(run, points, _at_one_of(nodes), nodes)


def _until_line(run: Run, points: Breakpoints, location: str) -> Halt:
    with points.passing(breakpoint_at(run.target, run.scope(), location, None)) as point:
        halt = run_forward(run, points, None, set())
    return (
        replace(halt, reason="step", message="", points=()) if halt.points == (point.id,) else halt
    )


def goto(run: Run, scope: Scope, tensor: str) -> Halt:
    symbol = scope.symbol_of(tensor)
    producers = {node for graph in symbol.graphs for node in graph.producers.get(symbol.name, ())}
    if not producers and run.now.model.graph in symbol.graphs:
        return restart(run)
    if (past := _before_write(scope, symbol)) is not None:
        run.timeline.rewind(past)
        return Halt("step")
    targets = producers or {graph.nodes[0] for graph in symbol.graphs if graph.nodes}
    if run.now.node in targets and not run.now.leaving:
        run.timeline.instruction = None
        return Halt("step")
    never = f"this run never computed {symbol.name}"
    if run.now.finished:
        raise GraphdbgError(never)
    halt = run_forward(run, Breakpoints(), _at_one_of(targets), targets)
    return Halt("finished", never) if run.now.finished else halt


def _before_write(scope: Scope, symbol: Symbol) -> Machine | None:
    past = scope.last_write(symbol)
    if past is not None and isinstance(past.evaluate().outcome, Enter):
        past.step()
    elif past is not None and past.leaving:
        place = past.node_place
        return scope.timeline.find_last(lambda machine: machine.is_at(place), past.clock)
    return past


def _at_one_of(nodes: set[Node]) -> Arrived:
    return lambda machine: machine.node in nodes and not machine.leaving
