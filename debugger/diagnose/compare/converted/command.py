"""Compares a converted file with its source, or with another such file, on one sample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .....engine.execution.failures import NodeError
from .....engine.execution.machine import Machine
from .....engine.execution.walk import walk_to_end
from .....engine.ir.graph import Model
from .....engine.pairing.names import ByName
from .....engine.values import Value
from ....history.timeline import Reporter, Timeline
from ....results.comparison import Compared, Fault
from ....results.conversion import ComparedConversion, SettingDifference
from ....results.judgement import Judgement
from ....target import Options
from ....tensors.distances import distance
from ....tensors.metrics import same_class
from ....tensors.tolerance import Tolerance
from ..explaining import Difference
from ..faults import describe_fault
from ..judging import judge
from ..lockstep import Lockstep
from ..once import compare_once
from ..report import build_report
from ..request import Request
from ..sides import Other, of_tensors
from .faults import Found, Listing, latest, quantised_types, spelt_value
from .inputs import require_no_padding
from .inquiry import Inquiry, conversion_of
from .ranking import with_ranking
from .source import Keeper
from .tokens import judge_tokens
from .wording import names_by_layer

_SLIGHT = 0.02  # What 16-bit weights and a 16-bit cache may do to the output, with no remark.


def compare_converted(
    timeline: Timeline, other: Other, request: Request, mask: Value, options: Options, accepts: bool
) -> Compared:
    """Either side may be the converted file. The rest is as for `compare_once`."""
    try:
        return _Comparison(timeline, other, request, mask).result(options, accepts)
    except NodeError:  # A side fails, and this says where.
        return compare_once(timeline, other, request, mask, accepts=accepts)


class _Comparison:
    def __init__(self, timeline: Timeline, other: Other, request: Request, mask: Value) -> None:
        self._timeline, self._other, self._request, self._mask = timeline, other, request, mask
        now = timeline.now
        ours = Machine(now.dispatcher, now.inputs, now.seed)  # Without the edits.
        theirs = Machine(other.dispatcher, other.inputs, now.seed)
        self._is_ours = conversion_of(ours.model) is not None
        turn = 1 if self._is_ours else -1
        self._converted, source = (ours, theirs)[::turn]
        self._models = self._converted.model, source.model
        self._names = file, source_name = (_name_of(ours.model), other.name)[::turn]
        if file == source_name:
            self._names = tuple(str(model.files[0]) for model in self._models)
        require_no_padding(source.model, source.inputs, file)
        self._inquiry = inquiry = Inquiry(self._converted, source, request.rtol, timeline)
        self._anchors = inquiry.anchors(self._converted.model, with_lone_outputs=False)
        self._listing = Listing(inquiry, self._converted.model.graph, *self._names)

    def result(self, options: Options, accepts: bool) -> Compared:
        inquiry, graph = self._inquiry, self._converted.model.graph
        kept = Keeper({*graph.outputs, *self._anchors})
        if failure := walk_to_end(self._converted, kept, Reporter(self._timeline, "running")):
            raise failure
        output = kept.values[graph.outputs[0]]
        found = self._listing.faults()
        is_sound = not any(fault.counts for fault in found)
        rounding = self._rounding(output, is_sound)
        done, against = self._measure(kept.values)
        found = self._with_edits([*found, *[rounding] * bool(rounding)], done)
        counted = [fault for fault in found if fault.counts and not accepts]
        progress = Reporter(self._timeline, "weighing")
        report = build_report(done, against, self._request, self._mask, (), progress, not counted)
        faults = self._described(found, rounding)
        tokens, of_tokens = judge_tokens(
            inquiry.conversion, self._models, self._names, inquiry.ids, options
        )
        settings = [
            SettingDifference(x.key, *(v if v is None else spelt_value(v) for v in x[1:3]))
            for fault in found
            for x in fault.settings
        ]
        summary = ComparedConversion(
            weights=len(inquiry.origins.found),
            weights_found=sum(map(bool, inquiry.origins.found.values())),
            is_sound=is_sound,
            rounding=rounding and rounding.effect,
            settings=tuple(settings),
            tokens=tokens,
        )
        notes = list(report.notes)
        if self._request.sort == "impact" and inquiry.their_conversion:
            sides, shapes = (
                (inquiry.conversion, inquiry.their_conversion),
                inquiry.origins.ours.shapes,
            )
            summary = with_ranking(
                summary, done.measured.values(), sides, shapes, self._request.top
            )
        elif self._request.sort == "impact" and rounding:
            notes.append("to rank the weights, compare it with the file that it was quantised from")
        report = replace(
            report,
            faults=tuple(faults.values()),
            unexplained=self._unexplained(found, faults) if counted else None,
            weights=tuple(name for fault in counted for name in fault.weights),
            causes=(),
            lost_channels=(),
            notes=tuple(notes),
            conversion=summary,
        )
        wrong = [fault for at, fault in faults.items() if found[at] in counted]
        rest = [fault for fault in faults.values() if fault not in wrong]
        verdict = judge(replace(report, faults=tuple(wrong)), self._gaps(), is_wrong=bool(wrong))
        verdict += judge(replace(report, faults=tuple(rest)), (), is_wrong=False)
        checked = f"{summary.weights_found:,} weights, by value", "the settings"
        return replace(report, judgement=verdict + Judgement(checked=checked) + of_tokens)

    def _rounding(self, output: Value, is_sound: bool) -> Found | None:
        """Against its source, a quantised file is meant to differ. Against another, it is news."""
        inquiry, (file, _) = self._inquiry, self._names
        effect, types = self._listing.rounding(output), quantised_types(inquiry)
        if effect <= (0 if types else _SLIGHT) or (types and effect < 1e-4):
            return None
        text = f"rounding to {types or '16 bits'} moves the output by {effect:.2g}"
        if is_sound:
            same, rows = same_class(output, latest(inquiry.output, output))
            text += f", and the likeliest token at {rows - same} of {rows} positions"
        cure = "--sort impact ranks the weights" * (self._request.sort != "impact")
        if not math.isfinite(effect):
            text, cure = (
                f"{file} gives a NaN or Inf, which unrounded it does not",
                "`scan` finds it",
            )
        elif not (inquiry.their_conversion and types):
            cure = ""
        counts = bool(inquiry.their_conversion) or not math.isfinite(effect)
        return Found(Difference(text, None, None, cure=cure or None), effect, counts=counts)

    def _measure(self, converted: dict[str, Value]) -> tuple[Lockstep, Other]:
        """The table, which is of the two sides as they are."""
        request, other, graph = self._request, self._other, self._timeline.now.model.graph
        if not self._inquiry.their_conversion:
            tensors = {}
            for name, (their_name, value) in self._anchors.items():
                if self._is_ours:
                    tensors[name] = value.reshape(converted[name].shape)
                else:
                    tensors[their_name] = converted[name].reshape(value.shape)
            other = of_tensors(other.name, tensors)
        tolerance = Tolerance(request.rtol, request.atol, self._mask)
        pairing, keeps_slips = ByName(graph, other.dispatcher.model.graph), request.sort == "impact"
        done = Lockstep(self._timeline, other, tolerance, pairing, keeps_slips, explains=False)
        return done.run(), other

    def _with_edits(self, found: list[Found], done: Lockstep) -> list[Found]:
        """The faults are the files' own. They count only while the edited run still differs."""
        now = self._timeline.now
        if not len(now.edits):
            return found
        plain = Machine(now.dispatcher, now.inputs, now.seed).run()
        name = now.model.graph.outputs[0]
        effect = distance(done.ours.outputs()[name], plain[name]).relative_l2
        measured = done.measured.get(((), name))
        is_off = measured is None or measured.total.relative_l2 > _SLIGHT
        found = [fault._replace(counts=fault.counts and is_off) for fault in found]
        edited = Found(Difference("it is edited on this side", None, None), effect, counts=is_off)
        return [*found, *[edited] * bool(effect)]

    def _described(self, found: Sequence[Found], rounding: Found | None) -> dict[int, Fault]:
        """By their places in `found`, the gravest first, but what is unexplained after the rest."""
        effects = [None if x.effect is None else min(x.effect, 1e30) for x in found]
        whole, faults = sum(filter(None, effects)) or 1, {}
        output = self._timeline.now.model.graph.outputs[0]
        ranks = [(not x.counts, not x.is_explained, -(x.effect or 0)) for x in found]
        for at in sorted(range(len(found)), key=ranks.__getitem__):
            difference, effect = found[at].difference, effects[at]
            node, theirs = (difference.node, difference.their_node)[:: 1 if self._is_ours else -1]
            faults[at] = describe_fault(
                replace(difference, node=node, their_node=theirs),
                None if effect is None else effect / whole,
                found[at].count,
                node.outputs[0] if node else output,
                is_rounding=found[at].difference is (rounding and rounding.difference),
            )
        return faults

    def _unexplained(self, found: Sequence[Found], faults: dict[int, Fault]) -> float | None:
        shares = [faults[at].share for at, fault in enumerate(found) if not fault.is_explained]
        return None if None in shares else sum(filter(None, shares))

    def _gaps(self) -> list[str]:
        inquiry, (file, source), gaps = self._inquiry, self._names, []
        if inquiry.stretches[-1][0].anchor.value is None:
            gaps.append(f"the end of {file}, as no output of {source} has the size of its own")
        mended = {change.weight for change in inquiry.changes}
        found = inquiry.origins.found.items()
        if lone := [name for name, making in found if not making and name not in mended]:
            gaps.append(f"the numbers of {names_by_layer(lone)}, as {source} has none like them")
        if inquiry.origins.heads and len(inquiry.ids) < 3:
            gaps.append("the rotary embedding, which needs three tokens or more")
        if inquiry.narrow_type:
            gaps.append(
                f"differences below {inquiry.tolerance:g} in a layer, as {source} rounds to "
                f"{inquiry.narrow_type}; load it in float32"
            )
        return gaps


def _name_of(model: Model) -> str:
    return Path(model.files[0]).name if model.files else "the model in memory"
