"""Groups the causes that a comparison has met into faults, and measures each one's share."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ....engine.execution.failures import NodeError
from ....engine.execution.walk import Observer
from ....engine.ir.origin import NodeOrigin
from ....engine.values import Value
from ...results.common import Caller
from ...results.comparison import Fault
from ..fix_advice import RESTORE
from .difference import Difference
from .impacts import Goal, Injector, outputs_with
from .lockstep import Lockstep
from .measured import Cause, Measured
from .quantised.numbers import unrounded
from .slips import Slip, Slips

MOST_SHARES = 12  # Each takes a run.
_SLIGHT = 0.1  # A share.


@dataclass(slots=True)
class _Group:
    tensor: Measured  # The first.
    difference: Difference
    causes: list[Cause] = field(default_factory=list)
    count: int = 0
    created: float = 0.0
    effect: float | None = None  # How far it alone moves the outputs.

    @property
    def slips(self) -> Slips:
        return {site: slip for cause in self.causes for site, slip in cause.slips.items()}


def list_faults(
    done: Lockstep, outputs: dict[str, Goal], is_file: bool, progress: Observer
) -> tuple[list[Fault], float | None]:
    """With the share that they leave unexplained. `outputs` has a goal for each that counts."""
    groups, rounding = _groups(done), _rounding(done)
    left = None
    if groups and outputs and not any(done.errors):
        with suppress(NodeError):
            left = _share_left(done, groups, outputs, progress)
            _measure_effects(done, groups, outputs, is_file, progress)
    effects = [min(group.effect, 1e30) for group in groups if group.effect is not None]
    whole, explained = sum(effects), 1 - (left or 0)
    if done.unrounded and rounding and left is not None:
        # Where the rounding alone ruins the output, mending a fault seems to do nothing.
        explained = max(explained, whole / (whole + left * _error(done, outputs) or 1))
    shares = [
        None if group.effect is None else explained * min(group.effect, 1e30) / (whole or 1)
        for group in groups
    ]
    found = list(zip(shares, groups))
    if rounding:  # It is everywhere, so it gets what the others leave.
        found = [pair for pair in found if not _is_slight(*pair)]
        known = left is not None or not found
        found.append((1 - sum(share or 0 for share, _ in found) if known else None, rounding))
        left = None
    # Rounding is meant, so a fault comes before it with a far smaller share.
    found.sort(key=lambda pair: -(pair[0] or 0) * (_SLIGHT if pair[1] is rounding else 1))
    return [_described(group, share) for share, group in found], left


def _is_slight(share: float | None, group: _Group) -> bool:
    return group.difference.may_be_rounding and share is not None and share < _SLIGHT


def _groups(done: Lockstep) -> list[_Group]:
    groups: dict[object, _Group] = {}
    for tensor in sorted(done.measured.values(), key=lambda tensor: tensor.clock):
        places = set()
        for cause in tensor.causes:
            difference = cause.difference
            key = difference.text if difference.likeness is None else difference.likeness
            group = groups.setdefault(key, _Group(cause.culprit or tensor, difference))
            group.causes.append(cause)
            group.count += (key, difference.node) not in places
            group.created = max(group.created, tensor.created)
            places.add((key, difference.node))
    return list(groups.values())


def _rounding(done: Lockstep) -> _Group | None:
    """What creates the most need not harm the most, so only an impact can name a culprit."""
    rounded = [tensor for tensor in done.measured.values() if tensor.is_rounded]
    if not rounded:
        return None
    worst = max(rounded, key=lambda tensor: (tensor.impact or 0, tensor.created))
    types = Counter(tensor.quantiser.dtype for tensor in rounded if tensor.quantiser)
    text = f"rounding to {types.most_common(1)[0][0] if types else 'a lower precision'}"
    if len(rounded) > 1:
        text += f" in {len(rounded):,} tensors"
        text += ", of which this one does the most harm" if worst.impact else ""
    is_known = len(rounded) == 1 or worst.impact
    can_fix = all(side.model.format.runs_on_onnxruntime for side in (done.ours, done.theirs))
    cure = RESTORE + ", as `fix` does" * can_fix + "; --sort impact finds them" * (not is_known)
    node = (worst.blamed or worst.node) if is_known else None
    return _Group(worst, Difference(text, node, None, cure=cure), count=len(rounded))


def _share_left(
    done: Lockstep, groups: Sequence[_Group], outputs: dict[str, Goal], progress: Observer
) -> float | None:
    """Of the outputs' error, once our run has the other side's value at each fault."""
    causes = [cause for group in groups for cause in group.causes]
    mends = _mends(groups)
    if not all(cause.mends for cause in causes) or any(s.wrong is None for s in mends.values()):
        return None
    before = _error(done, outputs)
    after = _error(done, outputs, outputs_with(done.ours.restarted(), mends, progress))
    return 0.0 if not before else 1.0 if math.isinf(after) else min(after / before, 1.0)


def _mends(groups: Sequence[_Group]) -> Slips:
    causes = (cause for group in groups for cause in group.causes)
    return {site: Slip(None, value) for cause in causes for site, value in cause.mends.items()}


def _error(
    done: Lockstep, outputs: dict[str, Goal], values: dict[str, Value] | None = None
) -> float:
    """Of the output that is furthest off, by default in our own run."""
    values = values or done.ours.outputs()
    return max(goal.error(values[name], done.their_value(name)) for name, goal in outputs.items())


def _measure_effects(
    done: Lockstep,
    groups: Sequence[_Group],
    outputs: dict[str, Goal],
    is_file: bool,
    progress: Observer,
) -> None:
    if len(groups) == 1 and not done.unrounded:
        groups[0].effect = max(done.measured[(), name].total.relative_l2 for name in outputs)
        return
    largest = sorted(groups, key=lambda group: -group.created)[:MOST_SHARES]
    chosen = [group for group in largest if group.slips]
    start = unrounded(done.ours if is_file else done.theirs)
    injector = Injector(start, [group.slips for group in chosen], progress, is_file)
    goals = [goal for goal in outputs.values() if goal.output in injector.healthy]
    for group in chosen if goals else ():
        group.effect = injector.impact(group.slips, goals)
        if group.effect is None and all(cause.mends for x in groups for cause in x.causes):
            # Its twin is inside an op, where no error can be put. So the others are taken out.
            mends = _mends([other for other in groups if other is not group])
            group.effect = _error(
                done, outputs, outputs_with(unrounded(done.ours), mends, progress)
            )


def _described(group: _Group, share: float | None) -> Fault:
    tensor = group.tensor
    is_rounding = tensor.is_rounded and not group.causes
    return describe_fault(
        group.difference, share, group.count, tensor.name, tensor.frames, is_rounding=is_rounding
    )


def describe_fault(
    difference: Difference,
    share: float | None,
    count: int,
    tensor: str,
    frames: tuple[Caller, ...] = (),
    *,
    is_rounding: bool,
) -> Fault:
    node, theirs = difference.node, difference.their_node
    origin, their_origin = (x.origin if x else NodeOrigin() for x in (node, theirs))
    return Fault(
        node=node and node.label,
        index=node and node.index,
        op=node and node.op,
        frames=frames,
        module=origin.module,
        source=origin.source,
        other_op=theirs and theirs.qualified_op,
        other_module=their_origin.module,
        other_source=their_origin.source,
        title="Precision is lost" if is_rounding else difference.headline,
        difference=difference.text,
        share=share,
        count=count,
        tensor=tensor,
        cure=difference.cure,
        kind=difference.kind,
        is_rounding=is_rounding,
    )
