"""Tells a scale that does not suit its tensor, which is a fault, from mere rounding."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ....engine import dtypes
from ....engine.execution.dispatch import Dispatcher
from ....engine.execution.failures import NodeError
from ....engine.execution.machine import Machine
from ....engine.execution.walk import Observer, positions
from ....engine.ir.graph import Node
from ....engine.ir.quantisation import Quantisation
from ....engine.values import Array, Value
from ...tensors.distances import are_masks, distance
from ...tensors.tolerance import Tolerance
from .causes import CauseFinder
from .difference import Difference, place_of
from .gradients import is_real
from .lookalikes import Twin
from .measured import Cause, Key, Measured
from .quantised.masks import MASK_CURE
from .quantised.numbers import Rounding, floored, is_coded, results_unrounded, rounded, unrounded
from .relations import MASK
from .sides import Other
from .slips import Site, Slips
from .trail import Computed, Held, last_computing, region_of, varying_names

# The relative errors from which a scale is at fault. A healthy int8 tensor has about 0.01.
_WORTH_A_LOOK, _CLIPPED, _COARSE = 0.03, 0.08, 0.15
_OUTLIERS, _CLIPPED_OUTLIERS = 0.02, 0.3  # So small a share may lie outside any calibration.
_FINER = 4  # How many times smaller the error must be with a range that just fits.
_OTHER_SCALE = 8  # Times the largest value of one part, for another to be of another kind.
_EXACT = 1e-5
_TITLES = {
    "saturates": "Quantisation saturates",
    "coarse": "A scale is too coarse",
    "shared": "Small values are lost beside large ones",
    "kernel": "A kernel ignores a scale",
}
TITLES_OF_RANGES = _TITLES["saturates"], _TITLES["coarse"]  # They depend on the inputs.


class RoundingCauses(CauseFinder):
    """For the rounded run. The unrounded one has `found` all faults but those of the scales."""

    def __init__(
        self,
        other: Other,
        ours: Machine,
        tolerance: Tolerance,
        budget: int,
        found: Mapping[Key, Measured],
    ) -> None:
        super().__init__(other, ours, tolerance, budget)
        self._found = found
        self._has_faults = any(tensor.causes for tensor in found.values())

    def add_to(
        self,
        measured: Measured,
        ours: Held,
        twin: Twin,
        site: Site,
        slips_of: Callable[[Value], Slips],
    ) -> None:
        # The culprit may be a tensor whose twin is inside an op, and so has no row now.
        nodes = measured.pairs[-1].region(measured.node) if measured.node else []
        names = dict.fromkeys([ours.name, *(name for node in nodes for name in node.outputs)])
        earlier = [
            x for name in names if (x := self._found.get((measured.key[0], name))) and x.causes
        ]
        if earlier:
            for tensor in earlier:
                measured.causes += tensor.causes
                tensor.causes = []  # Once, for all its passes.
        elif difference := self._edited(measured, twin) or self._misfit(measured, ours, twin):
            mends = {site: twin.in_place_of(ours.value)}
            measured.causes = [Cause(difference, None, None, None, slips_of(ours.value), mends)]
        else:
            measured.is_rounded = True

    def _misfit(self, measured: Measured, ours: Held, twin: Twin) -> Difference | None:
        """A faulty model was calibrated on its own values, which is no second fault."""
        found = _misfit_behind(measured, ours, twin)
        if found and self._has_faults and found.node and is_coded(found.node):
            return found if found.node in self._unsuited else None
        return found

    @cached_property
    def _unsuited(self) -> set[Node | None]:
        """The nodes with a misfit in our model's own unrounded run."""
        with suppress(NodeError):
            return {x.node for x in misfits_in(unrounded(self._ours), self._ours.dispatcher)}
        return set()


def misfits_in(exact: Machine, rounding: Dispatcher, *observers: Observer) -> list[Difference]:
    """Takes an unrounded run to its end, and tries each node on that run's values, but rounded."""
    found: list[Difference] = []
    for machine in positions(exact, *observers):
        if (node := machine.node) and is_coded(node):
            operands = {x: y for x, y in zip(node.inputs, machine.evaluate().inputs) if x}
            varies = not varying_names(node.graph).isdisjoint(node.outputs)
            run = Computed(node, rounding, operands, {}, {}, varies, 0)
            run.results = run.redo({})
            found += _misfits([run])
    return found


def _misfit_behind(measured: Measured, ours: Held, twin: Twin) -> Difference | None:
    """The first, on either side, among the nodes since the last tensors that both have."""
    for held, across in (ours, twin.held), (twin.held, ours):
        runs = [run for run in region_of(held.maker) if isinstance(run.dispatcher, Rounding)]
        has_join = any(_join_after(run.node) for run in runs)
        misfits = _misfits(runs)
        if (has_join or measured.created > _WORTH_A_LOOK) and (found := next(misfits, None)):
            their_node = last_computing(across)
            if found.node and _joins(found.node) and across.maker:
                their_node = _join_after(across.maker.node) or their_node
            found = replace(found, may_be_rounding=True)
            if held is ours:
                return replace(found, their_node=their_node)
            text = f"on the other side, {found.text}"
            return replace(found, text=text, node=their_node, their_node=found.node)
    return None


def _misfits(runs: Sequence[Computed]) -> Iterator[Difference]:
    meant: dict[str, Value] = {}  # Had nothing been rounded, as one misfit leads to others.
    for run in (run for run in runs if not run.node.bodies):
        node, graph = run.node, run.node.graph
        for name in set(graph.inputs).intersection(run.operands):
            yield from _of_range(node, name, run.operands[name], f"the input {name}")
        operands = {name: meant.get(name, value) for name, value in run.operands.items()}
        meant |= _exact(node, operands)
        for name, result in run.results.items() if run.varies else ():
            how = graph.quantisation_of(name)
            if how and result.size and distance(result, meant[name]).relative_l2 > _EXACT:
                if _strays(run, name, how):
                    yield _of_kernel(node, how)
                yield from _of_shared_scale(node, operands, name, meant[name])
                yield from _of_range(node, name, meant[name], "its result")


def _exact(node: Node, operands: Mapping[str, Value]) -> dict[str, Value]:
    return dict(zip(node.outputs, results_unrounded(node, [*map(operands.get, node.inputs)])))


def _strays(run: Computed, name: str, how: Quantisation) -> bool:
    """Whether the kernel gives other codes than the op does from the same numbers."""
    graph = run.node.graph
    operands = {
        key: value if key in graph.constants else rounded(graph, key, value)
        for key, value in run.operands.items()
    }
    exact = rounded(graph, name, _exact(run.node, operands)[name])
    apart = distance(run.redo(operands).get(name), exact)
    return apart.relative_l2 > _WORTH_A_LOOK and apart.max_abs > 2.5 * how.scale.max()


def _of_range(node: Node, name: str, meant: Array, called: str) -> Iterator[Difference]:
    how = node.graph.quantisation_of(name)
    if how is None or not meant.size:
        return
    meant = floored(meant, node.graph, name, rounded(node.graph, name, meant))
    if not np.isfinite(meant).all():
        return
    (low, high), held = how.limits(), rounded(node.graph, name, meant)
    if low <= MASK and (kept := ~are_masks(held, meant) & (meant > MASK)).any():
        meant, held = meant[kept], held[kept]  # The mask is why, but it is not what is lost.
    error, least, most = distance(held, meant).relative_l2, meant.min(), meant.max()
    if error < _FINER * _error_if_fitted(meant, how):
        return
    ranges = f"has {how}, and the values span {least:.3g} to {most:.3g}"
    share, cut = how.saturated(meant) / meant.size, distance(meant.clip(low, high), meant)
    if cut.relative_l2 > (_CLIPPED if share > _OUTLIERS else _CLIPPED_OUTLIERS):
        text = f"{called} saturates in {share:.1%} of its elements: it {ranges}"
        cure = "calibrate on inputs like these; if that was done, the scale or zero point is wrong"
        yield _misfit("saturates", text, node, cure, place_of(node))
    elif distance(held, meant.clip(low, high)).relative_l2 > _COARSE:
        text = f"the scale of {called} is too coarse, and leaves {_levels(held)}: it {ranges}"
        cure = "calibrate on inputs like these, or keep this op and its readers in float"
        if low <= MASK:
            cure = f"a mask is in its range: {MASK_CURE}"
        yield _misfit("coarse", text, node, cure, place_of(node))


def _error_if_fitted(meant: Array, how: Quantisation) -> float:
    lowest, highest = dtypes.finite_range(how.zero_point.dtype)
    step = (max(float(meant.max()), 0) - min(float(meant.min()), 0)) / (highest - lowest)
    return distance(np.rint(meant / step) * step, meant).relative_l2 if step else 0.0


def _of_shared_scale(
    node: Node, operands: Mapping[str, Value], name: str, meant: Array
) -> Iterator[Difference]:
    """Small values that are joined to large ones, as a detector's scores to its boxes."""
    graph = node.graph
    join, how = _join_after(node), graph.quantisation_of(name)
    if join is None or how is None or not how.is_like(graph.quantisation_of(join.outputs[0])):
        return
    varying = varying_names(graph)
    parts = [x for key, x in operands.items() if key in varying] if join is node else [meant]
    low, high = how.limits()
    for part in (x for x in parts if is_real(x) and x.size):
        held = rounded(graph, name, part)
        is_dwarfed = _OTHER_SCALE * np.abs(part).max() < max(-low, high)
        if is_dwarfed and distance(held, part).relative_l2 > _CLIPPED:
            text = (
                f"it joins values from {part.min():.3g} to {part.max():.3g} with others under one "
                f"scale, {how.scale.max():.3g}, which holds {low:.3g} to {high:.3g} and leaves the "
                f"small ones {_levels(held)}"
            )
            cure = (
                "return the parts as separate outputs, or bring them to one range first (divide "
                "boxes by the picture's size), or keep this op and what follows it in float"
            )
            yield _misfit("shared", text, join, cure, join)


def _joins(node: Node) -> bool:
    return node.traits.moves == "all" and len(node.inputs) > 1


def _join_after(node: Node) -> Node | None:
    """The concatenation that it is, or that its result is only moved into."""
    while not _joins(node):
        readers = [x for name in node.outputs for x in node.graph.consumers.get(name, ())]
        if len(readers) != 1 or not readers[0].traits.moves:
            return None
        node = readers[0]
    return node


def _of_kernel(node: Node, result: Quantisation) -> Difference:
    """A kernel takes some scales for granted, and does not look at them."""
    given = [how for name in node.inputs if (how := node.graph.quantisation_of(name))]
    if node.traits.product and len(given) == 3:
        x, w, bias = (float(how.scale.max()) for how in given)
        text = f"its bias has the scale {bias:.3g}, but counts in the input's times the weight's, "
        text += f"{x * w:.3g}"
    else:
        text = "it works on the codes as they are, but they have "
        text += f"{'; '.join(map(str, given))} before it and {result} after it"
    cure = "one of these scales is wrong, or was changed alone; quantise the model again"
    return _misfit("kernel", text, node, cure, node)


def _misfit(kind: str, text: str, node: Node, cure: str, place: object) -> Difference:
    return Difference(text, node, None, cure=cure, likeness=(kind, place), title=_TITLES[kind])


def _levels(held: Array) -> str:
    levels = np.unique(held)
    return f"only the value {levels[0]:.3g}" if len(levels) == 1 else f"{len(levels)} values"
