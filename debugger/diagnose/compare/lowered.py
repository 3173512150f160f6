"""Explains a culprit where a converter has fused, split or respelt the ops, so that they cannot be
read side by side. Each explanation is tried: one side is changed, and must then give the other's.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from ....engine.ir.graph import Node
from ....engine.values import Array, Value
from ...tensors.distances import distance
from ...tensors.tolerance import Tolerance
from .difference import PADDING, SETTING, Difference, ops_of, place_of, stale_statistics
from .gradients import is_real
from .lookalikes import family
from .narrowing import Culprit
from .quantised.noise import narrow_weights, slack_of
from .relations import is_scaled_by_channel
from .settings import attributes_of, shown
from .trail import Computed, redone

FUSED = "fused_activation_function"
_CHOICES: Mapping[str, tuple[object, ...]] = {
    "approximate": ("none", "tanh"),
    "mode": ("constant", "reflect", "replicate", "circular", "edge", "REFLECT", "SYMMETRIC"),
    "coordinate_transformation_mode": ("half_pixel", "asymmetric", "align_corners"),
    "nearest_mode": ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    "count_include_pad": (0, 1),
    **dict.fromkeys(("eps", "epsilon"), (1e-5, 1e-3, 1e-6, 1e-4, 1e-2, 1e-1, 1e-12)),
}
_BESIDE_THE_POINT = re.compile("cudnn|momentum|bias_type|pot_scale|quantize_inputs|keep")
_EXACT_NEAREST = 'interpolate with mode="nearest-exact" in the source, on which both agree'
_MOST_TRIED = 3  # Of one side's nodes.
_WIDEST_BORDER = 4
_MUCH_CLOSER = 0.2
_WINDOWED, _WEIGHTED = ("conv", "pool"), ("conv", "product")


class _Side(NamedTuple):
    runs: Sequence[Computed]  # All that make the tensor.
    computing: Sequence[Computed]
    name: str  # Of the tensor.
    value: Array
    goal: Array  # The other side's, in this one's layout.
    place: str  # Here, or there.
    called: str


class Lowered:
    """`runs` and `their_runs` are those that compute. Both values are real and of one shape.

    Inside, the sides are the converted model and its source, whichever of them is ours.
    """

    def __init__(
        self, culprit: Culprit, runs: Sequence[Computed], their_runs: Sequence[Computed], other: str
    ) -> None:
        ours, twin, held = culprit.ours, culprit.twin, culprit.twin.held
        layouts = (twin.layout.undo, twin.layout.apply) if twin.layout else (np.asarray,) * 2
        sides = (
            _Side(culprit.runs, runs, ours.name, ours.value, twin.value, "here", "this model"),
            _Side(
                culprit.their_runs,
                their_runs,
                held.name,
                held.value,
                layouts[0](ours.value),
                "there",
                other,
            ),
        )
        self._is_swapped = _depth(their_runs[0]) > _depth(runs[0])
        self._converted, self._source = sides[::-1] if self._is_swapped else sides
        self._tolerance = Tolerance().loosened(slack_of(ours, held))
        self._tolerance.meet(narrow_weights(self._converted.runs[-1].dispatcher.model))
        preactivation = self._find_preactivation()
        self._preactivation = (
            None if preactivation is None else layouts[self._is_swapped](preactivation)
        )
        self._leave_out_activation()

    def proven(self) -> Iterator[Difference]:
        """Those that leave nothing to explain."""
        return self._from(self._in_activation, self._in_option, self._in_filters)

    def differences(self) -> Iterator[Difference]:
        """The most telling first."""
        yield from self.proven()
        yield from self._from(self._in_folded_norm, self._in_padding)

    def _from(self, *ways: Callable[[], Iterator[Difference]]) -> Iterator[Difference]:
        for found in (found for way in ways for found in way()):
            swapped = replace(found, node=found.their_node, their_node=found.node)
            yield swapped if self._is_swapped else found

    def kin(self) -> tuple[Node, Node] | None:
        """Ours and theirs: the source's first op of a kind that the other side has too."""
        for twin, run in product(self._source.computing, self._converted.computing):
            if family(run.node) == family(twin.node):
                return (twin.node, run.node) if self._is_swapped else (run.node, twin.node)
        return None

    def _mends(self, side: _Side, replaced: Mapping[str, Value]) -> bool:
        value = redone(side.runs, replaced).get(side.name)
        return value is not None and self._reaches(value, side.goal, side.value)

    def _reaches(self, value: Value, goal: Array, start: Array) -> bool:
        """Beside the noise of quantised weights, being within the tolerance says too little."""
        apart, is_past = self._tolerance.judge(value, goal)
        return not is_past and apart.relative_l2 < distance(start, goal).relative_l2 / 2

    def _nearest(self, node: Node, side: _Side) -> Node:
        """That side's op of the same kind, best from the same layer, or else its last."""
        kin = [run.node for run in side.computing if family(run.node) == family(node)]
        layer = node.origin.module.rpartition(".")[2]
        kin.sort(key=lambda other: other.origin.module.rpartition(".")[2] != layer)
        return next(iter(kin), side.computing[-1].node)

    # A fused activation.

    def _find_preactivation(self) -> Array | None:
        run = self._converted.computing[-1]
        is_fused = self._converted.name in run.results and FUSED in run.node.attrs
        return run.labelled("preactivation") if is_fused else None

    def _leave_out_activation(self) -> None:
        """The source's last op is innocent if it does just what the fused one does."""
        source, before = self._source, self._preactivation
        if before is None or len(source.computing) < 2:
            return
        last = source.computing[-2]
        name, value = next(iter(last.results.items()))
        if np.shape(value) == before.shape and self._mends(source, {name: before}):
            facts = {"name": name, "value": value, "goal": before}
            self._source = source._replace(computing=source.computing[:-1], **facts)
            self._preactivation = None

    def _in_activation(self) -> Iterator[Difference]:
        runs, node = self._source.computing, self._converted.computing[-1].node
        before, called = self._preactivation, self._source.called
        for at, run in enumerate(runs if before is not None else ()):
            if any(not self._tolerance.judge(before, x)[1] for x in run.results.values()):
                rest = runs[at + 1 :]
                text = f"{node.op} has the fused activation {node.attrs[FUSED]}, where {called} "
                text += f"runs {ops_of(rest)}" if rest else f"has none after {run.node.op}"
                source_node = (rest[0] if rest else run).node
                likeness, title = (text, place_of(source_node)), "The activation differs"
                yield Difference(text, node, source_node, likeness=likeness, title=title)

    # Options.

    def _in_option(self) -> Iterator[Difference]:
        for side, across in (self._source, self._converted), (self._converted, self._source):
            for run in side.computing[-_MOST_TRIED:]:
                tried = (
                    (change, run.redo_with(change)) for change in _other_options(run) if change
                )
                mending = (x for x, results in tried if results and self._mends(side, results))
                if change := next(mending, None):
                    yield self._of_option(run, self._nearest(run.node, across), change, side)

    def _of_option(
        self, run: Computed, twin: Node, change: Mapping[str, Any], side: _Side
    ) -> Difference:
        node, given = run.node, dict(attributes_of(run).values())
        has, needs = (" and ".join(f"{x} {shown(y[x])}" for x in change) for y in (given, change))
        if side is self._converted:
            text = f"{node.op} has {has} {side.place}; with {needs}, it gives what {twin.op} does"
            cure = f"give {node.op} {needs}; if the converter chose {has}, write it another way"
            if twin.op.startswith("upsample_nearest") and given.get("half_pixel_centers"):
                cure = _EXACT_NEAREST
            return Difference(text, node, twin, cure=cure, title=SETTING)
        text = f"{node.op} has {has} {side.place}, but {twin.op} acts as with {needs}"
        cure = f"with {needs} in the source, both agree; to keep {has}, write it another way"
        return Difference(text, twin, node, cure=cure, title=SETTING)

    # Weights.

    def _in_filters(self) -> Iterator[Difference]:
        """In the source, as the converted ones may have a norm folded into them."""
        for run in (run for run in self._source.computing if family(run.node) in _WEIGHTED):
            for name, weight in run.operands.items():
                is_filter = name in run.node.graph.constants and np.ndim(weight) > 1
                for words, turned in _turned(weight) if is_filter else ():
                    if self._mends(self._source, {name: turned}):
                        node, text = (
                            self._nearest(run.node, self._converted),
                            f"{words} on one side",
                        )
                        cure = "check how the weight is laid out when it is converted or loaded"
                        facts = "weights", cure, text, name
                        yield Difference(f"the weight {name} {text}", node, run.node, *facts)

    def _in_folded_norm(self) -> Iterator[Difference]:
        source = self._source
        norms = [run.node for run in source.computing if run.node.traits.statistics_at is not None]
        is_folded = all(run.node.traits.statistics_at is None for run in self._converted.computing)
        if norms and is_folded and source.value.ndim > 1:
            slack = self._tolerance.slack / 2
            if is_scaled_by_channel(source.goal, source.value, 1, slack):
                node = self._converted.computing[-1].node
                text = (
                    "each channel is scaled and shifted: the running statistics or weights of "
                    f"{norms[0].op}, which is folded into {node.op}, are stale on one side"
                )
                yield stale_statistics(text, node, norms[0])

    # Padding.

    def _in_padding(self) -> Iterator[Difference]:
        source, sides = self._source, (self._converted, self._source)
        pads = [[run for run in x.runs if run.varies and family(run.node) == "pad"] for x in sides]
        windows = [[run for run in x.computing if family(run.node) in _WINDOWED] for x in sides]
        if not all(windows) or source.value.ndim < 3:
            return
        if self._agree_inside(source.value):
            text = "they differ only at the borders"
        elif any(self._agree_inside(value) for value in _shifted(source, windows[1][0])):
            text = "the windows lie one position apart"
        else:
            return
        run, twin = ((own or some)[0] for own, some in zip(pads, windows))
        here, there = _padding_of(run), _padding_of(twin)
        text += (
            f", so the sides pad differently: {here} {sides[0].place}, and {there} {sides[1].place}"
        )
        cure = None
        if "SAME" in here + there:
            cure = "SAME pads with zeros, and puts an odd one after; pad explicitly instead"
        likeness = "pad", place_of(twin.node)
        yield Difference(text, run.node, twin.node, cure=cure, likeness=likeness, title=PADDING)

    def _agree_inside(self, value: Value) -> bool:
        """With the converted side's. The channels may come first or last."""
        goal = self._source.goal
        if np.shape(value) != goal.shape:
            return False
        whole = distance(self._source.value, goal).relative_l2
        for first, width in product((2, 1), range(1, _WIDEST_BORDER + 1)):
            inside = (slice(None),) * first + (slice(width, -width),) * (goal.ndim - 2)
            if goal[inside].any():
                apart, is_past = self._tolerance.judge(value[inside], goal[inside])
                if not is_past and apart.relative_l2 < _MUCH_CLOSER * whole:
                    return True
        return False


def _depth(run: Computed) -> int:
    """How far down the road from source to device its format is."""
    format = run.dispatcher.model.format
    return format.channels_last - format.is_exported_from


def _other_options(run: Computed) -> Iterator[dict[str, Any]]:
    """The changes that a converter may make to its attributes, the smallest first."""
    given = dict(attributes_of(run).values())
    switches = [key for key, value in given.items() if isinstance(value, bool)]
    if family(run.node) == "resize" and len(switches) == 2:  # One excludes the other.
        yield from (
            {x: x == on for x in switches if given[x] != (x == on)} for on in (*switches, "")
        )
    else:
        yield from ({key: not given[key]} for key in switches if "train" not in key)
    for key, value in given.items():
        choices = _CHOICES.get(key, ()) if key not in switches else ()
        if key in ("dim", "axis") and isinstance(value, int):
            choices = range(np.ndim(next(iter(run.operands.values()))))
        yield from ({key: choice} for choice in choices if choice != value)


def _turned(weight: Array) -> Iterator[tuple[str, Array]]:
    for first, second in combinations(range(weight.ndim), 2):
        if weight.shape[first] == weight.shape[second] > 1:
            words = (
                f"has its axes {first} and {second} swapped" if weight.ndim > 2 else "is transposed"
            )
            yield words, weight.swapaxes(first, second).copy()
    if weight.ndim > 2:
        yield "has its filters flipped", np.flip(weight, tuple(range(2, weight.ndim))).copy()


def _shifted(side: _Side, window: Computed) -> Iterator[Value]:
    """The side's result, with the picture that goes into its window moved by one position."""
    name, picture = next(iter(window.operands.items()))
    if is_real(picture) and picture.ndim > 2:
        first = 1 if window.dispatcher.model.format.channels_last else 2
        axes = tuple(range(first, first + picture.ndim - 2))
        for shifts in filter(any, product((0, 1, -1), repeat=len(axes))):
            yield redone(side.runs, {name: np.roll(picture, shifts, axes)}).get(side.name)


def in_pads(culprit: Culprit) -> Iterator[Difference]:
    """Where both sides pad in an op of their own."""
    pad, twin = culprit.ours.maker, culprit.twin.held.maker
    if pad and twin and family(pad.node) == family(twin.node) == "pad" and not twin.is_settled:
        text = f"the sides pad differently: {_padding_of(pad)} here, and {_padding_of(twin)} there"
        likeness = "pad", place_of(twin.node)
        yield Difference(text, pad.node, twin.node, likeness=likeness, title=PADDING)


def _padding_of(run: Computed) -> str:
    """For a pad, or for an op that pads as it goes."""
    node = run.node
    if family(node) != "pad":
        found = (
            f"{key} {shown(x)}" for key, x in node.attrs.items() if re.match("(auto_)?pad", key)
        )
        return f"{node.op} with {next(found, 'no padding')}"
    stored = [x for x in list(run.operands.values())[1:] if np.size(x) <= 16]
    settings = [x for x in (*stored, *node.attrs.values()) if x is not None]
    return f"{node.op} {' '.join(map(shown, settings))}".strip()


def with_settings(run: Computed) -> str:
    """Its op, and the attributes that are not commonplace."""
    given = [
        f"{key} {shown(value)}"
        for key, value in run.node.attrs.items()
        if not _BESIDE_THE_POINT.search(key)
        if not re.fullmatch(r"None|NONE|False|DEFAULT|[][01, ]*", shown(value))
    ]
    return run.node.op + f" ({', '.join(given)})" * (0 < len(given) <= 5)
