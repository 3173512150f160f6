"""Follows an element or a size from node to node, back to its origin."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ....engine.execution.edits import Edit
from ....engine.execution.machine import Machine
from ....engine.ir.control import Enter
from ....engine.ir.graph import Graph, Node
from ....engine.values import Value
from ...history.past import Past, PastStep
from ...history.timeline import Timeline
from ...results.why import Link
from .edits import named, responsible
from .frames import Use, Write, cross
from .lineage import Lineage, Lineages
from .node import Hop, Inside, Pursuit
from .parts import Number, Part, Read, is_same, kind_of, spell, spell_stored

MOST_LAPS = 1000
_MOST_OPERANDS = 4


class _Visit(NamedTuple):
    """What is kept of a Write, whose step would hold on to every live value."""

    part: Part
    number: Number
    route: tuple[object, ...]
    lineage: Lineage  # Of its innermost frame.


def stated(graph: Graph, name: str, part: Part, number: Number) -> str:
    return f"{part.of(name)} = {spell_stored(number, part, graph.quantisation_of(name))}"


class Trail:
    """Each method adds links, and returns where the trail goes on, if it does."""

    def __init__(self, timeline: Timeline, pursuit: Pursuit) -> None:
        self.links: list[Link] = []
        self._past = Past(timeline)
        self._lineages = Lineages()
        self._pursuit: Pursuit = pursuit
        self.meets_nonfinite = False
        self._laps: Counter[tuple[Node, int]] = Counter()
        self._last_visits: dict[tuple[Node, int, int], _Visit] = {}

    def follow(self, lead: Use | Write | None) -> list[Link]:
        while lead is not None:
            lead = self._find_writer(lead) if isinstance(lead, Use) else self._explain(lead)
        return self.links

    def link_at(
        self, machine: Machine, text: str, *, passes_on: bool = False, is_last: bool = False
    ) -> Link:
        node, callers = machine.node, self._lineages.of(machine, machine.depth).callers
        assert node is not None
        return Link(
            node.label,
            node.index,
            node.op,
            callers,
            text,
            passes_on,
            is_last,
            node.variable,
            node.origin.source,
        )

    # From a name to the step that gave it its value.

    def _find_writer(self, use: Use) -> Write | None:
        machine, depth, name, part = use
        while depth and not machine.frames[depth].graph.defines(name):
            depth -= 1
        frame, edits_met = machine.frames[depth], machine.edits_met.values()
        if producers := frame.graph.producers.get(name):
            for step in self._steps_in_frame(machine, depth):
                is_done = step.machine.depth == depth and not isinstance(step.outcome, Enter)
                if is_done and step.node in producers:
                    return Write(step, step.names.index(name), part, use.number, edits_met)
        if depth and name in frame.graph.inputs:
            step = self._past.at(frame.born - 1)
            return Write(step, step.names.index(name), part, use.number, edits_met)
        return self.given(machine, frame.graph, name, part, use.number)

    def _steps_in_frame(self, machine: Machine, depth: int) -> Iterator[PastStep]:
        """Those before the machine's, the latest first. What happens in bodies is passed over."""
        born = machine.frames[depth].born
        while True:
            is_inside = len(machine.frames) > depth + 1
            clock = machine.frames[depth + 1].born if is_inside else machine.clock
            if clock <= born:
                return
            step = self._past.at(clock - 1)
            yield step
            machine = step.machine

    def given(self, machine: Machine, graph: Graph, name: str, part: Part, number: Number) -> None:
        """Ends at a tensor that no step wrote."""
        is_input = graph is machine.model.graph and name in machine.inputs
        original = machine.inputs[name] if is_input else graph.constants.get(name)
        if is_same(part.number_in(original), number):
            stored = "literal" if name in graph.literals else "weight"
            role, what = ("input", "an input") if is_input else (stored, "a stored constant")
            text = f"{stated(graph, name, part, number)}: {what}"
            self.links.append(Link(name, None, role, (), text, is_last=True))
        else:
            edits = [edit for edit in machine.edits_met.values() if edit.key == name]
            self._edited(graph, name, part, number, edits, original)

    def _edited(
        self,
        graph: Graph,
        name: str,
        part: Part,
        number: Number,
        edits: Sequence[Edit],
        unedited: Value,
    ) -> None:
        edit = responsible(edits, unedited, part, number)
        text = f"{stated(graph, name, part, number)}: an edit set it"
        text += f" {named(edit)}" if edit else ""
        self.links.append(Link(name, None, "edit", (), text, is_last=True))

    def _end(self, machine: Machine, text: str) -> None:
        self.links.append(self.link_at(machine, text, is_last=True))

    # From a step's result to what it read.

    def _explain(self, write: Write) -> Use | Write | None:
        step, position, part, number, edits_met = write
        name, written = step.names[position], step.results[position]
        if not is_same(part.number_in(written), number):
            earlier = step.machine.edits_met
            edits = [edit for edit in edits_met if edit.key == name and edit.id not in earlier]
            return self._edited(step.graph, name, part, number, edits, written)
        step = self._first_lap(write)
        # A copy, so that the past does not hold on to the trace.
        machine = step.machine.fork(shared=step.machine.frames)
        self._laps[step.node, machine.depth] += 1
        if self._laps[step.node, machine.depth] > MOST_LAPS:
            subject = stated(step.graph, name, part, number)
            return self._end(machine, f"{subject}: not followed past {MOST_LAPS} iterations")
        is_done = isinstance(step.outcome, tuple)
        edits = [edit for edit in machine.node_edits("output") if is_done and edit.key == position]
        if machine.dispatcher.is_control(step.node):
            if edits:
                step = step._replace(outcome=machine.unedited_outcome() or ())
            unedited = step.results[position] if position < len(step.results) else None
            if not is_same(part.number_in(unedited), number):
                return self._edited(step.graph, name, part, number, edits, unedited)
            return self._cross(write._replace(step=step))
        outputs = machine.trace().outputs
        output = outputs[position] if position < len(outputs) else None
        if output is None or not is_same(part.number_in(output.value), number):
            return self._edited(
                step.graph, name, part, number, edits, None if output is None else output.value
            )
        return self.through(machine, name, Read(output, part))

    def _first_lap(self, write: Write) -> PastStep:
        """A loop that has handed the same number round once is skipped to where it began to."""
        step, position, part, number, _ = write
        machine, route, first = step.machine, self._route(step), step
        key = step.node, machine.depth, position
        last = self._last_visits.get(key)
        lineage = self._lineages.of(machine, len(machine.frames) - 1)
        self._last_visits[key] = _Visit(part, number, route, lineage)
        if not last or (last.part, last.route) != (part, route) or not is_same(last.number, number):
            return step
        for earlier in self._past.before(machine.clock, last.lineage.shared_since(machine)):
            if earlier.node is step.node and self._route(earlier) == route:
                if not is_same(part.number_in(earlier.results[position]), number):
                    break
                first = earlier
        if first is not step:
            subject = stated(step.graph, step.names[position], part, number)
            text = f"{subject}, as in the iterations before"
            self.links.append(self.link_at(machine, text, passes_on=True))
        return first

    def _route(self, step: PastStep) -> tuple[object, ...]:
        """Equal for the same step in two iterations."""
        lineage = self._lineages.of(step.machine, step.machine.depth)
        return type(step.outcome), step.names, step.machine.leaving, lineage.route

    def _cross(self, write: Write) -> Use | Write | None:
        step, position, part, number, _ = write
        subject = stated(step.graph, step.names[position], part, number)
        if isinstance(step.outcome, Enter) and step.outcome.iteration is not None:
            subject += f" in iteration {step.outcome.iteration}"
        source = cross(step, position, part, self._past)
        if isinstance(source, str):
            return self._end(step.machine, f"{subject}: {source}")
        name = source.name if isinstance(source, Use) else source.step.names[position]
        text = f"{subject}, from {source.part.of(name)}"
        self.links.append(self.link_at(step.machine, text, passes_on=True))
        return source

    def through(self, machine: Machine, name: str, read: Read) -> Use | None:
        """One link for a whole node, from a part of one of its tensors to an input."""
        inside = Inside(machine)
        is_output = read.tensor in inside.trace.outputs and name in inside.node.outputs
        sliced = inside.sliced(read.part) if is_output else None
        unrounded = inside.before_quantising(read) if is_output else None
        hops = [sliced] if sliced else list(inside.hops(unrounded or read, self._pursuit))
        self.meets_nonfinite |= any(hop.following and kind_of(hop.following.number) for hop in hops)
        end = hops[-1].following if hops else unrounded or read
        source = end and inside.input_name(end.tensor)
        subject, telling = (
            stated(inside.node.graph, name, read.part, read.number),
            _telling(hops, read),
        )
        if unrounded:
            subject += f", quantised from {spell(unrounded.number)}"
        if inside.node.traits.stored and not source:
            text = f"{subject}: a constant"
        elif telling:
            operands = inside.inputs_behind([used for hop in telling for used in hop.cause.reads])
            text = f"{subject}: {', after '.join(hop.cause.text for hop in telling)}"
            text += _named("; from ", inside, operands)
        elif end and source and name == end.tensor.source:
            text = f"{subject}, of {source}"
        elif end and source:
            choosers = [used for hop in hops if _is_choice(hop) for used in hop.cause.reads[1:]]
            text = f"{subject}, from {end.part.of(source)}"
            text += _named(", chosen by ", inside, inside.inputs_behind(choosers))
        else:
            text = f"{subject}: a constant of this node"
        is_plain = bool(source) and not (telling or unrounded) and _is_alike(read, end)
        self.links.append(self.link_at(machine, text, passes_on=is_plain, is_last=not source))
        return Use(machine, machine.depth, source, end.part) if end and source else None


def _telling(hops: Sequence[Hop], read: Read) -> list[Hop]:
    """The instructions worth a word: those that made a NaN or Inf, or else the last to compute."""
    computing = [hop for hop in hops if hop.cause.text]
    if kind_of(read.number):
        return [hop for hop in computing if hop.creates or hop.cause.is_guess]
    if turns := [hop for hop in computing if hop.creates or hop.absorbs]:
        return turns
    return [hop for hop in computing if hop is computing[0] or not hop.cause.reads]


def _is_choice(hop: Hop) -> bool:
    return hop.result.part.axis is None and not hop.cause.text


def _is_alike(read: Read, end: Read | None) -> bool:
    """Whether both are sizes, or both elements."""
    return end is not None and (read.part.axis is None) == (end.part.axis is None)


def _named(lead_in: str, inside: Inside, reads: Sequence[Read]) -> str:
    parts = [
        stated(inside.node.graph, inside.input_name(x.tensor) or "", x.part, x.number)
        for x in reads
    ]
    more = ", ..." * (len(parts) > _MOST_OPERANDS)
    return lead_in + ", ".join(parts[:_MOST_OPERANDS]) + more if parts else ""
