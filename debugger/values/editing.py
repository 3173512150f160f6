"""Makes and removes edits: `set`, which belongs to the present position, and `widen`."""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from ...engine import dtypes
from ...engine.errors import GraphdbgError
from ...engine.execution.edits import Edit, Spared, precision_edit
from ...engine.execution.failures import NodeError
from ...engine.execution.frames import END, Place
from ...engine.execution.machine import Machine
from ...engine.inputs.conversion import conformed
from ...engine.ir.graph import Node, ValueType
from ...engine.ir.quantisation import Quantisation
from ...engine.ir.round_trips import round_trip
from ...engine.ir.variables import HeldTensor
from ...engine.values import Array, Value, describe, format_shape, freeze
from ..lookup.expressions.evaluation import as_value, evaluate, reference_in, variable_in
from ..lookup.expressions.parsing import Expression, parse_assignment
from ..lookup.levels import standing_line
from ..lookup.names import Pending, listed, quoted
from ..lookup.scope import LeftEarly, Scope, parse_port
from ..lookup.variables import Found
from ..moves.halts import failure_halt
from ..moves.stepping import instruction_count
from ..results.notebook import Rows
from ..results.stops import Halt
from ..results.values import EditInfo
from ..run import Run
from .barriers import barrier_notes
from .rebinding import Rebinding, sharing_note


@dataclass(slots=True)
class _Destination:
    kind: Literal["value", "output", "slot"]
    key: str | int
    name: str
    place: Place
    old: Value
    declared: ValueType
    depth: int = 0
    exists: bool = True  # False for the output of a node that fails.
    is_live: bool = True
    notes: list[str] = field(default_factory=list)


def assign(run: Run, scope: Scope, text: str) -> EditInfo:
    left, right = parse_assignment(text)
    subscripts, tree = [], left.tree
    while not (found := variable_in(left, tree, scope)) and isinstance(tree, ast.Subscript):
        subscripts.insert(0, evaluate(left.part(tree.slice), scope))
        tree = tree.value
    target = _variable(found, scope) if found else _find_target(left.part(tree), scope)
    given = evaluate(right, scope)
    if (how := target.declared.quantisation) and _holds_codes(target):
        index, data = _quantised(target, how, subscripts, given, run)
    elif subscripts:
        index, data = _part(target, subscripts, given)
    else:
        index, data = None, _whole(target, given, run, is_cast=_is_cast(right))

    number = run.last_edit_id = run.last_edit_id + 1
    depth, graph = target.depth, run.now.frames[target.depth].graph
    edit = Edit(
        number, text.strip(), target.place, target.kind, target.key, data, index, depth, graph
    )
    if found and found.text == found.variable and isinstance(found.held, HeldTensor):
        is_in_place = bool(subscripts) or getattr(right.tree, "left", None) is left.tree
        edit = replace(edit, spared=_spared(run, scope, found, target, is_in_place=is_in_place))
    if not target.is_live:
        edit = replace(edit, data=edit.apply(target.old), index=None)
    run.timeline.add_edit(edit)
    _after_change(run)
    caveats = [run.model.edit_caveat] if run.model.read_by_python else []
    at = run.now.frames[depth].node
    edited = [str(target.key)] if target.kind == "value" or at is None else at.outputs
    return describe_edit(run, edit, (*target.notes, *caveats, *barrier_notes(run, graph, edited)))


def _spared(
    run: Run, scope: Scope, found: Found, target: _Destination, *, is_in_place: bool
) -> Spared | None:
    """Who does not see the edit of a variable."""
    standing, tensor = standing_line(run.now, run.halt), str(target.key)
    if standing is None or (run.halt.reason == "start" and found.variable in run.now.inputs):
        return None  # An input that is set at the start is set for the whole model.
    if is_in_place:
        target.notes += sharing_note(found)
    # Once one of its names is bound anew, they no longer hold one tensor.
    is_parted = any(x.spared and tensor in x.spared.names for x in run.now.edits_met.values())
    if is_in_place and not is_parted:
        return None
    rebinding = Rebinding(scope, standing, found, tensor)
    target.notes += rebinding.notes()
    target.is_live &= not is_parted  # So that the edit holds all of the new value.
    return rebinding.spared(target.old)


def widen(run: Run, location: str) -> EditInfo:
    """A node brings its bodies along, and a quantiser the nodes that undo it."""
    if run.model.format.nodes_are_instructions:
        raise GraphdbgError("a program states the dtype of every instruction; change it there")
    nodes = dict.fromkeys(run.target.locations.find(location))
    pending = list(nodes)
    while pending:
        node = pending.pop()
        inner = [member for body in node.bodies.values() for member in body.nodes]
        pending += (new := [other for other in (*inner, *round_trip(node)) if other not in nodes])
        nodes.update(dict.fromkeys(new))
    run.last_edit_id += 1
    edit = precision_edit(run.last_edit_id, f"widen {location.strip()}", nodes)
    place, notes = run.now.place, ()
    run.timeline.add_edit(edit)
    if run.now.place != place:
        notes = (f"with it, the run {_stand_near(run, place)}",)
    if any(map(_reads_narrow_weights, nodes)):
        cure = "; `fix` restores those too" * run.model.format.runs_on_onnxruntime
        notes += (f"weights keep the values that they were rounded to{cure}",)
    _after_change(run)
    return describe_edit(run, edit, notes)


def _reads_narrow_weights(node: Node) -> bool:
    graph = node.graph
    types = (graph.types.get(name) for name in node.inputs if name in graph.constants)
    return any(kind and kind.dtype and kind.shape and kind.dtype.itemsize < 4 for kind in types)


def undo(run: Run, ids: Sequence[int]) -> tuple[EditInfo, ...]:
    known = {edit.id: edit for edit in run.now.edits}
    if not known:
        raise GraphdbgError("there are no edits")
    for number in ids:
        if number not in known:
            raise GraphdbgError(f"there is no edit {number}; `edits` lists them")
    chosen, place, notes = dict.fromkeys(ids or [max(known)]), run.now.place, ()
    run.timeline.remove_edits({*chosen})
    if run.now.place != place:
        notes = (f"without it, the run {_stand_near(run, place)}",)
    _after_change(run)
    return Rows(describe_edit(run, known[number], notes) for number in chosen)


def _stand_near(run: Run, place: Place) -> str:
    """The run has ended or failed without passing the place. Says what it does instead."""
    timeline, now = run.timeline, run.now

    def encloses(machine: Machine) -> bool:
        return machine.is_at(place[: len(machine.frames)])

    outer = timeline.find_last(encloses, now.clock)
    if outer and outer.node and now.place[: len(outer.frames)] != outer.place:
        timeline.rewind(outer)
        run.halt = Halt("step")
        return f"takes another way through {outer.node.label}, and now stands before it"
    run.halt = Halt("error" if now.node else "finished")
    return f"fails at {now.node.label}" if now.node else "ends sooner"


def _after_change(run: Run) -> None:
    """An edit may shorten the node's instructions, or mend its failure."""
    timeline = run.timeline
    if timeline.instruction:
        timeline.instruction = min(timeline.instruction, instruction_count(run.now) - 1) or None
    if run.halt.reason == "error":
        error = _error(run)
        run.halt = failure_halt(run.now, error) if error else Halt("step")


def _is_cast(expression: Expression) -> bool:
    match expression.tree:
        case ast.Call(func=ast.Attribute(attr="astype") | ast.Name(id="astype")):
            return True
    return False


def _error(run: Run) -> NodeError | None:
    try:
        if not run.now.finished:
            run.now.evaluate()
    except NodeError as error:
        return error
    return None


def describe_edit(run: Run, edit: Edit, notes: tuple[str, ...] = ()) -> EditInfo:
    index = edit.place[-1][0] if edit.place else END
    node = None if index == END else run.now.model.nodes[index]
    return EditInfo(
        id=edit.id,
        text=edit.text,
        node=node and node.name,
        index=node and node.index,
        iterations=tuple(count for _, count in edit.place[1:]),
        applied=edit.id in run.now.edits_met,
        notes=notes,
        widened=0 if edit.place else len(edit.data),
    )


def _find_target(expression: Expression, scope: Scope) -> _Destination:
    reference = reference_in(expression, expression.tree)
    if reference is None or reference.name.lower() == "$iter":
        raise GraphdbgError(
            f"cannot set {expression.text}; set a tensor, $in0, $out or a result such as %0"
        )
    name = reference.name
    if reference.verbatim or not scope.is_positional(name):
        return _named(name, scope)
    if (number := scope.slot_number(name)) is not None:
        return _slot(number, scope)
    side, position = parse_port(name)
    return _named(scope.input_name(position), scope) if side == "in" else _output(position, scope)


def _variable(found: Found, scope: Scope) -> _Destination:
    if (tensor := scope.variables.tensor(found)) is None:
        is_container = isinstance(found.held, list | dict)
        raise GraphdbgError(
            f"set one tensor in {found.text}, and not all of it"
            if is_container
            else f"{found.text} is no tensor. Python ran once, so change it in the source"
        )
    target = _named(tensor, scope)
    if target.kind == "value":
        target.name, target.old = found.text, scope.variables.value(found)
    if found.text == found.variable:
        target.notes.clear()  # As in Python, what has run has had the old value.
    return target


def _named(text: str, scope: Scope) -> _Destination:
    machine, symbol = scope.machine, scope.symbol(text)
    name, depth = symbol.name, scope.frame_of(symbol)
    offer = f"`goto {scope.names.quoted(name)}` stands where they have not"
    if depth is None:
        raise GraphdbgError(f"{name} is in a body that is not running; `goto {quoted(name)}` first")
    frame = machine.frames[depth]
    is_live = name in frame.values or name in frame.graph.constants
    if not is_live and frame.node and name in frame.node.outputs and depth == scope.depth:
        return _output(frame.node.outputs.index(name), scope)
    declared = frame.graph.types.get(name, ValueType())
    target = _Destination("value", name, name, machine.place, scope.tensor(symbol), declared, depth)
    target.is_live = is_live
    if not is_live and name not in frame.graph.inputs and scope.last_write(symbol) is None:
        raise Pending(f"{name} is not computed yet; `goto {quoted(name)}` runs to its producer")
    consumers = [n for n in frame.graph.consumers.get(name, ()) if not n.traits.overwrites_input]
    if done := [node.label for node in consumers if node.position < frame.position]:
        target.notes.append(f"these already ran with the old {name}: {listed(done)}; {offer}")
    return target


def _output(position: int, scope: Scope) -> _Destination:
    node, machine = scope.node, scope.machine
    if scope.depth != machine.depth:
        raise GraphdbgError("$out can only be set in the innermost frame; go `down`")
    name = scope.output_name(position)
    declared = node.graph.types.get(name, ValueType())
    target = _Destination("output", position, name, machine.node_place, None, declared)
    try:
        target.old = scope.output(position)
    except LeftEarly as error:
        raise GraphdbgError(f"{error}; set a value that it hands on") from None
    except Pending:
        target.exists = False
    return target


def _slot(number: int, scope: Scope) -> _Destination:
    old, machine = scope.slot(number), scope.machine
    target = _Destination("slot", number, f"%{number}", machine.node_place, old, ValueType())
    done = machine.trace().instructions[: scope.timeline.instruction or 0]
    if any(operand.source == target.name for ran in done for operand in ran.operands):
        target.notes.append(f"the instructions that had read %{number} are run again")
    return target


def _converted(target: _Destination, given: Any, dtype: dtypes.DType) -> Array:
    data = as_value(given)
    if not isinstance(data, np.ndarray):
        raise GraphdbgError(f"cannot put {describe(data)} into {target.name}")
    try:
        return conformed(target.name, data, ValueType(dtype), [])
    except GraphdbgError as error:
        reason = str(error).rpartition(": ")[2]
        raise GraphdbgError(f"{target.name} is {dtypes.name_of(dtype)}, and {reason}") from None


def _own_dtype(given: Any, run: Run) -> dtypes.DType:
    """Plain numbers have none. They follow $in0 where they can, as most ops' results do."""
    own = getattr(as_value(given), "dtype", dtypes.FLOAT32)
    if isinstance(given, np.ndarray | np.generic) or own.kind not in "if":
        return own
    for first in run.now.node_inputs()[:1]:
        if isinstance(first, np.ndarray) and (
            first.dtype in dtypes.INEXACT or (own.kind == "i" and first.dtype.kind in "iu")
        ):
            return first.dtype
    return dtypes.FLOAT32 if own.kind == "f" else own


def _part(target: _Destination, subscripts: list[Any], given: Any) -> tuple[Any, Array]:
    old = target.old
    if not isinstance(old, np.ndarray):
        what = describe(old) if target.exists else "not there, as its node fails"
        raise GraphdbgError(f"{target.name} is {what}; set it as a whole")
    data = _converted(target, given, old.dtype)
    try:
        index = subscripts[0] if len(subscripts) == 1 else _combined(old.shape, subscripts)
        shape = np.shape(old[index])
    except (IndexError, TypeError, ValueError) as error:
        raise GraphdbgError(f"{target.name} is {describe(old)}: {error}") from None
    if not _fills(data.shape, shape):
        raise GraphdbgError(
            f"cannot put {describe(data)} into a part of {target.name} "
            f"that has the shape {format_shape(shape)}"
        )
    return (index,) if index is None else index, data


def _holds_codes(target: _Destination) -> bool:
    """A widened node hands on numbers."""
    return not target.exists or getattr(target.old, "dtype", None) == target.declared.dtype


def _quantised(
    target: _Destination, how: Quantisation, subscripts: list[Any], given: Any, run: Run
) -> tuple[Any, Array]:
    """The user gives numbers, and the edit holds the nearest codes."""
    plain = replace(target, declared=ValueType(dtypes.FLOAT32, target.declared.shape))
    plain.old = how.numbers(target.old) if target.exists else None
    if subscripts:
        index, data = _part(plain, subscripts, given)
        plain.old[index] = data
    else:
        index, plain.old = None, _whole(plain, given, run, is_cast=False)
    if np.isnan(plain.old).any():
        raise GraphdbgError(f"{target.name} is quantised, and no code stands for NaN")
    note = f"{target.name} is quantised with {how}, so the values are rounded"
    saturated, codes = how.saturated(plain.old), how.codes(plain.old)
    target.notes.append(note + f", and {saturated} saturate" * bool(saturated))
    return (index, freeze(np.array(codes[index]))) if subscripts else (None, freeze(codes))


def _combined(shape: tuple[int, ...], subscripts: list[Any]) -> tuple[Any, ...]:
    """One index for `x[0][1]`."""
    coordinates = np.broadcast_arrays(*np.indices(shape, sparse=True))
    for subscript in subscripts:
        coordinates = [axis[subscript] for axis in coordinates]
    return tuple(coordinates)


def _fills(shape: tuple[int, ...], hole: tuple[int, ...]) -> bool:
    padded = (1,) * (len(shape) - len(hole)) + hole
    return all(size in (1, room) for size, room in zip(reversed(shape), reversed(padded)))


def _whole(target: _Destination, given: Any, run: Run, *, is_cast: bool) -> Value:
    """Keeps the dtype unless it is cast. Another shape is taken only where it can be meant."""
    old, declared = target.old, target.declared
    if target.exists and not isinstance(old, np.ndarray):
        return as_value(given)
    dtype = old.dtype if target.exists else declared.dtype
    data = _converted(target, given, _own_dtype(given, run) if is_cast or dtype is None else dtype)
    shape: Any = old.shape if target.exists else declared.shape
    if shape is None or not all(isinstance(size, int) for size in shape) or data.shape == shape:
        return data
    if data.ndim < len(shape) and _fills(data.shape, shape):
        return freeze(np.array(np.broadcast_to(data, shape), order="C"))
    fixed = zip(declared.shape or (), data.shape)
    is_declared_otherwise = any(isinstance(size, int) and size != new for size, new in fixed)
    if (data.ndim != len(shape) or is_declared_otherwise) and not _error(run):
        raise GraphdbgError(
            f"cannot put {describe(data)} into {target.name}, "
            f"which has the shape {format_shape(shape)}"
        )
    target.notes.append(f"{target.name} is now {describe(data)}; it was {format_shape(shape)}")
    return data
