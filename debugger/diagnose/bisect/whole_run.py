"""The first trial of a search on its own, with which `compare onnxruntime` ends."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ....engine.errors import GraphdbgError
from ....engine.formats.onnx.runners import runtime
from ....engine.formats.onnx.runners.whole_model import RuntimeSetup
from ....engine.values import Value
from ...history.timeline import Reporter, Timeline
from ...results.bisection import WholeRun
from ...results.comparison import Compared
from .judging import Judge, skips_rounding
from .reference import Reference
from .trials import Trials, default_seconds


def with_whole_run(
    compared: Compared, timeline: Timeline, rtol: float | None, atol: float | None, mask: Value
) -> Compared:
    """Node by node, no optimiser acts. So this runs the whole model once, as users do."""
    machine = timeline.now
    setup = RuntimeSetup(machine.dispatcher.provider or runtime.CPU)
    reporter = Reporter(timeline, "running here")
    reference = Reference(machine.model, machine.inputs, machine.seed, reporter, keeps_values=False)
    part = reference.whole()
    if part.is_random:
        part = reference.without_random_nodes() or part
    with TemporaryDirectory(prefix="graphdbg-") as scratch:
        seconds = default_seconds(setup, reference)
        trials = Trials(reference, runtime.child, Path(scratch), seconds, timeline)
        try:
            attempt = trials.run(setup, part)
        except GraphdbgError as error:
            return replace(compared, notes=(*compared.notes, f"not run as a whole: {error}"))
    judge = Judge(reference, None, None, mask)
    symptom = judge.symptom(part, attempt, part.expected)
    if symptom and (rtol, atol) != (None, None):
        # A tolerance meant for single nodes may loosen this check, but is too tight for a fusion.
        symptom = Judge(reference, rtol, atol, mask).symptom(part, attempt, part.expected)
    if symptom is None:
        is_compared = part.expected is not None and not part.is_random
        doubt = judge.excused and f"{judge.excused}; `bisect` looks closer"
        whole = WholeRun("agrees" if is_compared else "runs", doubt, is_finding=False)
    elif symptom.failure:
        # Where onnxruntime lacks a kernel, the comparison has said so, and has left that node out.
        has_stand_ins = symptom.failure == "refuses" and bool(compared.unchecked)
        whole = WholeRun("fails", symptom.sentence, is_finding=not has_stand_ins)
    else:
        whole = WholeRun("differs", symptom.text, is_finding=not skips_rounding(setup, reference))
    return replace(compared, whole_run=whole)
