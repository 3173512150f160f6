"""One model under diagnosis: the run that the checks share, and runs on changed inputs."""

import ast
import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stderr
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .....engine.execution.dispatch import Dispatcher
from .....engine.execution.machine import Machine
from .....engine.execution.walk import Observer, walk
from .....engine.ir.graph import Model, Node, ValueType
from .....engine.ir.modules import ModuleFacts
from .....engine.values import Value, freeze
from ....history.timeline import Reporter, Timeline
from ....lookup.expressions.evaluation import evaluate, reference_in
from ....lookup.expressions.parsing import parse_assignment
from ....results.capture import Capture
from ....results.judgement import Finding, FindingKind, Judgement, located_at
from ....results.short_names import node_and_op
from ....run import Run
from .flow import upstream
from .survey import Survey, takes_batch_statistics

if TYPE_CHECKING:
    from ....results.comparison import Compared
    from ....results.scan import ScanReport
    from ....results.validation import Validation


class CannotCheck(Exception):
    """Says why a check does not get to a verdict."""


@dataclass(frozen=True, eq=False)
class Variant:
    """The model on changed inputs or weights."""

    assignments: tuple[str, ...]  # The changes, as `set` takes them.
    changed: Mapping[str, Value]
    start: Machine

    @property
    def model(self) -> Model:
        return self.start.model

    @property
    def commands(self) -> tuple[str, ...]:
        return tuple(f"set {text}" for text in self.assignments)


class Case:
    def __init__(
        self,
        run: Run,
        compare: "Callable[[], Compared] | None" = None,
        causal: bool = False,
        capture: Capture | None = None,
    ) -> None:
        self.run, self.compare, self.causal, self.capture = run, compare, causal, capture
        self.model, self.options = run.model, run.target.options
        self.inputs: Mapping[str, Value] = run.inputs.values
        self.survey = Survey()
        self.found = Judgement()
        self.explained: set[object] = set()  # The nodes and inputs whose fault has been reported.
        self.activity = "diagnosing"
        self.is_repeatable = True  # The same inputs give the same outputs.
        self.scan: ScanReport | None = None
        self.validation: Validation | None = None
        self.compared: Compared | None = None

    @cached_property
    def once(self) -> Run:
        """One pass through the model with no edits: of a generation, the first step."""
        dispatcher, options = self.run.target.dispatcher, self.options
        if dispatcher.model is not self.model:
            dispatcher = Dispatcher(self.model, options.backend, options.provider)
        return self.run_from(Machine(dispatcher, self.inputs, options.seed))

    def run_from(self, machine: Machine) -> Run:
        run, old = copy(self.run), self.run.timeline
        run.timeline = Timeline(machine, old.checkpoints.budget, old.progress, old.pause)
        return run

    @property
    def reporter(self) -> Reporter:
        return Reporter(self.run.timeline, self.activity)

    # What kind of model it is.

    @cached_property
    def module_facts(self) -> ModuleFacts | None:
        return self.model.format.module_facts(self.model)

    @property
    def is_recorded(self) -> bool:
        """Whether the graph is one run of a module, and so holds only for the present inputs."""
        return self.module_facts is not None

    @cached_property
    def has_backward_pass(self) -> bool:
        return any(node.origin.gradient_of for node in self.model.graph.nodes)

    @property
    def is_random(self) -> bool:
        return bool(self.survey.dropping or self.survey.drawing)

    @cached_property
    def learning_norms(self) -> list[Node]:
        return [node for node in self.survey.ran if takes_batch_statistics(node)]

    @cached_property
    def used(self) -> set[str]:
        """The tensors of the main graph on whose values an output may depend."""
        graph = self.model.graph
        if not graph.in_order or (self.is_recorded and self.survey.outputs is None):
            return {*graph.consumers, *graph.outputs}
        return upstream(graph, [*graph.outputs, *self.model.read_by_python])

    def declared_dim(self, name: str, axis: int) -> int | str | None:
        graph = self.model.graph
        shape = (graph.override_types.get(name) or graph.types.get(name, ValueType())).shape
        return shape[axis] if shape and axis < len(shape) else None

    def may_resize(self, name: str, axis: int) -> bool:
        is_dynamic = not isinstance(self.declared_dim(name, axis), int)
        # With a backward pass an exported program is recorded too, but only once.
        return self.is_recorded or (is_dynamic and not self.has_backward_pass)

    def has_found(self, *kinds: FindingKind) -> bool:
        return any(finding.kind in kinds for finding in self.found.findings)

    def require_outputs(self) -> dict[str, Value]:
        """Those of the forward pass, in the shared run."""
        if self.survey.outputs is None:
            raise CannotCheck("the run fails")
        return {name: self.survey.outputs[name] for name in forward_outputs(self.model)}

    def require_repeatable(self) -> None:
        self.require_outputs()
        if not self.is_repeatable:
            raise CannotCheck("two runs on the same inputs differ already")

    # Other runs.

    def variant(self, assignments: Iterable[str], *, records: bool = True) -> Variant:
        """A recorded model is recorded again, since Python may take another way.

        The changes are worked out from their text, so that a printed command makes the same run.
        """
        values, texts = _Values(self.once.now), tuple(assignments)
        for text in texts:
            values.assign(text)
        changed, dispatcher, seed = values.changed, self.once.now.dispatcher, self.options.seed
        if not (records and self.module_facts):
            return Variant(texts, changed, Machine(dispatcher, {**self.inputs, **changed}, seed))
        inputs = {name: changed.get(name, value) for name, value in self.inputs.items()}
        weights = {name: value for name, value in changed.items() if name not in inputs}
        self.run.timeline.progress(self.activity, 0)
        # What the module prints, or warns of, is about inputs that the user has not given.
        with self.module_facts.replacing(weights), redirect_stderr(io.StringIO()):
            model = self.model.format.as_run(self.model, lambda: inputs, seed, False)
        return Variant(texts, changed, Machine(Dispatcher(model), inputs, seed))

    def values_in(self, start: Machine, names: Sequence[str]) -> list[Value]:
        """Runs until these tensors of the main graph are computed. Raises NodeError."""
        machine, keeper = start.restarted(), _Keeper(names)
        keeper.after(machine)
        walk(machine, keeper, self.reporter, until=lambda _: keeper.has_all(machine))
        return [keeper.kept[name] if name in keeper.kept else machine.read(name) for name in names]

    def outputs_of(self, variant: Variant) -> list[Value]:
        return self.values_in(variant.start, forward_outputs(variant.model))

    def finding(
        self,
        kind: FindingKind,
        headline: str,
        message: str,
        node: Node | None,
        cure: str | None = None,
        commands: Sequence[str] | None = None,
    ) -> Finding:
        """By default its commands go to the node."""
        if commands is None:
            commands = [f"until @{node.index}"] if node else []
        frames = self.survey.ran.get(node, ()) if node else ()
        place = located_at(node)
        return Finding(
            kind, headline, message, **place, frames=frames, cure=cure, commands=tuple(commands)
        )


def forward_outputs(model: Model) -> list[str]:
    producers = model.graph.producers
    return [
        name
        for name in model.graph.outputs
        if not any(node.origin.gradient_of for node in producers.get(name, ()))
    ]


def named(node: Node) -> str:
    return node_and_op(node.label, node.op)


class _Keeper(Observer):
    def __init__(self, names: Sequence[str]) -> None:
        self.kept: dict[str, Value] = {}
        self._names = set(names)

    def after(self, machine: Machine) -> None:
        live = machine.frames[0].values
        self.kept |= {name: live[name] for name in self._names.intersection(live)}

    def has_all(self, machine: Machine) -> bool:
        """A program may write a name again, and a failed recording has no outputs: both go on."""
        return machine.model.graph.in_order and 0 < len(self.kept) == len(self._names)


class _Values:
    """The inputs and weights at the start of a run, with the changes so far."""

    def __init__(self, start: Machine) -> None:
        self.changed: dict[str, Value] = {}
        self._start = start

    def lookup(self, name: str, *, verbatim: bool = False) -> Value:
        return self.changed[name] if name in self.changed else self._start.read(name)

    def assign(self, text: str) -> None:
        left, right = parse_assignment(text)
        is_part = isinstance(left.tree, ast.Subscript)
        reference = reference_in(left, left.tree.value if is_part else left.tree)  # pyright: ignore
        assert reference is not None
        old = self.lookup(reference.name)
        new = np.array(evaluate(right, self), old.dtype, order="C")
        if isinstance(left.tree, ast.Subscript):
            part, new = new, np.array(old, order="C")
            new[evaluate(left.part(left.tree.slice), self)] = part
        self.changed[reference.name] = freeze(new)
