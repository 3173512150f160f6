"""Runs both models once on each sample, to learn what to aim at and what can be restored."""

import math
import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer, walk_to_end
from ...engine.formats.onnx.restoring.exclusions import is_narrowed, is_quantised
from ...engine.formats.onnx.restoring.layers import Layer, find_layers
from ...engine.formats.onnx.restoring.preparing import with_declared_casts
from ...engine.formats.onnx.restoring.ranges import Calibration, Spreads
from ...engine.formats.onnx.restoring.requantising import can_replace
from ...engine.formats.onnx.restoring.sites import Sites
from ...engine.ir.graph import Model, Node
from ...engine.pairing.sides import Side
from ...engine.pairing.structure import ByStructure, paired_outputs
from ...engine.values import format_shape
from ..history.timeline import Reporter
from ..lookup.expressions.evaluation import evaluate_value
from ..run import Run
from ..tensors.goals import default_goal
from ..tensors.masks import checked_mask, spread
from ..tensors.metrics import check_metric
from .hazards import Peaks
from .request import FixRequest, Models
from .samples import BoundSample, hold_back
from .trials import FAILED, Goal, Score, start

_FEWEST_WEIGHTS = 1 << 16  # The size and time of a smaller model are not those of its layers.
_MOST_TO_CALIBRATE = 32  # Samples.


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
        self, run: Run, models: Models, samples: list[BoundSample], request: FixRequest
    ) -> None:
        self.run, self.samples, self.original_as_given = run, samples, models.original_as_given
        self.tuning, self.held_back = hold_back(samples)
        self.taken_back = 0  # The samples that were held back at first, and then searched with.
        self.peaks, self.coverage = Peaks(), Coverage(models.original)
        self.failure = ""  # Of the converted model.
        self.seconds_for_run = math.inf  # Of the converted model, here.
        self.original_bytes, self.converted_bytes = models.original_bytes, models.converted_bytes
        converted = models.converted
        ours, theirs = self._side(converted), self._side(models.original)
        for sample in samples:
            observers = (theirs, self.peaks) if sample in self.tuning else ()
            self._expect(sample, converted, theirs, observers)
        self.goal = self._goal(request, converted.graph.outputs)
        if request.mask is not None:
            for sample in samples:
                self._mask(sample, request.mask)
        scores = {sample: self._score(ours, sample) for sample in self.tuning}
        self.tuning.sort(key=lambda sample: -scores[sample].error)
        self.before = Score.worst(list(scores.values()))
        if self.failure and (mended := with_declared_casts(converted)):
            ours = self._side(mended)
            self._score(ours, self.tuning[0])
        ours.infer_the_rest()
        theirs.infer_the_rest()
        self.sites = Sites(ByStructure(ours, theirs))
        self.has_narrow_floats = any(is_narrowed(self.sites, site) for site in self.sites.all)

    def _goal(self, request: FixRequest, outputs: Sequence[str]) -> Goal:
        """An error that the user gives is an l2 error, unless a metric is given too."""
        output = request.output or outputs[0]
        named = request.metric or (None if request.error is None else "l2")
        metric, error = default_goal(output, self.samples[0].expected[output], named)
        for sample in self.samples:
            check_metric(metric, sample.expected[output])
        guarded = [output] if request.output else outputs
        return Goal(output, metric, error if request.error is None else request.error, guarded)

    @cached_property
    def layers(self) -> list[Layer]:
        """Those to quantise anew. None, if a model made of them could not stand in for this one."""
        sites = self.sites
        is_quantised_at_all = any(is_quantised(sites, site) for site in sites.all)
        can_stand_in = is_quantised_at_all and can_replace(sites.original, sites.converted)
        layers = find_layers(sites.original) if can_stand_in else []
        return layers if sum(layer.size for layer in layers) >= _FEWEST_WEIGHTS else []

    @cached_property
    def spreads(self) -> Spreads:
        calibration, original = Calibration(self.layers), self.sites.original
        for sample in [s for s in self.samples if s not in self.held_back][:_MOST_TO_CALIBRATE]:
            self._expect(sample, self.sites.converted.model, original, [calibration])
        return calibration.spreads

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
        began = time.perf_counter()
        if failure := walk_to_end(machine, converted, reporter):
            self.failure = f"{failure.node.label}: {failure.reason}"
            return FAILED
        self.seconds_for_run = min(self.seconds_for_run, time.perf_counter() - began)
        return self.goal.score(machine.outputs(), sample)
