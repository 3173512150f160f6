"""Compares a converted file with its source, or with another such file, on one sample."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .....engine.execution.failures import NodeError
from .....engine.execution.machine import Machine
from .....engine.execution.walk import walk
from .....engine.ir.graph import Model
from .....engine.pairing.names import ByName
from .....engine.values import Value
from ....history.timeline import Reporter, Timeline
from ....lookup.names import listed
from ....results.comparison import Compared, Fault
from ....results.conversion import ComparedConversion, SettingDifference, TokensParted
from ....results.judgement import Judgement
from ....target import Options
from ....tensors.distances import distance
from ....tensors.tolerance import Tolerance
from ...one_text import require_no_padding
from ..explaining import Difference
from ..faults import describe_fault
from ..judging import judge
from ..lockstep import Lockstep
from ..once import compare_once
from ..report import build_report
from ..request import Request
from ..sides import Other, of_tensors
from .faults import SLIGHT, Found, Listing, spelt_value
from .inquiry import Inquiry, conversion_of
from .ranking import with_ranking
from .source import Keeper
from .tokens import judge_tokens
from .wording import names_by_layer

_HUGE = 1e30  # Stands for an infinite error, so that it has a share.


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
        file, source_name = (_name_of(ours.model), other.name)[::turn]
        if file == source_name:
            file, source_name = (str(model.files[0]) for model in self._models)
        self._names = file, source_name
        require_no_padding(source.model, source.inputs, file)
        self._inquiry = inquiry = Inquiry(self._converted, source, request.rtol, timeline)
        self._anchors = inquiry.anchors(self._converted.model)
        self._listing = Listing(inquiry, self._converted.model.graph, *self._names)

    def result(self, options: Options, accepts: bool) -> Compared:
        inquiry, graph = self._inquiry, self._converted.model.graph
        kept = Keeper({*graph.outputs, *self._anchors})
        walk(self._converted, kept, Reporter(self._timeline, "running"))
        found = self._listing.faults(kept.values[graph.outputs[0]])
        done, against = self._measure(kept.values)
        tokens, of_tokens = judge_tokens(
            inquiry.conversion, self._models, self._names, inquiry.ids, options
        )
        is_sound = not any(x.counts and not x.is_rounding for x in found)
        found = [x._replace(counts=x.counts and not accepts) for x in self._with_edits(found, done)]
        faults, progress = self._described(found), Reporter(self._timeline, "weighing")
        wrong = [fault for fault, x in zip(faults, found) if x.counts]
        rest = [fault for fault, x in zip(faults, found) if not x.counts]
        left = [fault.share for fault, x in zip(faults, found) if not x.is_explained]
        report = build_report(done, against, self._request, self._mask, (), progress, not wrong)
        summary = self._summary(found, done, tokens, is_sound)  # The report has added the impacts.
        verdict = judge(
            replace(report, faults=(*wrong,), lost_channels=()), (), is_wrong=any(wrong)
        )
        verdict += judge(replace(report, faults=(*rest,), lost_channels=()), (), is_wrong=False)
        checked = f"{summary.weights_found:,} weights, by value", "the settings"
        is_unranked = self._request.sort == "impact" and not inquiry.their_conversion
        advice = "to rank the weights, compare it with the file that it was quantised from"
        return replace(
            report,
            faults=tuple(faults),
            unexplained=sum(filter(None, left)) if wrong and None not in left else None,
            weights=tuple(name for x in found if x.counts for name in x.weights),
            causes=(),
            lost_channels=(),
            notes=(*report.notes, *[advice] * bool(is_unranked and summary.rounding)),
            conversion=summary,
            judgement=verdict + Judgement((), (), checked, tuple(self._gaps())) + of_tokens,
        )

    def _summary(
        self, found: Sequence[Found], done: Lockstep, tokens: TokensParted | None, is_sound: bool
    ) -> ComparedConversion:
        inquiry, origins = self._inquiry, self._inquiry.origins
        settings = [
            SettingDifference(x.key, spelt_value(x.value), spelt_value(x.right))
            for fault in found
            for x in fault.settings
        ]
        summary = ComparedConversion(
            weights=len(origins.found),
            weights_found=sum(map(bool, origins.found.values())),
            is_sound=is_sound,
            rounding=next((x.effect for x in found if x.is_rounding), None),
            settings=tuple(settings),
            tokens=tokens,
        )
        if self._request.sort != "impact" or not inquiry.their_conversion:
            return summary
        sides, shapes = (inquiry.conversion, inquiry.their_conversion), origins.ours.shapes
        return with_ranking(summary, done.measured.values(), sides, shapes, self._request)

    def _measure(self, converted: dict[str, Value]) -> tuple[Lockstep, Other]:
        """The table, which is of the two sides as they are."""
        request, other, graph = self._request, self._other, self._timeline.now.model.graph
        if not self._inquiry.their_conversion:
            tensors = {}
            for name, (their_name, value) in self._anchors.items():
                if value is not None and self._is_ours:
                    tensors[name] = value.reshape(converted[name].shape)
                elif value is not None:
                    tensors[their_name] = converted[name].reshape(value.shape)
            other = of_tensors(other.name, tensors)
        tolerance = Tolerance(request.rtol, request.atol, self._mask)
        pairing, keeps_slips = ByName(graph, other.dispatcher.model.graph), request.sort == "impact"
        done = Lockstep(self._timeline, other, tolerance, pairing, keeps_slips, explains=False)
        if failure := next(filter(None, done.run().errors), None):
            raise failure
        return done, other

    def _with_edits(self, found: list[Found], done: Lockstep) -> list[Found]:
        """The faults are the files' own. They count only while the edited run still differs."""
        now = self._timeline.now
        if not len(now.edits):
            return found
        plain = Machine(now.dispatcher, now.inputs, now.seed).run()
        name = now.model.graph.outputs[0]
        effect = distance(done.ours.outputs()[name], plain[name]).relative_l2
        measured = done.measured.get(((), name))
        is_off = measured is None or measured.total.relative_l2 > SLIGHT
        counts = is_off or not any(fault.counts for fault in found)
        edited = Found(Difference("it is edited on this side", None, None), effect, counts=counts)
        found = [fault._replace(counts=fault.counts and is_off) for fault in found]
        return [*found, *[edited] * bool(effect)]

    def _described(self, found: Sequence[Found]) -> list[Fault]:
        whole = sum(min(x.effect or 0, _HUGE) for x in found) or 1
        output, faults = self._timeline.now.model.graph.outputs[0], []
        for x in found:
            nodes = x.difference.node, x.difference.their_node
            node, theirs = nodes if self._is_ours else nodes[::-1]
            difference = replace(x.difference, node=node, their_node=theirs)
            share = None if x.effect is None else min(x.effect, _HUGE) / whole
            tensor = node.outputs[0] if node else output
            faults.append(
                describe_fault(difference, share, x.places, tensor, is_rounding=x.is_rounding)
            )
        return faults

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
        if self._listing.opaque_ops:
            ops = listed(self._listing.opaque_ops)
            gaps.append(f"what passes through {ops}, as graphdbg cannot run that on other weights")
        if inquiry.narrow_type:
            gaps.append(
                f"differences below {inquiry.tolerance:g} in a layer, as {source} rounds to "
                f"{inquiry.narrow_type}; load it in float32"
            )
        return gaps


def _name_of(model: Model) -> str:
    return Path(model.files[0]).name if model.files else "the model in memory"
