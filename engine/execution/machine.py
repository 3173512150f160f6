"""Advances a model one step at a time. A step commits whole or not at all."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

from ..errors import OpError
from ..ir.control import Control, Enter, Jump, Outcome, Unwind
from ..ir.definition import Definition
from ..ir.graph import Node
from ..tracing.tape import Instruction, RecordingTape, Tape, Timings
from ..tracing.tensor import Tensor
from ..values import Value, freeze, is_packed, unpacked
from .dispatch import Dispatcher
from .edits import Edit, Edits
from .failures import NodeError
from .frames import MAX_DEPTH, Frame, Place
from .signatures import explain_call_error


@dataclass(slots=True)
class Evaluation:
    """The outcome of the next step, and the time that it took to compute."""

    operands: list[Value]  # Its inputs, where a weight may be packed as it is in the file.
    outcome: Outcome
    seconds: float
    primitive_seconds: Timings
    _inputs: list[Value] | None = None

    @property
    def inputs(self) -> list[Value]:
        """With each weight's numbers, which may take much time and memory to unpack."""
        if self._inputs is None:
            self._inputs = [freeze(unpacked(x)) if is_packed(x) else x for x in self.operands]
        return self._inputs


@dataclass(frozen=True, slots=True)
class Trace:
    """The instructions of the current node, from one recorded run of its op function.

    It is never executed, only read. An edit drops it, and the op function runs again.
    """

    inputs: list[Value]
    instructions: list[Instruction]
    outputs: list[Tensor | None]  # Before any edit of `$out`.
    reads: list[Tensor]  # The tensors whose numbers shaped the instructions.
    error: NodeError | None


def key_at(seed: int, place: Place) -> int:
    """What seeds a random op. It depends on no earlier draw, so a rerun draws the same numbers."""
    digest = hashlib.sha256(repr((seed, place)).encode()).digest()
    return int.from_bytes(digest[:7], "little")


class Machine:
    """Runs a model one step at a time.

    Its state depends only on model, inputs, seed, edits and clock, so a fork serves as a
    checkpoint. It stands before a node, or at the end of a body (`leaving`), where the next step
    belongs to the node that entered the body. `clock` counts both kinds of step.
    """

    def __init__(
        self,
        dispatcher: Dispatcher,
        inputs: Mapping[str, Value],
        seed: int = 0,
        edits: Edits | None = None,
        random_key: Callable[[Machine], int] = lambda machine: key_at(machine.seed, machine.place),
    ) -> None:
        self.dispatcher = dispatcher
        self.model = dispatcher.model
        self.inputs = inputs
        self.seed = seed
        self._key_of = random_key
        self.edits = Edits() if edits is None else edits
        self.frames = [Frame(self.model.graph, dict(inputs), born=0)]
        self.clock = 0
        self.node: Node | None
        # The edits that shaped this state, by id, in the order met. Forks share it.
        self.edits_met: Mapping[int, Edit] = {e.id: e for e in self.edits if not e.place}
        self._arrive()

    def fork(self, edits: Edits | None = None, *, shared: Sequence[Frame] = ()) -> Machine:
        """An independent copy, optionally with other edits for the places still ahead.

        `shared` are taken as its outermost frames, uncopied. Nobody may change them while it lives.
        """
        twin = copy.copy(self)
        twin.frames = [*shared, *(frame.copy() for frame in self.frames[len(shared) :])]
        twin._evaluation = twin._trace = None
        if edits is not None:
            twin.edits = edits
        return twin

    def restarted(self, edits: Edits | None = None) -> Machine:
        kept = self.edits if edits is None else edits
        return Machine(self.dispatcher, self.inputs, self.seed, kept, self._key_of)

    # Where it stands. `node` and `leaving` are set on arrival.

    @property
    def finished(self) -> bool:
        return self.node is None

    @property
    def depth(self) -> int:
        """The index of the frame that the current node belongs to."""
        return len(self.frames) - 1 - self.leaving

    @property
    def place(self) -> Place:
        return tuple(frame.place for frame in self.frames)

    def is_at(self, place: Place) -> bool:
        frames = self.frames
        return len(frames) == len(place) and frames[-1].place == place[-1] and self.place == place

    @property
    def node_place(self) -> Place:
        return self.place[: self.depth + 1]

    def node_edits(self, target: str) -> list[Edit]:
        """The current node's edits of an `output`, or of a `slot`."""
        return [edit for edit in self.edits.at(self.frames, self.depth) if edit.target == target]

    def callers(self) -> list[tuple[Node, int | None]]:
        """The enclosing nodes, outermost first, each with the iteration of its body."""
        pairs = zip(self.frames[: self.depth], self.frames[1:])
        return [(outer.graph.nodes[outer.position], inner.iteration) for outer, inner in pairs]

    def read(self, name: str, depth: int | None = None, *, packed: bool = False) -> Value:
        """A live value or a weight, as the frame at `depth` sees it. KeyError if it is neither.

        With `packed`, a weight that the file packs stays so.
        """
        for at in range(len(self.frames) - 1 if depth is None else depth, -1, -1):
            frame = self.frames[at]
            if name in frame.values:
                return frame.values[name]
            if name in frame.graph.packed:
                return (frame.graph.packed if packed else frame.graph.constants)[name]
            if name in frame.graph.constants:
                return frame.graph.constants_read.setdefault(name, frame.graph.constants[name])
            if name not in frame.graph.captures:
                break
        raise KeyError(name)

    def node_inputs(self, *, packed: bool = False) -> list[Value]:
        assert self.node is not None
        frame, inputs = self.frames[-1 - self.leaving], []
        live, weights = frame.values, frame.graph.constants_read
        for name in self.node.inputs:
            if name in live:
                inputs.append(live[name])
            elif name in weights:
                inputs.append(weights[name])
            elif packed and name in frame.graph.packed:
                inputs.append(frame.graph.packed[name])
            else:
                inputs.append(self.read(name, self.depth) if name else None)
        if self.edits.sparing:
            for at, name in enumerate(self.node.inputs):
                if (kept := self.edits.kept_for(self.node, name, live)) is not None:
                    inputs[at] = kept
        return inputs

    def outputs(self) -> dict[str, Value]:
        return {name: self.read(name, 0) for name in self.model.graph.outputs}

    # Looking ahead: pure, and remembered until the next step or edit.

    def evaluate(self) -> Evaluation:
        if self._evaluation is not None:
            return self._evaluation
        node, started = self.node, perf_counter()
        assert node is not None
        inputs: list[Value] = []
        try:
            if self._misfit is not None:
                raise self._misfit
            is_edited = self.edits.wide or node.index in self.edits.node_indices
            recipes = not is_edited and self.dispatcher.recipes(node)
            inputs = self.node_inputs(packed=recipes is not False)
            outcome, timings = (recipes and recipes.cook(inputs)) or self._run(node, inputs)
        except Exception as cause:
            raise NodeError(node, inputs, cause) from cause
        self._evaluation = Evaluation(inputs, outcome, perf_counter() - started, timings)
        return self._evaluation

    def unedited_outcome(self) -> Outcome | None:
        """What the next step gives before any edit of `$out`. None if it fails without them."""
        assert self.node is not None
        try:
            return self._outcome(self.node, self.node_inputs(), self._recording_tape())
        except Exception:
            return None

    def assume(self, evaluation: Evaluation) -> None:
        """Takes the next step's result from a fused group or a glide, which has computed it."""
        self._evaluation = evaluation

    def trace(self) -> Trace:
        if self._trace is None:
            self._trace = self._record()
        return self._trace

    def light_trace(self) -> Trace:
        """Like `trace`, but no weight is unpacked or widened for it, so its slots may differ."""
        is_edited = self.edits.wide or self.node_edits("slot")
        return self.trace() if is_edited else self._record(is_light=True)

    def _record(self, *, is_light: bool = False) -> Trace:
        node = self.node
        assert node is not None
        inputs, tape = self.node_inputs(packed=is_light), self._recording_tape()
        tape.widens_matrices = not is_light
        outputs, error = [], None
        if not self.dispatcher.is_control(node):
            try:
                outputs = self._call(self.dispatcher.definition(node), node, inputs, tape)
            except Exception as cause:
                error = NodeError(node, inputs, cause)
        return Trace(inputs, tape.instructions, outputs, tape.reads, error)

    def _run(self, node: Node, inputs: list[Value]) -> tuple[Outcome, Timings]:
        """Calls the node's op function, and applies the edits that it has here."""
        if node.index in self.edits.node_indices:
            tape = self._recording_tape() if self.node_edits("slot") else Tape(self._random_key)
            output_edits = self.node_edits("output")
        else:
            tape, output_edits = Tape(self._random_key), ()
        try:
            outcome = self._outcome(node, inputs, tape)
        except Exception:
            if not _replace_all_outputs(output_edits, node):
                raise
            outcome = (None,) * len(node.outputs)
        if output_edits and isinstance(outcome, tuple):
            outcome = _edited_outputs(outcome, output_edits)
        return outcome, tape.timings

    def _outcome(self, node: Node, inputs: list[Value], tape: Tape) -> Outcome:
        definition = self.dispatcher.definition(node)
        run = definition.run
        if not isinstance(run, Control):
            results = self._call(definition, node, inputs, tape)
            if len(results) == 1 == len(node.outputs) and results[0] is not None:
                return (results[0].value,)
            outcome = tuple([None if result is None else result.value for result in results])
        elif self.leaving:
            outcome = self._resume(run, node)
        else:
            if (wide := self.edits.wide) and len(wide) < len(self.model.nodes):
                inputs = self.dispatcher.widening.rounded_values(node, wide, inputs)
            outcome = run.start(node, inputs)
        if isinstance(outcome, tuple):
            return outcome if len(outcome) == len(node.outputs) else _fit_outputs(outcome, node)
        if isinstance(outcome, Enter):
            self._check_entry(outcome)
        return outcome

    def _call(
        self, definition: Definition, node: Node, inputs: Sequence[Value], tape: Tape
    ) -> list[Tensor | None]:
        function: Any = definition.run
        attrs = node.attrs
        if definition.wants_output_count:
            attrs = {**attrs, "output_count": len(node.outputs)}
        try:
            if wide := self.edits.wide:
                widened = partial(self.dispatcher.widening.run, definition, node, wide)
                return tape.run(widened, inputs, {})
            return tape.run(function, inputs, attrs)
        except (TypeError, AttributeError):
            explain_call_error(function, inputs, attrs)
            raise

    def _resume(self, control: Control, node: Node) -> Outcome:
        body = self.frames[-1]
        if body.unwinding is None:
            results = tuple([self.read(name) for name in body.graph.outputs])
            return control.resume(node, body.state, results, None)
        if body.unwinding.signal in control.catches:
            return control.resume(node, body.state, body.unwinding.values, body.unwinding.signal)
        return body.unwinding

    def _check_entry(self, entry: Enter) -> None:
        wanted, given = len(entry.graph.inputs), len(entry.arguments)
        if wanted != given:
            raise OpError(f"{entry.graph.name} takes {wanted} inputs, but is given {given}")
        if self.depth + 1 >= MAX_DEPTH:
            raise OpError(f"calls are nested {MAX_DEPTH} deep, which is the limit")

    def _recording_tape(self) -> RecordingTape:
        edits = self.node_edits("slot")

        def edit_slot(slot: int, value: Value) -> Value:
            for edit in edits:
                if edit.key == slot:
                    value = edit.apply(value)
            return value

        return RecordingTape(self._random_key, edit_slot)

    def _random_key(self) -> int:
        return self._key_of(self)

    # Moving.

    def step(self) -> Evaluation:
        """Takes one step. Raises NodeError, with nothing changed, if the node fails."""
        evaluation = self._evaluation or self.evaluate()
        outcome = evaluation.outcome
        self.clock += 1
        if self.leaving:
            self.frames.pop()
        if isinstance(outcome, Enter):
            values = dict(zip(outcome.graph.inputs, outcome.arguments))
            body = Frame(outcome.graph, values, self.clock, outcome.state, outcome.iteration)
            self.frames.append(body)
        else:
            self._complete(self.frames[-1], outcome)
        self._arrive()
        return evaluation

    def skip(self, count: int) -> None:
        """Moves past nodes whose results are in the frame already."""
        self.clock += count
        self.frames[-1].position += count
        self._arrive()

    def complete(self, depth: int, outcome: tuple[Value, ...] | Jump | Unwind) -> None:
        """Ends the node at `depth` with this outcome in place of its own, as one step."""
        del self.frames[depth + 1 :]
        self.clock += 1
        self._complete(self.frames[depth], outcome)
        self._arrive()

    def substitute(self, name: str, value: Value, depth: int = 0) -> None:
        """Gives a live tensor another value. That is no edit, so it is for a run of one's own."""
        self.frames[depth].values[name] = value
        self._evaluation = self._trace = None

    def run(self) -> dict[str, Value]:
        while self.node is not None:
            self.step()
        return self.outputs()

    def _complete(self, frame: Frame, outcome: tuple[Value, ...] | Jump | Unwind) -> None:
        node, values = frame.graph.nodes[frame.position], frame.values
        if isinstance(outcome, tuple):
            if len(outcome) == 1 == len(node.outputs) and (name := node.outputs[0]):
                values[name] = outcome[0]  # Spelled out, as it is nearly always so.
            else:
                values.update(zip(node.outputs, outcome))
                values.pop("", None)
            frame.position += 1
        elif isinstance(outcome, Jump):
            frame.laps += outcome.position <= frame.position
            frame.position = outcome.position
        else:
            frame.unwinding, frame.position = outcome, len(frame.graph.nodes)
        for name in node.frees:
            values.pop(name, None)
        if type(outcome) is Unwind and len(self.frames) == 1:
            values.update(zip(frame.graph.outputs, outcome.values))

    def _arrive(self) -> None:
        self._evaluation: Evaluation | None = None
        self._trace: Trace | None = None
        self._misfit: OpError | None = None
        frame = self.frames[-1]
        try:
            self.node, self.leaving = frame.graph.nodes[frame.position], False
        except IndexError:
            self.leaving = len(self.frames) > 1
            self.node = self.frames[-2].node if self.leaving else None
        self.edited_here: tuple[Edit, ...] = ()  # The `value` edits that took effect on arrival.
        if self.edits.node_indices:
            for edit in self.edits.at(self.frames, len(self.frames) - 1):
                self._meet(edit)

    def add_edit(self, edit: Edit) -> None:
        """Takes on an edit made at the current place."""
        self.edits = self.edits.plus(edit)
        self._evaluation = self._trace = None
        self._meet(edit)

    def _meet(self, edit: Edit) -> None:
        self.edits_met = {**self.edits_met, edit.id: edit}
        if edit.target != "value":
            return
        name, live = str(edit.key), self.frames[edit.depth].values
        if edit.spared:
            live[edit.kept_as] = live.get(name, edit.spared.old)
        try:
            old = None if edit.index is None else self.read(name, edit.depth)
            live[name] = edit.apply(old)
            self.edited_here += (edit,)
        except OpError as misfit:
            self._misfit = misfit
        except KeyError:
            pass  # An earlier edit led down a path on which this value is not live.


def _fit_outputs(results: tuple[Value, ...], node: Node) -> tuple[Value, ...]:
    """Gives one result for each output of the node: an op may give optional ones besides."""
    if any(node.outputs[len(results) :]):
        raise OpError(f"the node has {len(node.outputs)} outputs, but the op gives {len(results)}")
    return (*results, *[None] * len(node.outputs))[: len(node.outputs)]


def _replace_all_outputs(edits: Sequence[Edit], node: Node) -> bool:
    replaced = {edit.key for edit in edits if edit.index is None}
    needed = {at for at, name in enumerate(node.outputs) if name and name not in node.frees}
    return bool(replaced) and needed <= replaced


def _edited_outputs(outputs: tuple[Value, ...], edits: Sequence[Edit]) -> tuple[Value, ...]:
    changed = list(outputs)
    for edit in edits:
        changed[int(edit.key)] = edit.apply(changed[int(edit.key)])
    return tuple(changed)
