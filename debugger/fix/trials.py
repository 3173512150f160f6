"""Runs blends of the two models, and scores their outputs against the original's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

from ...engine import dtypes
from ...engine.execution.dispatch import Dispatcher
from ...engine.execution.machine import Evaluation, Machine, key_at
from ...engine.execution.walk import Observer, walk_to_end
from ...engine.formats.onnx.restoring.blending import Blend, BlendNode
from ...engine.formats.onnx.restoring.sites import Site, Sites
from ...engine.ir.graph import Node
from ...engine.pairing.pairing import Named
from ...engine.values import Value, arrays_in
from ..history.timeline import Reporter, Timeline
from ..tensors.channels import lost_channels
from ..tensors.metrics import output_error, same_class
from .hazards import HEADROOM, LIMIT
from .samples import BoundSample

Choice: TypeAlias = frozenset[Site]

_LOST = 0.7  # With this relative error, nothing is left of an output.


class Score(NamedTuple):
    error: float  # Of the output as a whole, or of a part that is lost.
    harm: float  # A measure that the errors of separate causes roughly add up in.
    elsewhere: float  # The worst l2 error of what the goal does not see, such as other outputs.
    lost: str = ""  # What is lost, in words.
    same_class: tuple[int, int] = (0, 0)  # Of one run: the rows with the same top class, and all.

    @staticmethod
    def worst(scores: Sequence["Score"]) -> "Score":
        error, harm, elsewhere, *_ = map(max, zip(*scores))
        return Score(error, harm, elsewhere, max(scores).lost)


FAILED = Score(math.inf, math.inf, math.inf)


class Goal(NamedTuple):
    output: str
    metric: str
    error: float
    guarded: Sequence[str]  # The outputs of which no part may be lost.

    def score(self, outputs: Mapping[str, Value], sample: BoundSample) -> Score:
        def error(name: str, metric: str) -> float:
            return output_error(outputs[name], sample.expected[name], metric, sample.mask)

        own = error(self.output, self.metric)
        # One cause alone seldom moves a top class, so that cannot rank them.
        harm = error(self.output, "kl") if self.metric in ("top1", "classes") else own
        others = {name: error(name, "l2") for name in sample.expected if name != self.output}
        losses = [(0.0, "")]
        for name in self.guarded:
            expected = sample.expected[name]
            if found := lost_channels(name, outputs[name], expected, sample.mask):
                losses.append((found.error, found.message))
            elif others.get(name, 0) > _LOST and getattr(expected, "dtype", None) in dtypes.FLOATS:
                losses.append((others[name], f"{name} is lost: its error is {others[name]:.3g}"))
        loss, lost = max(losses)
        own, harm = max(own, loss), max(harm, loss)
        if self.metric == "classes":  # A sure class can hide an overflow.
            others[self.output] = error(self.output, "l2")
        elsewhere = max(others.values(), default=0.0)
        same = same_class(outputs[self.output], sample.expected[self.output], sample.mask)
        return Score(own, harm * harm if self.metric == "l2" else harm, elsewhere, lost, same)


def start(dispatcher: Dispatcher, inputs: Mapping[str, Value], seed: int) -> Machine:
    """Random ops draw alike in every blend, wherever they stand in it."""
    return Machine(dispatcher, inputs, seed, random_key=lambda machine: key_at(seed, ()))


class BlendTrials:
    """Scores choices of sites, as if float16 had less range: that is what leaves headroom."""

    def __init__(
        self,
        sites: Sites,
        samples: Sequence[BoundSample],
        goal: Goal,
        too_large: set[Named],
        timeline: Timeline,
        memory: int,
    ) -> None:
        self.sites, self.samples, self.goal = sites, samples, goal
        self.count = 0
        self.activity, self.share = "", 0.0
        self.tried: dict[Choice, Score] = {}  # On all the samples.
        self.weight_bytes: dict[Choice, int] = {}
        self._too_large, self._timeline = too_large, timeline
        self._memories = {sample: _Memory(memory // len(samples)) for sample in samples}

    def score(self, choice: Choice, samples: Sequence[BoundSample] | None = None) -> Score:
        samples = samples or self.samples
        if choice in self.tried:
            return self.tried[choice]
        self.count += 1
        blend = Blend(self.sites, choice)
        model, steps = blend.runnable()
        dispatcher, squeeze = Dispatcher(model), _Squeeze(blend, steps, self._too_large)
        activity = f"trial {self.count}: {self.activity}"
        reporter = Reporter(self._timeline, activity, lambda machine: self.share)
        scores = []
        for sample in samples:
            machine = start(dispatcher, sample.inputs.values, self._timeline.now.seed)
            memory = self._memories[sample]
            memory.begin(steps)
            has_failed = walk_to_end(machine, memory, squeeze, reporter)
            scores.append(FAILED if has_failed else self.goal.score(machine.outputs(), sample))
        if len(samples) == len(self.samples):
            self.tried[choice], self.weight_bytes[choice] = Score.worst(scores), blend.weight_bytes
        return Score.worst(scores)


class _Squeeze(Observer):
    """Turns the float16 numbers that are too near the limit into infinities."""

    def __init__(
        self, blend: Blend, steps: Mapping[Node, BlendNode], too_large: set[Named]
    ) -> None:
        # Nothing can be done about the type of an output, and a constant cannot grow.
        exempt = {*blend.main.results, *blend.sites.converted.fixed}
        self._nodes = {
            node
            for node, step in (steps.items() if too_large else ())
            if any(
                ref and ref not in exempt and blend.meaning(ref) in too_large
                for ref in step.outputs
            )
        }

    def before(self, machine: Machine, node: Node) -> None:
        if node in self._nodes and isinstance((done := machine.evaluate()).outcome, tuple):
            machine.assume(replace(done, outcome=tuple(map(_squeezed, done.outcome))))


def _squeezed(value: Value) -> Value:
    if not isinstance(value, np.ndarray) or value.dtype != dtypes.FLOAT16:
        return value
    return np.where(np.abs(value) > LIMIT / HEADROOM, np.copysign(np.float16(np.inf), value), value)


class _Memory(Observer):
    """Hands a trial the results of the last one, up to the nodes that the two differ in."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._serials = count()
        self._results: dict[object, tuple[int, tuple[Value, ...] | None]] = {}

    def begin(self, steps: Mapping[Node, BlendNode]) -> None:
        self._steps, self._room = steps, self._budget
        self._last, self._results = self._results, {}
        self._sources: dict[str, object] = {}  # What each value of this run was computed from.

    def before(self, machine: Machine, node: Node) -> None:
        if machine.depth:
            return
        step = self._steps[node]
        operands = (self._sources.get(name, ref) for name, ref in zip(node.inputs, step.inputs))
        key = (step.origin, *operands)
        serial, outcome = self._last.pop(key, None) or (next(self._serials), None)
        self._sources |= {name: (serial, at) for at, name in enumerate(node.outputs) if name}
        if node.bodies:
            return
        if outcome is not None:
            machine.assume(Evaluation([], outcome, 0.0, []))
        outcome = machine.evaluate().outcome
        assert isinstance(outcome, tuple)
        size = sum(array.nbytes for value in outcome for array in arrays_in(value))
        fits = size <= self._room
        self._room -= size * fits
        self._results[key] = serial, outcome if fits else None
