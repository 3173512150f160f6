"""What the names in an expression mean at one position."""

from __future__ import annotations

import re
from collections.abc import Container

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.failures import NodeError
from ...engine.execution.machine import Machine
from ...engine.generation.loop import TOKENS, Looped
from ...engine.ir.control import Enter
from ...engine.ir.graph import Graph, Node
from ...engine.ir.origin import LineRun
from ...engine.ir.quantisation import Quantisation
from ...engine.values import Value
from ..history.timeline import Reporter, Timeline
from ..history.writes import writers_of
from ..results.common import Caller, callers_of
from .names import Names, Pending, Symbol, UnknownName, unquoted
from .variables import Variables

_PORT = re.compile(r"\$(in|out)(\d{0,6})")


class LeftEarly(Pending):
    """The result of a node that a `return`, `break` or `continue` ends without one."""


def parse_port(text: str) -> tuple[str, int]:
    """`$in1` is ("in", 1), and `$out` is ("out", 0)."""
    match = _PORT.fullmatch(text.lower())
    if not match:
        raise GraphdbgError(
            f"there is no {text}; there are $in0, $in1, $out, $out1, $probs and $iter"
        )
    return match[1], int(match[2] or 0)


class Scope:
    """The view from one frame of a machine, by default the innermost frame of the present."""

    def __init__(
        self,
        timeline: Timeline,
        names: Names,
        machine: Machine | None = None,
        depth: int | None = None,
        line: LineRun | None = None,
    ) -> None:
        """`line` is that of the Python call whose variables are meant."""
        self.timeline = timeline
        self.names = names
        self.machine = machine or timeline.now
        self.depth = self.machine.depth if depth is None else depth
        self.line = line
        self.notes: list[str] = []
        self._unedited: Timeline | None = None
        self._recalled: dict[Symbol, tuple[int, Value]] = {}  # With the clock when last asked for.

    @property
    def node(self) -> Node:
        node = self.machine.frames[self.depth].node
        if node is None:
            raise Pending("the run has finished, so there is no current node")
        return node

    @property
    def frames_up(self) -> int:
        return self.machine.depth - self.depth

    @property
    def position(self) -> int:
        return self.machine.frames[self.depth].position

    # Python's variables.

    @property
    def has_left_python(self) -> bool:
        """The outermost call's last variables are still at hand, but hide no tensor."""
        return self.line is None and self.machine.finished

    @property
    def variables(self) -> Variables:
        if self.has_left_python and self.names.functions_by_variable:
            calls = reversed(self.machine.model.graph.lines.ends)
            return Variables(self, [x.ending for x in calls if x.ending and not x.caller][:1])
        return Variables(self, [self.line] if self.line else [])

    def variables_in_sight(self, function: str | None = None) -> Variables:
        """Those of every running call, or of every call of one function; the innermost first."""
        lines: list[LineRun] = []
        if self.line:
            lines += self.line.outwards()
        elif self.names.functions_by_variable:
            lines += self.machine.frames[self.depth].graph.lines.in_sight(self.position)
        return Variables(self, [x for x in lines if function in (None, x.call.function)])

    def _why_unbound(self, name: str) -> GraphdbgError | None:
        functions, line = self.names.functions_by_variable.get(name), self.line
        if not functions:
            return None
        if line and name in line.call.names:
            return Pending(f"{name} has no value yet in this call of {line.call.function}")
        for level, outer in enumerate(line.outwards() if line else ()):
            if name in outer.variables:
                way = f"`up{f' {level}' * (level > 1)}`"
                return Pending(f"{name} is a variable of {outer.call.function}; go {way}")
        return Pending(
            f"{name} is a variable of {', '.join(sorted(functions))}, and not of this call"
        )

    def recalled(self, symbol: Symbol) -> Value:
        """A tensor that a watch reads at every step is not computed again once it is freed."""
        clock, live = self.machine.clock, self.machine.frames[self.depth].values
        is_known = symbol in self._recalled and symbol.name not in live
        value = self._recalled[symbol][1] if is_known else self.tensor(symbol)
        self._recalled = {key: old for key, old in self._recalled.items() if old[0] >= clock - 1}
        self._recalled[symbol] = clock, value
        return value

    def unedited(self) -> Scope:
        """The same view of the run without the edits. If that never gets here, of its end."""
        machine = self.machine
        if not machine.edits_met:
            return self
        other = self._unedited
        if other is None or not other.run_to(machine.place):
            other = self._unedited = self.timeline.unedited(machine.place)
        if other.now.place != machine.place:
            return Scope(other, self.names)
        return Scope(other, self.names, depth=self.depth, line=self.line)

    # Names of tensors.

    @property
    def has_slots(self) -> bool:
        """Whether `%3` is an instruction's result inside a node, as opposed to a program's name."""
        return not self.machine.model.format.nodes_are_instructions

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        """The value as users see it."""
        value, named = self.held(name, verbatim=verbatim), self._named(name, verbatim)
        return named[0].numbers(named[1], value) if named else value

    def quantisation(self, name: str, *, verbatim: bool = False) -> Quantisation | None:
        named = self._named(name, verbatim)
        return named and named[0].quantisation_of(named[1])

    def _named(self, name: str, verbatim: bool) -> tuple[Graph, str] | None:
        """The tensor that a name or a port means. None for a slot or $iter."""
        if verbatim or not self.is_positional(name):
            symbol = self.symbol(name)
            return symbol.graphs[0], symbol.name
        if not _PORT.fullmatch(name.lower()):
            return None
        side, position = parse_port(name)
        return self.node.graph, (self.input_name if side == "in" else self.output_name)(position)

    def held(self, name: str, *, verbatim: bool = False) -> Value:
        """The value as the machine has it: a quantised tensor as its codes."""
        if verbatim or not self.is_positional(name):
            return self.tensor(self.symbol(name))
        if (number := self.slot_number(name)) is not None:
            return self.slot(number)
        if name.lower() == "$iter":
            return self._iteration()
        side, position = parse_port(name)
        return self.input(position) if side == "in" else self.output(position)

    def is_positional(self, name: str) -> bool:
        if self.has_slots:
            return name.startswith(("$", "%"))
        return bool(_PORT.fullmatch(name.lower())) or name.lower() == "$iter"

    def symbol(self, text: str, *, for_later: bool = False) -> Symbol:
        """`for_later` is for a name that will be read as the run goes on, as a watch's is."""
        if not self.has_slots and text not in self.names.graphs_by_name:
            text = text.removeprefix("$")  # As a program spells its parameters and weights.
        frames = self.machine.frames
        seen = frames if self.depth == self.machine.depth else frames[: self.depth + 1]
        try:
            symbol = self.names.resolve(text, [frame.graph for frame in seen])
        except UnknownName as error:
            head = text.partition(".")[0]
            is_bound = self.line is not None and head in self.line.variables
            raise (not is_bound and self._why_unbound(head)) or error from None
        model, name = self.machine.model, symbol.name
        if not isinstance(model, Looped) or not model.inner.graph.defines(name):
            return symbol
        # The loop around a model repeats some of its names. They mean the model's own tensors,
        # except for one that is at hand in the loop's frame.
        is_at_hand = name in seen[-1].values and not for_later
        is_the_loops = not {*symbol.graphs} <= {*model.inner.graphs} and name not in model.made
        return Symbol(name, (model.inner.graph,)) if is_the_loops and not is_at_hand else symbol

    def symbol_of(self, argument: str) -> Symbol:
        """The tensor that a command's argument names: bare, in backticks, or as $in0 or $out."""
        text = argument.strip()
        is_port = text.startswith("$") and self.is_positional(text)
        if not is_port or text in self.names.graphs_by_name:
            return self.symbol(self._tensor_of_variable(text) or unquoted(text))
        side, position = parse_port(text)
        return self.symbol(
            self.input_name(position) if side == "in" else self.output_name(position)
        )

    def _tensor_of_variable(self, name: str) -> str | None:
        """The one that it holds, or else the next that it will."""
        variables = self.variables
        if found := variables.find(name):
            return variables.tensor(found, as_made=True)
        if name in self.names.graphs_by_name or name not in self.names.functions_by_variable:
            return None
        nodes = self.machine.frames[self.depth].graph.nodes[self.position :]
        return next((node.outputs[0] for node in nodes if node.variable == name), None)

    def frame_of(self, symbol: Symbol) -> int | None:
        """The depth of the running frame that the tensor belongs to."""
        frames = self.machine.frames
        top = len(frames) - 1 if self.depth == self.machine.depth else self.depth
        return next((at for at in range(top, -1, -1) if frames[at].graph in symbol.graphs), None)

    # Named tensors.

    def tensor(self, symbol: Symbol) -> Value:
        name, depth = symbol.name, self.frame_of(symbol)
        if depth is not None and name in self.machine.frames[depth].values:
            return self.machine.frames[depth].values[name]
        for graph in symbol.graphs:
            if name in graph.constants:
                return graph.constants[name]
        past = self.last_write(symbol)
        if past is not None:
            return self._written_value(past, name)
        if depth == 0 and name in self.machine.inputs:  # A program may free its inputs.
            return self._as_edited(self.machine.inputs[name], name, self.machine.model.graph, 0, ())
        if (tokens := self.tokens_so_far(symbol)) is not None:
            self.notes.append(f"{name} has only the steps that are done")
            return tokens
        producers = [node for graph in symbol.graphs for node in graph.producers.get(name, ())]
        if producers and producers[0].is_constant and "value" in producers[0].attrs:
            is_current = producers[0] is self.machine.node and self.depth == self.machine.depth
            return self.output(0) if is_current else producers[0].attrs["value"]
        if self.machine.node in producers:
            position = self.machine.node.outputs.index(name) if self.machine.node else 0
            way = f"it is this node's $out{position or ''}"
        else:
            way = f"`goto {self.names.quoted(name)}` runs to its producer"
        raise Pending(f"{name} is not computed yet; {way}")

    def tokens_so_far(self, symbol: Symbol) -> Value:
        """None unless the symbol is the output of `--generate`."""
        model = self.machine.model
        if isinstance(model, Looped) and symbol == Symbol(TOKENS, (model.graph,)):
            return model.tokens_so_far(self.machine)
        return None

    def last_write(self, symbol: Symbol) -> Machine | None:
        """The machine just before the step that last gave the tensor a value."""
        writers = writers_of(symbol.name, symbol.graphs)
        return self.timeline.last_write(writers, self.machine.clock, self.frame_of(symbol))

    def _written_value(self, past: Machine, name: str) -> Value:
        assert past.node is not None
        outcome = past.evaluate().outcome
        if isinstance(outcome, Enter):
            value = outcome.arguments[outcome.graph.inputs.index(name)]
        elif isinstance(outcome, tuple):
            value = outcome[past.node.outputs.index(name)]
        else:
            raise Pending(f"{name} has no value: its producer was left early")
        callers = callers_of(past)
        if isinstance(outcome, Enter):
            callers += (Caller(past.node.name, past.node.index, past.node.op, outcome.iteration),)
        if callers != callers_of(self.machine)[: len(callers)]:
            self.notes.append(f"{name} is from {callers[-1]}")
        graph = outcome.graph if isinstance(outcome, Enter) else past.node.graph
        depth = past.depth + isinstance(outcome, Enter)
        return self._as_edited(value, name, graph, depth, past.edits_met)

    def _as_edited(
        self, value: Value, name: str, graph: Graph, depth: int, earlier: Container[int]
    ) -> Value:
        """With the edits that were made to it while it was live."""
        if name not in self.machine.edits.names:
            return value
        for edit in self.machine.edits_met.values():
            is_of_it = (edit.key, edit.graph, edit.depth) == (name, graph, depth)
            if is_of_it and edit.id not in earlier:
                value = edit.apply(value)
        return value

    # What belongs to the current node.

    def input_name(self, position: int) -> str:
        node = self.node
        if position >= len(node.inputs) or not node.inputs[position]:
            raise Pending(f"{node.label} has no $in{position}")
        return node.inputs[position]

    def input(self, position: int) -> Value:
        name, machine = self.input_name(position), self.machine
        kept = machine.edits.kept_for(self.node, name, machine.frames[self.depth].values)
        return machine.read(name, self.depth) if kept is None else kept

    def output_name(self, position: int) -> str:
        if position >= len(self.node.outputs):
            raise Pending(f"{self.node.label} has no $out{position or ''}")
        return self.node.outputs[position]

    def output(self, position: int) -> Value:
        """Ops are pure, so the result can be worked out before the step is taken."""
        self.output_name(position)
        try:
            outcome = self._final_outcome()
        except NodeError as error:
            raise Pending(
                f"there is no $out, as {error.node.label} fails: {error.reason}"
            ) from None
        if not isinstance(outcome, tuple):
            raise LeftEarly(f"there is no $out, as {self.node.label} is left early")
        return outcome[position]

    def _final_outcome(self) -> object:
        if not self.node.bodies:
            return self.machine.evaluate().outcome
        reporter = Reporter(self.timeline, "looking ahead")
        return self.timeline.foresight.final_outcome(self.machine, self.depth, reporter)

    def slot_number(self, name: str) -> int | None:
        """3 for `%3`, and for `$probs` the slot that holds them. None for any other name."""
        if name.startswith("%"):
            return int(name[1:])
        if name.lower() != "$probs":
            return None
        node = self.node
        instructions = self.machine.trace().instructions if self.depth == self.machine.depth else ()
        for result in (result for instruction in instructions for result in instruction.results):
            if result.label == "$probs" and result.source:
                return int(result.source[1:])
        raise Pending(f"{node.label} has no $probs; an attention op that graphdbg runs has them")

    def slot(self, number: int) -> Value:
        node = self.node
        if self.depth != self.machine.depth:
            raise Pending("results such as %0 belong to the innermost frame; go `down`")
        for position, instruction in enumerate(self.machine.trace().instructions):
            for result in instruction.results:
                if result.source == f"%{number}":
                    if position >= (self.timeline.instruction or 0):
                        self.notes.append(f"%{number} is worked out ahead of its instruction")
                    return result.value
        raise Pending(f"{node.label} has no result %{number}; `disasm` shows those it has")

    def _iteration(self) -> Value:
        for frame in reversed(self.machine.frames[: self.depth + 1]):
            if frame.iteration is not None:
                return np.array(frame.iteration)
        raise Pending("there is no $iter outside a loop")
