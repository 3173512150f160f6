"""Turns the question of `why` into the start of a trail."""

import ast
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ....engine.errors import GraphdbgError
from ....engine.execution.machine import Machine
from ....engine.ir.control import Enter
from ....engine.values import Array, Value, describe
from ...history.past import Past, PastStep
from ...history.timeline import Timeline
from ...lookup.expressions.evaluation import evaluate, is_constant, reference_in, variable_in
from ...lookup.expressions.parsing import Expression, Reference
from ...lookup.names import quoted
from ...lookup.scope import Scope, parse_port
from ...results.scan import NonfiniteKind
from ...results.why import Link, Why
from ...run import Run
from ...tensors.nonfinite import KINDS, SPELLING, TESTS, first_position, holds, is_finite
from .failures import suspects
from .frames import Use, Write, in_iteration
from .node import Pursuit
from .parts import Part, Read, spell_stored
from .trail import Trail, stated

MOST_LINKS = 1000


def why(run: Run, scope: Scope, text: str) -> Why:
    is_failed = run.halt.reason == "error" and not scope.frames_up
    if not text.strip() and is_failed:
        question, links = run.halt.message.partition("\n")[0], _why_failed(run.timeline)
    else:
        asked = scope.names.meant(text.strip()) or _evident_question(run, scope)
        expression = run.target.parse(asked)
        kinds = KINDS[::-1] if run.halt.reason == "inf" and not text.strip() else KINDS
        question, links = _why_value(expression, scope, kinds)
    omitted = max(len(links) - MOST_LINKS, 0)
    del links[MOST_LINKS // 2 : MOST_LINKS // 2 + omitted]
    if scope.names.functions_by_variable:
        variables = run.model.graph.lines.variable_of
        links = [replace(link, text=_in_variables(link.text, variables)) for link in links]
    return Why(tuple(links), question, omitted)


def _in_variables(text: str, variables: dict[str, str]) -> str:
    """With each tensor that has a variable called by that."""
    tensor = r"(?<![\w.$%])\w+(?=(\.grad)?(\[|\.shape| = ))"
    return re.sub(tensor, lambda name: variables.get(name[0], name[0]), text)


def _evident_question(run: Run, scope: Scope) -> str:
    """The first output that is not finite: of the current node, or at the end of the model."""
    if run.now.finished:
        values = {scope.names.quoted(name): value for name, value in run.now.outputs().items()}
    else:
        names = enumerate(scope.node.outputs)
        values = {f"$out{at or ''}": scope.output(at) for at, name in names if name}
    if not values:
        raise GraphdbgError("there is no output here; give an element, such as $in0[0]")
    return min(values, key=lambda name: is_finite(values[name]))


def _why_failed(timeline: Timeline) -> list[Link]:
    machine, links = timeline.now, []
    trace = machine.trace()
    for read in suspects(trace) if trace.error else ():
        trail = Trail(timeline, "count")
        first, *rest = trail.follow(trail.through(machine, read.tensor.source or "attribute", read))
        links += [replace(first, passes_on=False), *rest]
    hint = "no size or index is plainly at fault; ask about one, as in `why $in0.shape[0]`"
    return links or [Trail(timeline, "count").link_at(machine, hint, is_last=True)]


# What is asked about.


def _why_value(
    expression: Expression, scope: Scope, kinds: tuple[NonfiniteKind, ...]
) -> tuple[str, list[Link]]:
    evaluate(expression, scope)  # For its errors, which name what is wrong with an index.
    reference, picks, variable = _dissect(expression, scope)
    value = scope.held(reference.name, verbatim=reference.verbatim)
    is_positional = not reference.verbatim and scope.is_positional(reference.name)
    name = reference.name if is_positional else scope.symbol(reference.name).name
    part, remark = _pick(name, value, picks, kinds)
    number = part.number_in(value)
    how = scope.quantisation(reference.name, verbatim=reference.verbatim)
    is_counting = type(number) is int and (how is None or part.axis is not None)
    follow = _from_position if is_positional else _from_name
    is_zero = number == 0 and isinstance(number, float)
    trail = follow(
        scope, name, part, value, "zero" if is_zero else "count" if is_counting else None
    )
    if is_zero and not trail.meets_nonfinite:  # An ordinary zero gets the answer of any number.
        trail = follow(scope, name, part, value, None)
    links = trail.links
    return f"{part.of(variable or name)} is {spell_stored(number, part, how)}{remark}", links


def _dissect(expression: Expression, scope: Scope) -> tuple[Reference, list[Any], str | None]:
    """The tensor, the subscripts and the `.shape` that follow it, and the variable that it is."""
    tree, picks = expression.tree, []
    while True:
        if found := variable_in(expression, tree, scope):
            if (tensor := scope.variables.tensor(found)) is None:
                raise GraphdbgError(f"{found.text} is no tensor, so no node has computed it")
            return Reference(tensor, verbatim=True), picks[::-1], found.text
        if reference := reference_in(expression, tree):
            break
        match tree:
            case ast.Subscript(value=tree, slice=index):
                picks.append(
                    evaluate(Expression(expression.text, index, expression.stand_ins), scope)
                )
            case ast.Attribute(value=tree, attr="shape"):
                picks.append("shape")
            case _:
                break
    if reference is None or is_constant(reference) or reference.name.lower() == "$iter":
        raise GraphdbgError(
            "why takes a tensor, an element or a size, such as $out, y[0, 3] or $in1.shape[1]"
        )
    return reference, picks[::-1], None


def _pick(
    name: str, value: Value, picks: list[Any], kinds: tuple[NonfiniteKind, ...]
) -> tuple[Part, str]:
    """The part that is meant, and how it was chosen if there were several."""
    item, array = None, value
    if isinstance(value, list) and value:
        marked = (at for kind in kinds for at, item in enumerate(value) if holds(item, kind))
        is_given = bool(picks) and isinstance(picks[0], int | np.integer | np.ndarray)
        item = int(picks.pop(0)) % len(value) if is_given else next(marked, 0)
        array = value[item]
    if isinstance(array, dict) and array:
        key = np.asarray(picks[0]).item() if picks else next(iter(array))
        return Part(item=item, key=key), "" if picks else " (the first entry)"
    if not isinstance(array, np.ndarray):
        raise GraphdbgError(f"{name} is {describe(value)}, which has no element to ask about")
    is_shape = [isinstance(pick, str) for pick in picks]
    if not any(is_shape):
        index, remark = _element_among(name, array, picks, kinds)
        return Part(index, item=item), remark
    if is_shape != [True, False] or isinstance(picks[1], slice):
        raise GraphdbgError(f"ask about one size of a whole tensor, as in {quoted(name)}.shape[0]")
    return Part(axis=int(picks[1]) % array.ndim, item=item), ""


def _element_among(
    name: str, array: Array, picks: list[Any], kinds: tuple[NonfiniteKind, ...]
) -> tuple[tuple[int, ...], str]:
    coordinates = [np.broadcast_to(x, array.shape) for x in np.indices(array.shape, sparse=True)]
    for pick in picks:
        array, *coordinates = (np.asarray(grid[pick]) for grid in (array, *coordinates))
    if not array.size:
        raise GraphdbgError(
            f"that is {describe(array)}, with no element; ask about {name}.shape[N]"
        )
    kind = next((kind for kind in kinds if holds(array, kind)), None)
    at = first_position(TESTS[kind](array)) if kind else (0,) * array.ndim
    remark = f"the first {SPELLING[kind]}" if kind else "the first element; none is NaN or Inf"
    return tuple(int(grid[at]) for grid in coordinates), f" ({remark})" * (array.size > 1)


# Where its trail starts.


def _from_name(scope: Scope, name: str, part: Part, value: Value, pursuit: Pursuit) -> Trail:
    trail, number = Trail(scope.timeline, pursuit), part.number_in(value)
    symbol = scope.symbol(name)
    if not scope.machine.finished and scope.tokens_so_far(symbol) is not None:
        if part.axis is not None:
            raise GraphdbgError(f"{name} has a column for each step that is done")
        row, step = part.index
        past = Past(scope.timeline)
        trail.follow(in_iteration(scope.machine, 1, step, -1, Part((row,)), past))
        return trail
    graph = symbol.graphs[0]
    constants = [node for node in graph.producers.get(name, ()) if node.is_constant]
    if writer := scope.last_write(symbol):
        step = PastStep.of(writer)
        position = step.names.index(name)
        trail.follow(Write(step, position, part, number, scope.machine.edits_met.values()))
    elif constants and constants[0] is scope.machine.node:  # Its $out may be edited.
        trail.follow(Write(PastStep.of(scope.machine), 0, part, number))
    elif constants:
        node, text = constants[0], f"{stated(graph, name, part, number)}: a constant"
        trail.links.append(Link(node.label, node.index, node.op, (), text, is_last=True))
    else:
        trail.given(scope.machine, graph, name, part, number)
    return trail


def _from_position(scope: Scope, name: str, part: Part, value: Value, pursuit: Pursuit) -> Trail:
    machine, timeline = scope.machine, scope.timeline
    if (number := scope.slot_number(name)) is not None:
        slots = (x for ran in machine.trace().instructions for x in ran.results)
        slot = next(result for result in slots if result.source == f"%{number}")
        trail = Trail(timeline, pursuit)
        trail.follow(trail.through(machine, name, Read(slot, part)))
        return trail
    side, position = parse_port(name)
    if side == "in":
        lead = Use(machine, scope.depth, scope.input_name(position), part)
    else:
        timeline = _at_last_step(timeline, scope.depth)
        lead = Write(PastStep.of(timeline.now), position, part, part.number_in(value))
    trail = Trail(timeline, pursuit)
    trail.follow(lead)
    return trail


def _at_last_step(timeline: Timeline, depth: int) -> Timeline:
    """A node with a body has its outputs only after it: that takes a timeline that runs ahead."""

    def is_there(machine: Machine) -> bool:
        return machine.depth == depth and not isinstance(machine.evaluate().outcome, Enter)

    if is_there(timeline.now):
        return timeline
    ahead = Timeline(
        timeline.now.fork(), timeline.checkpoints.budget // 4, timeline.progress, timeline.pause
    )
    ahead.checkpoints.add(ahead.now)
    while not is_there(ahead.now):
        ahead.advance()
    return ahead
