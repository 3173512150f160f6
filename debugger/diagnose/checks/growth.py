"""`growth`: what the history says of a captured step of training, and what else only it knows."""

import shlex
from dataclasses import replace

import numpy as np

from ....engine import dtypes
from ....engine.ir.graph import Node
from ...results.capture import Capture, Caught
from ...results.judgement import Finding, Judgement
from ...results.scan import Nonfinite
from ...results.training import TrainingHistory, Trend
from ..trends import trend_of
from .evidence.case import CannotCheck, Case

_RUNAWAY = 1000  # Past this rise, the op that overflows first is of no interest.
_OUTLIER = 100


def check(case: Case) -> Judgement:
    if case.model.format.name != "training":
        return Judgement()
    findings = [_with_epsilon(case, finding) for finding in _without_echoes(case)]
    case.found = replace(case.found, findings=tuple(findings))
    capture = case.capture
    if not (capture and capture.caught and capture.history):
        raise CannotCheck("the history is in the capture, so name its folder")
    trend = trend_of(capture.history)
    verdict = _of_trend(case, capture, capture.history, trend)
    if not (verdict.findings or case.has_found("error", "nonfinite")):
        verdict = replace(verdict, findings=(_as_caught(case, capture.caught, trend),), notes=())
    return verdict + Judgement(not_checked=capture.notes)


def _of_trend(case: Case, capture: Capture, history: TrainingHistory, trend: Trend) -> Judgement:
    if trend.shape == "unclear":
        return Judgement(not_checked=(f"the history of training: {trend.message}",))
    checked = Judgement(checked=(f"the history of {len(history.steps):,} steps, for growth",))
    if trend.shape == "steady":
        return checked
    drawing = shlex.join(["graphdbg", str(capture.folder), "-ex", "info training"])
    if trend.shape == "spike":
        return checked + Judgement(
            notes=(Finding("input", "One bad batch", trend.message, next=drawing),)
        )
    growth = Finding(
        "growth",
        "Training diverges",
        trend.message,
        module=trend.module
        if any(x.origin.module.startswith(trend.module) for x in case.model.nodes)
        else "",
        cure=_cure(history, trend),
        next=drawing,
        commands=("info training",),
    )
    first = next((x for x in case.scan.findings if x.reaches_output), None) if case.scan else None
    is_runaway = trend.rise >= _RUNAWAY
    if case.has_found("error") or (first and _is_outside_domain(case, first)):
        is_cause = is_runaway and not trend.is_of_gradients
    elif first and is_runaway:
        others = [finding for finding in case.found.findings if finding.kind != "nonfinite"]
        case.found, is_cause = replace(case.found, findings=tuple(others)), True
        growth = replace(
            growth, message=f"{trend.message}. No single op is to blame for the overflow"
        )
    else:
        is_cause = first is None or first.kind == "inf"
    return checked + (Judgement((growth,)) if is_cause else Judgement(notes=(growth,)))


def _is_outside_domain(case: Case, found: Nonfinite) -> bool:
    """Whether it is given, or comes from a zero or a negative operand, and not from an overflow."""
    if found.index is None or found.text.endswith("/ 0"):
        return True
    traits = case.model.nodes[found.index].traits
    return found.text.startswith(("log(", "sqrt(")) or (traits.takes_root and found.kind == "nan")


def _cure(history: TrainingHistory, trend: Trend) -> str:
    if history.kept_gradients > len(history.steps) / 2:
        return "call zero_grad() in each step: the gradients of all steps are adding up"
    if trend.shape == "jump":
        stop = shlex.quote(f"{history.counter} == {trend.since}")
        way = f", where `exec --when {stop}` stops" * (history.counter != "update")
        return f"look at the batch of {history.counter} {trend.since}{way}; or clip the gradients"
    rate = history.learning_rate[-1]
    return f"lower the learning rate{f' of {rate:.3g}' * bool(rate > 0)}, or clip the gradients"


def _as_caught(case: Case, caught: Caught, trend: Trend) -> Finding:
    """The graph shows nothing wrong by itself, and that is no all-clear."""
    if caught.kind != "when":
        kind = "error" if caught.kind == "error" else "nonfinite"
        message = f"{caught.message}. The graph does not show where"
        return Finding(kind, "Training stopped", message)
    sentences = [caught.message, trend.message[0].upper() + trend.message[1:], *_outliers(case)]
    commands = (f"goto {case.model.loss}",) if case.model.loss else ()
    return Finding("condition", "The condition holds", ". ".join(sentences), commands=commands)


def _outliers(case: Case) -> list[str]:
    found = []
    for name, value in case.inputs.items():
        if value.dtype in dtypes.FLOATS and value.size > 1:
            sizes = abs(value.astype(np.float64))
            usual = np.median(sizes[sizes > 0]) if sizes.any() else 0
            if usual and sizes.max() > _OUTLIER * usual:
                place = [int(at) for at in np.unravel_index(sizes.argmax(), sizes.shape)]
                size = f"{float(value[*place]):.3g}"
                found.append(f"{name}{place} is {size}, and most of {name} is about {usual:.2g}")
    return found


def _without_echoes(case: Case) -> list[Finding]:
    """What the rest of the step makes of a NaN or an Inf is no news."""
    findings, graph = case.found.findings, case.model.graph
    first = next((found for found in findings if found.kind == "nonfinite"), None)
    if first is None:
        return list(findings)
    spoilt = {first.node} if first.index is None else {*graph.nodes[first.index].outputs}
    later = set()
    for node in graph.nodes:
        if not spoilt.isdisjoint(node.inputs):
            spoilt.update(node.outputs)
            later.add(node.index)
    return [found for found in findings if found.kind != "nonfinite" or found.index not in later]


def _with_epsilon(case: Case, finding: Finding) -> Finding:
    """An optimiser's divisor is kept off zero by a number that a narrow float may not hold."""
    if finding.kind != "nonfinite" or finding.index is None:
        return finding
    graph = case.model.graph
    for name in case.model.nodes[finding.index].inputs:
        for node in graph.producers.get(name, ()):
            if epsilon := _lost_epsilon(node):
                dtype = dtypes.name_of(graph.types[name].dtype)  # pyright: ignore[reportArgumentType]
                lost = (
                    f"The eps of {epsilon:g} that {node.label} adds to its operand is 0 in {dtype}"
                )
                cure = "keep the weight in float32, with autocast; or raise eps to 1e-4"
                return replace(finding, message=f"{finding.message}. {lost}", cure=cure)
    return finding


def _lost_epsilon(node: Node) -> float | None:
    added, kind = node.attrs.get("other"), node.graph.types.get(node.outputs[0])
    if node.traits.guards != "adding" or not isinstance(added, float) or kind is None:
        return None
    return added if 0 < added < 1 and np.array(added).astype(kind.dtype) == 0 else None
