"""Runs both models once on each sample, to learn what to aim at and what can be restored."""

from collections.abc import Sequence

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer, walk_to_end
from ...engine.formats.onnx.restoring.preparing import with_declared_casts
from ...engine.formats.onnx.restoring.sites import Sites
from ...engine.ir.graph import Model, Node
from ...engine.pairing.sides import Side
from ...engine.pairing.structure import ByStructure, paired_outputs
from ...engine.values import format_shape
from ..history.timeline import Reporter
from ..lookup.expressions.evaluation import evaluate_value
from ..run import Run
from ..tensors.masks import checked_mask, spread
from ..tensors.metrics import check_metric
from .hazards import Peaks
from .samples import BoundSample, hold_back
from .trials import FAILED, Goal, Score, start


class Coverage(Observer):
    """Keeps the bodies of the original that no sample has entered."""

    def __init__(self, original: Model) -> None:
        owned = ((node, *body) for node in original.nodes for body in node.bodies.items())
        self.idle = {body: f"{role} of {node.label}" for node, role, body in owned if body.nodes}

    def before(self, machine: Machine, node: Node) -> None:
        self.idle.pop(node.graph, None)


class Survey:
    """What both models do on the samples. `tuning` are those that the search may see."""

    def __init__(
        self,
        run: Run,
        converted: Model,
        original: Model,
        goal: Goal,
        samples: list[BoundSample],
        mask: str | None,
    ) -> None:
        self.run, self.goal = run, goal
        self.tuning, self.held_back = hold_back(samples)
        self.taken_back = 0  # The samples that were held back at first, and then searched with.
        self.peaks, self.coverage = Peaks(), Coverage(original)
        self.failure = ""  # Of the converted model.
        ours, theirs = self._side(converted), self._side(original)
        for sample in samples:
            observers = (theirs, self.peaks) if sample in self.tuning else ()
            self._expect(sample, converted, theirs, observers)
            if mask is not None:
                self._mask(sample, mask)
        scores = {sample: self._score(ours, sample) for sample in self.tuning}
        self.before = Score.worst(list(scores.values()))
        self.tuning.sort(key=lambda sample: -scores[sample].error)
        if self.failure and (mended := with_declared_casts(converted)):
            ours = self._side(mended)
            self._score(ours, self.tuning[0])
        ours.infer_the_rest()
        theirs.infer_the_rest()
        self.sites = Sites(ByStructure(ours, theirs))

    def tune_on(self, held: Sequence[BoundSample]) -> None:
        """Lets the search see samples that were held back."""
        ours, theirs = self.sites.converted, self.sites.original
        for sample in held:
            self._expect(sample, ours.model, theirs, [self.peaks])
        self.before = Score.worst([self.before, *(self._score(ours, sample) for sample in held)])
        self.tuning = [*held, *self.tuning]
        self.held_back = [sample for sample in self.held_back if sample not in held]
        self.taken_back += len(held)

    def _side(self, model: Model) -> Side:
        options = self.run.target.options
        return Side(Dispatcher(model, options.backend, options.provider))

    def _expect(
        self, sample: BoundSample, converted: Model, original: Side, observers: Sequence[Observer]
    ) -> None:
        machine = start(original.dispatcher, sample.original_inputs, self.run.now.seed)
        reporter = Reporter(self.run.timeline, "running the original")
        if failure := walk_to_end(machine, *observers, self.coverage, reporter):
            raise GraphdbgError(f"the original fails on these inputs: {failure}")
        names = paired_outputs(converted.graph, original.model.graph)
        sample.expected = {ours: machine.read(theirs, 0) for ours, theirs in names.items()}
        check_metric(self.goal.metric, sample.expected[self.goal.output])

    def _mask(self, sample: BoundSample, expression: str) -> None:
        sample.mask = checked_mask(evaluate_value(self.run.target.parse(expression), sample))
        shape = getattr(sample.expected[self.goal.output], "shape", ())
        if spread(sample.mask, shape) is None:
            raise GraphdbgError(
                f"the mask's shape {format_shape(np.shape(sample.mask))} does not fit "
                f"{self.goal.output}, which is {format_shape(shape)}"
            )

    def _score(self, converted: Side, sample: BoundSample) -> Score:
        machine = start(converted.dispatcher, sample.inputs.values, self.run.now.seed)
        reporter = Reporter(self.run.timeline, "running the converted model")
        if failure := walk_to_end(machine, converted, reporter):
            self.failure = f"{failure.node.label}: {failure.reason}"
            return FAILED
        return self.goal.score(machine.outputs(), sample)
