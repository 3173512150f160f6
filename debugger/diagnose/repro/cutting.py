"""Cuts some nodes out of a run, with the values that go in and come out."""

from collections.abc import Container
from dataclasses import dataclass

from ....engine.errors import GraphdbgError
from ....engine.execution.edits import Edits
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import last_evaluation
from ....engine.ir.cutting import Cut, Cutter, cutter_of
from ....engine.ir.graph import Node, ValueType
from ...history.timeline import Reporter
from ...lookup.scope import Scope
from ...results.common import Caller, callers_of
from ...run import Run
from ..fixed import weight_named
from ..parts.reference import Part


@dataclass(frozen=True, slots=True)
class Cutting:
    part: Part
    frames: tuple[Caller, ...]
    error: NodeError | None


def cut_out(run: Run, scope: Scope, start: str | None, end: str | None) -> Cutting:
    """By default the current node. Edits shape the inputs, but not what the nodes make of them."""
    nodes, cutter = _chosen_nodes(run, scope, start, end), cutter_of(run.model)
    if nodes[0].graph not in run.model.graphs:
        raise GraphdbgError(f"{nodes[0].label} belongs to --generate; name a node of the model")
    machine = _standing_before(run, nodes[0]).fork(Edits())
    depth, frames = machine.depth, callers_of(machine)
    graphs = [frame.graph for frame in machine.frames]
    written = {name: None for node in nodes for name in node.outputs if name}
    read = {name: None for node in nodes for name in node.reads}
    given = {name: machine.read(name) for name in read if name not in written}
    weights = {
        name: value
        for name, value in given.items()
        if name not in machine.inputs
        and (
            weight_named(name, graphs) is not None
            or any(map(cutter.is_weight, nodes[0].graph.producers.get(name, ())))
        )
    }
    own_inputs = {}
    if cutter.runs_in_place:
        _refuse_edited_weights(run, cutter, weights)
        own_inputs = {name: machine.read(name) for name in run.model.graph.inputs}
        written = {x: None for node in nodes if not cutter.is_weight(node) for x in node.outputs}
    used_up = {name for node in nodes for name in node.frees if name in read}
    outputs = dict.fromkeys(name for name in written if name not in used_up)
    if not outputs:
        raise GraphdbgError(f"{nodes[-1].label} has no output, so there is nothing to reproduce")
    error = None
    try:
        for node in nodes:
            outcome = last_evaluation(machine, depth, Reporter(run.timeline, "running")).outcome
            assert isinstance(outcome, tuple)
            outputs.update(pair for pair in zip(node.outputs, outcome) if pair[0] in outputs)
            machine.step()
    except NodeError as failure:
        error, outputs = failure, dict.fromkeys(outputs)
    types = nodes[0].graph.types
    inputs = {
        name: value
        for name, value in given.items()
        if name not in weights and (value is not None or types.get(name, ValueType()).optional)
    }
    inputs |= own_inputs
    own = run.model.graph.constants
    constants = {name: value for name, value in weights.items() if own.get(name) is not value}
    cut = Cut(nodes, inputs, outputs, constants, omitted=given.keys() - {*inputs, *weights})
    return Cutting(Part(cutter, nodes, cut, inputs, outputs), frames, error)


def _refuse_edited_weights(run: Run, cutter: Cutter, weights: Container[str]) -> None:
    """The engine reads them from the model's own file, or makes them itself."""
    nodes = run.target.running.nodes
    for edit in run.now.edits:
        if edit.place and edit.target != "value":
            node = nodes[edit.place[-1][0]]
            edited = node.outputs if cutter.is_weight(node) else ()
        else:
            edited = (str(edit.key),)
        if name := next((name for name in edited if name in weights), None):
            engine = run.model.format.engine
            raise GraphdbgError(f"{engine} cannot be given the edited {name}; `undo` that edit")


def _chosen_nodes(run: Run, scope: Scope, start: str | None, end: str | None) -> list[Node]:
    if start is None:
        if run.now.finished:
            raise GraphdbgError("the run has finished; name a node, as in `repro DIR NODE`")
        return [scope.node]
    starts, ends = run.target.locations.find(start), run.target.locations.find(end or start)
    graph = starts[0].graph
    lasts = [node.position for node in ends if node.graph is graph]
    if not lasts:
        raise GraphdbgError(f"{start} and {end} are in different graphs; a range stays in one")
    first = min(node.position for node in starts if node.graph is graph)
    if max(lasts) < first:
        raise GraphdbgError(f"{end} runs before {start}; give the earlier one first")
    return graph.nodes[first : max(lasts) + 1]


def _standing_before(run: Run, node: Node) -> Machine:
    """On the present pass over its graph if there is one, else the latest, else the next."""
    timeline, now = run.timeline, run.now

    def is_there(machine: Machine) -> bool:
        return machine.node is node and not machine.leaving

    frame = next((frame for frame in now.frames if frame.graph is node.graph), None)
    is_ahead = is_there(now) or (frame is not None and frame.position < node.position)
    if not is_ahead and (past := timeline.find_last(is_there, now.clock)):
        return past
    return timeline.look_ahead(node)
