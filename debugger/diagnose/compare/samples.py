"""Compares the two sides on one sample, on which each may have inputs of its own."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from ....engine.errors import GraphdbgError, InputError
from ....engine.execution.walk import walk_to_end
from ....engine.inputs import Source
from ....engine.values import Value
from ...history.timeline import Reporter, Timeline
from ...lookup.expressions.evaluation import evaluate_value
from ...lookup.scope import Scope
from ...results.comparison import Compared, InputDifference
from ...results.judgement import Judgement
from ...run import Run
from ...tensors.metrics import output_error
from .input_patterns import input_difference
from .judging import judge_inputs
from .once import compare_once
from .opponents import Opponent, SecondModel, TensorFile
from .outcomes import Outcome, outcome_of
from .request import Request
from .sides import Other


@dataclass(frozen=True, slots=True)
class Contest:
    """What stays the same from sample to sample."""

    run: Run
    side: Opponent
    request: Request

    @property
    def has_own_inputs(self) -> bool:
        return bool(self.request.other_inputs or self.side.brought)

    @property
    def is_of_conversion(self) -> bool:
        """Whether a side holds only another model's weights and settings, as a GGUF file does."""
        models = self.run.model, self.side.model
        return isinstance(self.side, SecondModel) and any(x.format.conversion(x) for x in models)

    def mask_for(self, timeline: Timeline) -> Value:
        if self.request.mask is None:
            return None
        run, expression = self.run, self.run.target.parse(self.request.mask)
        is_own = timeline is self.side.present
        return evaluate_value(
            expression, run.scope() if is_own else Scope(timeline, run.target.names)
        )

    def outcome(self, timeline: Timeline, their_sources: Sequence[Source] = ()) -> Outcome:
        own = self.side.own_inputs(their_sources)
        return outcome_of(timeline, self.side, own, self.request, self.mask_for(timeline))

    def judged_as(self, outcome: Outcome) -> "Contest":
        """In the metric of an outcome, which the kind of output may have chosen."""
        metric = outcome.metric or self.request.metric
        return replace(self, request=replace(self.request, metric=metric))

    def examine(
        self,
        timeline: Timeline,
        their_sources: Sequence[Source] = (),
        guessed: Collection[str] = (),
        *,
        accepts: bool = False,
    ) -> tuple[Compared, Timeline]:
        """Gives the report, and our run as it was compared. `guessed` inputs give way to theirs.

        Faults are looked for with both on the same inputs, so that no node is blamed for those.
        """
        side, ours = self.side, timeline.now.inputs
        own = side.own_inputs(their_sources)
        brought = side.by_our_names(own)
        given = [name for name in brought if name in ours and name not in guessed]
        differences = [*filter(None, (input_difference(x, ours[x], brought[x]) for x in given))]
        adopted = [name for name in brought if name in guessed or name not in ours]
        shared, is_alike = timeline, not differences
        if differences or adopted:
            kept = {name: value for name, value in ours.items() if name not in guessed}
            try:
                shared, is_alike = side.on_inputs([kept | brought]), True
            except InputError as error:
                if adopted:
                    raise InputError(f"{side.name} has inputs of its own, and {error}") from None
        other = None
        if is_alike or not isinstance(side, TensorFile):
            with suppress(*[InputError] * (not is_alike)):
                other, is_alike = side.meet(shared, own), True
        other = other or side.meet(shared, own, keeps_own=True)
        if not is_alike and not isinstance(side, TensorFile):
            # Each model takes its own layout, and neither the other's.
            differences = [found for found in differences if found.patterns != ("layout",)]
            is_alike = not differences
        report = self._compare(shared, other, accepts)
        notes = [f"in place of generated values, {', '.join(adopted)} came from {side.name}"]
        report = replace(report, notes=(*notes * bool(adopted), *report.notes))
        if not is_alike:
            gap = "the nodes, as the two sides cannot be given the same inputs"
            verdict = Judgement(not_checked=(gap,))
            report = replace(report, first=None, faults=(), causes=(), judgement=verdict)
        return self._with_inputs(report, differences, timeline, shared), shared

    def _compare(self, timeline: Timeline, other: Other, accepts: bool) -> Compared:
        arguments = timeline, other, self.request, self.mask_for(timeline)
        if self.is_of_conversion:
            from .converted.command import compare_converted

            return compare_converted(*arguments, self.run.target.options, accepts)
        return compare_once(*arguments, accepts=accepts)

    def _with_inputs(
        self, report: Compared, differences: list[InputDifference], ours: Timeline, shared: Timeline
    ) -> Compared:
        if not differences:
            return report
        effect = report.error if shared is ours and report.first is None and report.error else None
        machines = ours.now.restarted(), shared.now.restarted()
        if shared is not ours and not any(
            walk_to_end(m, Reporter(ours, "running")) for m in machines
        ):
            with suppress(GraphdbgError, KeyError):
                values = (machine.read(report.output or "", 0) for machine in machines)
                effect = output_error(*values, report.metric)  # pyright: ignore[reportCallIssue]
        effect = effect if effect is not None and math.isfinite(effect) else None
        verdict = judge_inputs(differences, report, effect) + report.judgement
        return replace(report, inputs=tuple(differences), input_error=effect, judgement=verdict)
