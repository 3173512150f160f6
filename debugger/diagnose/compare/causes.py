"""Works out why a tensor is wrong, at the moment when what led to it is still at hand."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from ....engine import dtypes
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Node
from ....engine.values import Value, arrays_in
from ...tensors.distances import distance
from ...tensors.nonfinite import is_finite
from ...tensors.tolerance import Tolerance
from ..fix_advice import WIDEN
from ..fixed import weight_named
from .difference import Difference
from .explaining import explain, explain_at_once, weight_difference
from .gradients import is_real
from .lookalikes import Twin
from .measured import Cause, Measured
from .narrowing import Culprit, Narrower
from .quantised.masks import lost_choice
from .relations import relation
from .sides import Other
from .slips import Site, Slips
from .trail import Computed, Held, after_matches, last_computing, region_of

_MOST_EXPLAINED = 2000
# A larger error is more than rounding, by the size of the narrowest type in bytes.
_ROUNDING = {1: 0.5, 2: 0.05}


class CauseFinder:
    def __init__(self, other: Other, ours: Machine, tolerance: Tolerance, budget: int) -> None:
        """`budget` bounds the bytes that are kept to measure the faults' shares."""
        self._other, self._ours, self._tolerance, self._room = other, ours, tolerance, budget
        self._narrower, self._count = Narrower(tolerance), 0
        self._masks = {
            name: value
            for name, value in ours.inputs.items()
            if tolerance.mask is None and _is_mask(value)
        }

    @np.errstate(all="ignore")
    def add_to(
        self,
        measured: Measured,
        ours: Held,
        twin: Twin,
        site: Site,
        slips_of: Callable[[Value], Slips],
    ) -> None:
        """`slips_of` gives the error of a wrong value, as it would go into a healthy run."""
        measured.is_rounded = self._is_rounding(measured, ours, twin)
        self._count += 1
        if measured.is_rounded or self._count > _MOST_EXPLAINED:
            return
        right = twin.in_place_of(ours.value)
        overflow = _overflow(measured, ours.value, right, twin)
        self._room -= 2 * sum(array.nbytes for array in arrays_in(ours.value))
        has_room = self._room > 0 or self._count < 10

        def cause(difference: Difference, wrong: Value) -> Cause:
            slips = slips_of(wrong) if has_room else {}
            mends = {site: right} if has_room and not overflow else {}
            return Cause(difference, None, None, None, slips, mends)

        if plain := self._plain_difference(measured, ours, twin) or overflow:
            measured.causes = [cause(plain, ours.value)]
            return
        culprits = self._narrower.culprits(ours, twin)
        if len(culprits) > 1 and (one := explain_at_once(ours, twin, self._other.name)):
            measured.causes = [cause(one, ours.value)]
            return
        for culprit in culprits:
            difference = explain(culprit, self._other.name)
            if culprit.ours.name == ours.name:
                difference = self._passed_in_weight(measured) or difference
            found = cause(
                difference, ours.value if culprit.harm is None else np.asarray(right + culprit.harm)
            )
            found.culprit = _row_for(culprit, measured)
            nodes = _nodes_of(culprit.runs, culprit.reader)
            found.region = nodes if difference.region is None else difference.region
            found.their_region = _nodes_of(culprit.their_runs, culprit.their_reader)
            measured.causes.append(found)

    def _is_rounding(self, measured: Measured, ours: Held, twin: Twin) -> bool:
        if measured.quantiser or _is_within_a_step(ours.maker, measured.total.max_abs):
            return True
        regions = region_of(ours.maker), region_of(twin.held.maker)
        sizes = [_narrowest(runs, held.value) for runs, held in zip(regions, (ours, twin.held))]
        traits = (run.node.traits for runs in regions for run in runs)
        quantises = any(t.fits_range or t.recodes in ("quantise", "dequantise") for t in traits)
        is_narrower = quantises or sizes[0] != sizes[1] or self._other.engine
        return bool(is_narrower) and measured.created < _ROUNDING.get(min(sizes), 0)

    def _plain_difference(self, measured: Measured, ours: Held, twin: Twin) -> Difference | None:
        """What can be said without a look at the nodes, or must be for want of any."""
        node, their_maker = measured.node, twin.held.maker
        for lost in filter(None, (lost_choice(run.node) for run in region_of(ours.maker))):
            return replace(lost, their_node=last_computing(twin.held))
        for name, mask in self._masks.items():
            if not self._tolerance.masked(mask).judge(ours.value, twin.value)[1]:
                text = f"they differ only at the positions that {name} marks as padding"
                cure = f"if those are not used, compare with --mask {name}"
                title = "Only padded positions differ"
                return Difference(
                    text, node, their_maker and their_maker.node, cure=cure, title=title
                )
        if edited := self._edited(measured, twin):
            return edited
        if self._other.engine:
            text = f"from the same values, {self._other.name} gives another result"
            return Difference(text, node, None, likeness=node and node.op)
        if ours.maker and their_maker:
            return None
        related = relation(ours.value, twin.value)
        text = f"it is {related.words}" if related else f"it is off by {measured.created:.2g}"
        region = measured.pairs[-1].region(node) if node else []
        if len([member for member in region if not member.traits.moves]) > 1:
            text += (
                f"; which of the {len(region)} nodes from {region[0].label} to {region[-1].label} "
                f"causes that cannot be told, as {self._other.name} has none of their results"
            )
            node = None
        return Difference(text, node, None, likeness=measured.key)

    def _edited(self, measured: Measured, twin: Twin) -> Difference | None:
        node, edits, their_maker = measured.node, self._ours.edits, twin.held.maker
        if node and {node.index, *node.inputs} & (edits.node_indices | edits.names):
            return Difference("it is edited on this side", node, their_maker and their_maker.node)
        return None

    def _passed_in_weight(self, measured: Measured) -> Difference | None:
        """One of the same name that differs, where no trial can reach it, as around a body."""
        node = measured.node
        if node is None or not (node.bodies or measured.frames):
            return None
        for name, (reader, ours, theirs) in differing_weights(measured).items():
            return weight_difference(name, ours, theirs, reader or node, None)
        return None


def _is_within_a_step(run: Computed | None, gap: float) -> bool:
    """For a dequantised weight. A bias has wide codes, but its steps may still be coarse."""
    if run is None or run.varies or run.node.traits.recodes != "dequantise":
        return False
    return any(gap <= np.max(run.operands[scale]) for scale in run.node.inputs[1:2])


def _overflows(narrow: Value, wide: Value) -> bool:
    return is_real(narrow) and not is_finite(narrow) and is_finite(wide)


def _overflow(measured: Measured, ours: Value, right: Value, twin: Twin) -> Difference | None:
    """Of either side. `right` is the other side's value in our dtype."""
    if _overflows(right, twin.value):
        narrow, wide, words = right, twin.value, "it overflows {}: the other side's values"
    elif is_real(theirs := twin.held.value) and is_real(ours) and not is_finite(theirs):
        if not _overflows(ours.astype(theirs.dtype), ours):
            return None
        narrow, wide, words = theirs, ours, "the other side overflows {}: the values here"
    else:
        return None
    dtype = dtypes.name_of(narrow.dtype)
    text = f"{words.format(dtype)} reach {float(np.abs(wide).max()):.3g}"
    their_node = twin.held.maker and twin.held.maker.node
    likeness, title = ("overflow", dtype), f"A value overflows {dtype}"
    return Difference(text, measured.node, their_node, cure=WIDEN, likeness=likeness, title=title)


def differing_weights(tensor: Measured) -> dict[str, tuple]:
    """By name: the first user in the region, None if an enclosing node passes it in; and values."""
    if tensor.node is None:
        return {}
    pairs = tensor.pairs
    readers = [(node, len(pairs)) for node in pairs[-1].region(tensor.node)]
    for depth, caller in enumerate(tensor.frames, 1):
        nodes = pairs[depth - 1].graph.nodes
        readers += [(node, depth) for node in nodes if node.index == caller.index]
    found = {}
    for node, depth in readers:
        for name in node.inputs:
            ours = weight_named(name, [level.graph for level in pairs[:depth]])
            theirs = weight_named(name, [level.twin for level in pairs[:depth]])
            if ours is not None and theirs is not None and Tolerance().judge(ours, theirs)[1]:
                found.setdefault(name, (node if depth == len(pairs) else None, ours, theirs))
    return found


def _row_for(culprit: Culprit, outer: Measured) -> Measured | None:
    """For a culprit that makes another tensor than the one in which it was noticed."""
    held, right, reader = culprit.ours, culprit.twin.value, culprit.reader
    if reader and culprit.is_stored:
        name = reader.node.outputs[0]
        changed = {held.name: culprit.twin.in_place_of(held.value)}
        held, right = Held(name, reader.results.get(name), reader), reader.redo(changed).get(name)
    if held.name == outer.name or held.maker is None or held.maker.is_settled:
        return None
    apart, node = distance(held.value, right), held.maker.node
    facts = {"total": apart, "created": apart.relative_l2, "slips": {}, "causes": []}
    return replace(outer, name=held.name, node=node, **facts)


def _nodes_of(runs: list[Computed], reader: Computed | None) -> tuple[Node, ...]:
    """Those that compute a culprit, after what both sides have; for a weight, its reader."""
    own = [run for run in after_matches(runs) if not run.node.is_constant]
    computing = [run for run in own if run.varies] or [run for run in own if not run.only_moves]
    return tuple(run.node for run in computing or ([reader] if reader else []))


def _narrowest(runs: Iterable[Computed], result: Value) -> int:
    values = [result, *(x for run in runs for x in (*run.operands.values(), *run.results.values()))]
    sizes = (x.itemsize for x in arrays_in(values) if x.dtype != dtypes.BOOL and x.size > 1)
    return min(4, min(sizes, default=4))


def _is_mask(value: Value) -> bool:
    is_tensor = getattr(value, "ndim", 0) > 1 and (is_real(value) or value.dtype.kind in "biu")
    return is_tensor and value.any() and not value.all() and ((value == 0) | (value == 1)).all()
