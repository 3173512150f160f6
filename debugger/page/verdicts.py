"""Says in words what is wrong with a run, the gravest thing first."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ...engine.ir.graph import Node
from ..results.comparison import Compared, ComparedRow
from ..results.scan import Hazard, Nonfinite, NonfiniteGroup, ScanReport
from ..tensors.nonfinite import SPELLING
from .readings import Reading

_MOST_LESSER = 8
_FLOAT16_LIMIT = 65504


class Verdict(NamedTuple):
    tone: Literal["bad", "warning", "good"]
    title: str
    text: str
    node: int | None = None  # Where to look.
    measure: str = "nonfinite"  # What to colour by, to see it.


def verdicts(
    scan: ScanReport, readings: dict[Node, Reading], compared: Compared | None
) -> list[Verdict]:
    """At least one. A comparison leads, since the user asked for it, unless it finds nothing."""
    found = [*_failure(scan), *(_of_comparison(compared) if compared else ())]
    found += [_of_group(group) for group in scan.groups if not group.first.harmless]
    alike: dict[tuple[str, str], list[Hazard]] = {}
    for warning in scan.warnings:
        alike.setdefault((warning.kind, warning.op), []).append(warning)
    found += map(_of_warnings, alike.values())
    found += _too_large(readings)
    if not scan.has_finding:
        masks = ", other than masks and unused constants" * bool(scan.groups)
        text = f"The run takes {scan.steps:,} steps, and no tensor holds one{masks}."
        found.append(Verdict("good", "No NaN or Inf", text))
    is_sound = not scan.has_finding and not (compared and compared.has_finding)
    tones = ("good", "warning") if is_sound else ("bad", "warning", "good")
    return sorted(found, key=lambda verdict: tones.index(verdict.tone))[: 1 + _MOST_LESSER]


def _failure(scan: ScanReport) -> Iterator[Verdict]:
    if failure := scan.failure:
        title = f"The run fails at {failure.node} ({failure.op})"
        yield Verdict("bad", title, _sentence(failure.message), failure.index)


def _of_group(group: NonfiniteGroup) -> Verdict:
    first, kind, is_one = group.first, SPELLING[group.kind], group.count == 1
    verb = ("hold" if first.constant else "create") + "s" * is_one
    if first.index is None:
        subject = f"The {first.op} {first.node}" if is_one else f"{group.count} {first.op}s"
    else:
        subject = f"{first.node} ({first.op})" if is_one else f"{group.count} {group.op} nodes"
        subject += f" in {group.module}" if group.module and not is_one else ""
    effect = ", which changes the outputs" if group.harmful else ""
    where = f" at {first.source}" if first.source else ""
    made = f"{'It' if is_one else f'The first, {first.node},'} has {first.count:,} {kind}"
    made += f", from {first.text}{where}" if first.text else where
    tone = "bad" if group.harmful else "warning"
    return Verdict(tone, f"{subject} {verb} {kind}{effect}", f"{made}. {_fate(first)}", first.index)


def _fate(finding: Nonfinite) -> str:
    if finding.becomes_nan_at:
        ending = ", which reaches an output" * finding.reaches_output
        return f"It becomes NaN at {finding.becomes_nan_at}{ending}."
    if finding.reaches_output:
        return "It reaches an output."
    absorbed = (
        f"It is absorbed by {finding.absorbed_by}" if finding.absorbed_by else "It stays inside"
    )
    if finding.harmful:
        return f"{absorbed}, so the outputs look finite, but are wrong."
    return f"{absorbed}, and the outputs are the same without it."


def _of_warnings(warnings: list[Hazard]) -> Verdict:
    first = warnings[0]
    others = f" and {len(warnings) - 1} more" * (len(warnings) > 1)
    trouble = {
        "near_limit": "Near the limit",
        "epsilon": "An epsilon is lost",
        "wrap": "A cast wraps around",
        "saturation": "Quantisation saturates",
    }.get(first.kind, "A warning")
    title = f"{trouble}: {first.node} ({first.op}){others}"
    return Verdict("warning", title, _sentence(first.text), first.index, "range")


def _too_large(readings: dict[Node, Reading]) -> Iterator[Verdict]:
    peaks = {node: found.peak for node, found in readings.items() if found.peak}
    if past := [node for node, peak in peaks.items() if peak > _FLOAT16_LIMIT]:
        first, title = past[0], f"Too large for float16: {len(past):,} of {len(peaks):,} nodes"
        text = f"The first, {first.label} ({first.op}), reaches {peaks[first]:.3g}."
        yield Verdict("warning", title, text, first.index, "range")


def _of_comparison(compared: Compared) -> Iterator[Verdict]:
    other = compared.other
    for failure in compared.failures:
        if failure.side != "ours":
            yield Verdict("bad", f"{other} fails at {failure.node}", _sentence(failure.message))
    if (whole := compared.whole_run) and whole.is_finding:
        title = f"On onnxruntime, the whole optimised model {whole.outcome}"
        yield Verdict("bad", title, f"{_sentence(whole.message or '')} bisect finds why.")
    count = f"{compared.past_tolerance:,} of {compared.matched:,} matched tensors"
    if (first := compared.first) is None:
        if not compared.has_finding:
            yield Verdict("good", f"It agrees with {other}", f"{count} differ.", None, "created")
        return
    worst = max(compared.rows, key=lambda row: row.impact or 0, default=first)
    error = max((row.total for row in compared.outputs), default=0)
    subject = "The output is" if len(compared.outputs) == 1 else "The outputs are up to"
    apart = f"{subject} {100 * error:.3g}% off" if 0.001 <= error < 9 else "The run differs"
    if worst.impact:
        culprit = f"{worst.op} in {worst.module}" if worst.module else _name(worst)
        title = f"{apart} from {other}; {culprit} does the most harm"
        impact = "about " * worst.estimated + f"{worst.impact:.3g} ({compared.metric})"
        text = f"Its error alone moves the output by {impact}. {_rounding(worst)}"
        yield Verdict("bad", title, f"{text}{count} are past tolerance.", worst.index, "impact")
    causes = "".join(f" {_sentence(cause)}" for cause in compared.causes)
    text = f"Its relative error is {first.total:.2g}, of which it creates {first.created:.2g}."
    title = "The runs first part" if worst.impact else f"{apart} from {other}, starting"
    tone = "warning" if worst.impact else "bad"
    yield Verdict(tone, f"{title} at {_name(first)}", text + causes, first.index, "created")


def _rounding(row: ComparedRow) -> str:
    if (quantiser := row.quantiser) is None:
        return ""
    low, high = quantiser.values
    return (
        f"The tensor is rounded to {quantiser.dtype} in steps of {quantiser.scale:.3g}, "
        f"and spans {low:.3g} to {high:.3g}. "
    )


def _name(row: ComparedRow) -> str:
    if row.index is None:
        return row.tensor
    name = row.node or f"@{row.index}"
    return name if name.endswith(f"/{row.op}") else f"{name} ({row.op})"


def _sentence(text: str) -> str:
    return text and text.rstrip(".") + "."
