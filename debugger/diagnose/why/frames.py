"""Follows a value into and out of bodies: branches, loops and calls."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from ....engine.execution.edits import Edit
from ....engine.execution.machine import Machine
from ....engine.generation.loop import Looped
from ....engine.ir.control import Enter
from ....engine.values import same_values
from ...history.past import Past, PastStep
from .parts import Number, Part, same_array


class Use(NamedTuple):
    """A part of a named tensor, as one frame of a machine sees it."""

    machine: Machine
    depth: int
    name: str
    part: Part

    @property
    def number(self) -> Number:
        return self.part.number_in(self.machine.read(self.name, self.depth))


class Write(NamedTuple):
    """A part of one of a step's results, and the number that its reader found there."""

    step: PastStep
    position: int
    part: Part
    number: Number
    edits_met: Collection[Edit] = ()  # By the time that it was read.


def cross(step: PastStep, position: int, part: Part, past: Past) -> Use | Write | str:
    """Where a control step got one of its results; or, if it made it, what it is."""
    machine, value = step.machine, step.results[position]
    unwinding = machine.frames[-1].unwinding
    for at, given in enumerate(unwinding.values if unwinding else ()):
        if found := same_array(part, value, given):
            leaver = next(
                earlier for earlier in past.before(machine.clock) if not earlier.machine.leaving
            )
            return Use(leaver.machine, leaver.machine.depth, leaver.node.inputs[at], found)
    for depth, name in _in_reach(step):
        if found := same_array(part, value, machine.read(name, depth)):
            return Use(machine, depth, name, found)
    body = machine.frames[-1]
    if machine.leaving and body.graph is step.node.bodies.get("condition"):
        # The loop holds on to what it had tested, whatever an edit has made of it there.
        return Write(past.at(body.born - 1), position, part, part.number_in(value))
    if machine.leaving and _is_generation(step) and machine.edits.names:
        # It may hand on an argument as it passed it, before an edit took its place.
        entry = past.at(body.born - 1)
        for at, (name, given) in enumerate(zip(entry.names, entry.results)):
            # By value, as that step may have been run again since.
            if name in machine.edits.names and same_values(value, given):
                return Write(entry, at, part, part.number_in(value))
    from_end = position - len(step.results)
    if not isinstance(step.outcome, Enter):
        return _collected(step, from_end, part, past)
    start, iteration = _start_of(step, past), step.outcome.iteration or 0
    if step.node.traits.scans:
        return _scanned(start, from_end, part, iteration)
    return _mapped(start, position, part, iteration) or "the loop's own count"


def _is_generation(step: PastStep) -> bool:
    model = step.machine.model
    return isinstance(model, Looped) and step.node is model.loop


def _in_reach(step: PastStep) -> Iterator[tuple[int, str]]:
    """The tensors that the step may hand on, each with its frame's depth; the latest first."""
    depth, body = step.machine.depth, step.machine.frames[-1]
    if step.machine.leaving:
        results = () if body.unwinding else body.graph.outputs
        arguments = [name for name in body.graph.inputs if name in body.values]
        yield from ((depth + 1, name) for name in (*results, *arguments))
    yield from ((depth, name) for name in step.node.inputs if name)


def _start_of(step: PastStep, past: Past) -> PastStep:
    """A step of the loop that sees its inputs as it took them: before any later edit."""
    while step.machine.leaving and not step.machine.edits.names.isdisjoint(step.node.inputs):
        step = past.at(step.machine.frames[-1].born - 1)
    return step


def _mapped(start: PastStep, position: int, part: Part, iteration: int) -> Use | None:
    """An argument in a map over a sequence, from an input that has since been edited."""
    machine, inputs = start.machine, start.machine.node_inputs()
    is_map = len(inputs) == len(start.results) and isinstance(inputs[0], list)
    if machine.leaving or not is_map:
        return None
    item = iteration if isinstance(inputs[position], list) else None
    return Use(machine, machine.depth, start.node.inputs[position], replace(part, item=item))


def _layout(step: PastStep, side: str, from_end: int, rank: int) -> tuple[int, bool]:
    """The axis that a loop runs along, and whether it runs backwards."""
    axes, directions = (step.node.attrs.get(f"scan_{side}_{key}") for key in ("axes", "directions"))
    return axes[from_end] % rank if axes else 0, bool(directions and directions[from_end])


def _scanned(step: PastStep, from_end: int, part: Part, iteration: int) -> Use:
    machine, name = step.machine, step.node.inputs[from_end]
    shape = machine.read(name, machine.depth).shape
    axis, backwards = _layout(step, "input", from_end, len(shape))
    if part.axis is None:
        at = shape[axis] - 1 - iteration if backwards else iteration
        whole = Part((*part.index[:axis], at, *part.index[axis:]))
    else:
        whole = Part(axis=part.axis + (part.axis >= axis))
    return Use(machine, machine.depth, name, whole)


def _collected(step: PastStep, from_end: int, part: Part, past: Past) -> Use | str:
    """A result with something from every iteration: a stack, or a sequence."""
    machine = step.machine
    if not machine.leaving:
        return "the loop ran no iteration"
    if part.item is not None:
        iteration, piece = part.item, Part(part.index, part.axis)
    else:
        shape = step.results[from_end].shape
        axis, backwards = _layout(step, "output", from_end, len(shape))
        if part.axis == axis:
            return "the number of iterations"
        if part.axis is not None:
            iteration, piece = shape[axis] - 1, Part(axis=part.axis - (part.axis > axis))
        else:
            iteration = shape[axis] - 1 - part.index[axis] if backwards else part.index[axis]
            piece = Part(part.index[:axis] + part.index[axis + 1 :])
    return in_iteration(machine, machine.depth + 1, iteration, from_end, piece, past)


def in_iteration(
    machine: Machine, depth: int, iteration: int, position: int, part: Part, past: Past
) -> Use:
    """An output of the body at `depth`, in an iteration that has ended."""
    # The step before a body's first is the one that ended the iteration before it.
    while machine.frames[depth].iteration != iteration:
        machine = past.at(machine.frames[depth].born - 1).machine
    return Use(machine, depth, machine.frames[depth].graph.outputs[position], part)
