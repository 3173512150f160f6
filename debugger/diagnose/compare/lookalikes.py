"""Finds the other side's tensors that may be twins of one of ours, from a few elements of each."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from operator import ne
from typing import NamedTuple

import numpy as np

from ....engine import dtypes
from ....engine.ir.graph import Node
from ....engine.pairing.layouts import Layout, Shape, channel_moves, layouts_between
from ....engine.values import Array, Value
from ...tensors.distances import Distance
from ...tensors.tolerance import Tolerance
from .quantised.noise import MOST_SLACK, slack_of
from .sides import converted
from .trail import Computed, Held, anchors_of, results_of

_SAMPLES = 48
_MOST_CANDIDATES = 256
_PLAINLY_APART = 0.25  # Samples this far apart, by their typical size, spare the full comparison.
_ALIKE = 0.7  # A correlation that chance does not give.
_BLIND_LAYOUTS = 3  # Those to try when no values are alike.
_FAMILIES = {
    "conv": "conv(?!ert)",
    "pool": "pool",
    "resize": "resize|upsample",
    "pad": "pad(v2|nd)?$",
    "product": "matmul|gemm|linear|fullyconnected|^(add|b)?mm$",
    "sigmoid": "^(sigmoid|logistic)$",
}


class Twin(NamedTuple):
    """A tensor of theirs, with what brings it to the shape of ours. None leaves it as it is."""

    held: Held
    layout: Layout | None = None
    equal_within: Distance | None = None  # If it was found by having our value.
    likeness: float = 0.0  # How its values correlate with ours, if they are not equal.

    @property
    def value(self) -> Value:
        return self.held.value if self.layout is None else self.layout.apply(self.held.value)

    @property
    def gap(self) -> float:
        return self.equal_within.relative_l2 if self.equal_within else math.inf

    def in_place_of(self, ours: Value) -> Value:
        """In our dtype too. None if that cannot hold it."""
        return converted(self.value, ours)


@lru_cache(maxsize=4096)
def _positions(size: int) -> Array:
    # The golden ratio spreads the positions without falling into step with any axis.
    return (np.arange(_SAMPLES) * 0.6180339887 % 1 * size).astype(np.intp)


@lru_cache(maxsize=4096)
def _positions_in(source: Shape, target: Shape) -> Array:
    """For each layout, where their tensor has the elements that are sampled of ours."""
    rows = []
    for _, split, order, _ in layouts_between(source, target):
        index = np.unravel_index(_positions(math.prod(target)), [split[at] for at in order] or [1])
        strides = [math.prod(split[at + 1 :]) for at in order] or [1]
        rows.append(sum(along * stride for along, stride in zip(index, strides)))
    return np.array(rows)


def _sample(array: Array, positions: Array | None = None) -> Array:
    picked = array.flat[_positions(array.size) if positions is None else positions]
    numbers = np.real(picked) if array.dtype in dtypes.COMPLEX else picked.astype(dtypes.FLOAT64)
    return np.fmin(np.fmax(numbers, -9e3), 9e3)  # Masks differ in how huge they are.


def is_telling(value: Array) -> bool:
    """Sizes, and tensors of one number throughout, are equal to many others by chance."""
    if value.dtype not in dtypes.INEXACT and value.size <= 8:
        return False
    return value.size == 1 or bool(np.ptp(_sample(value)) or (value != value.flat[0]).any())


class Pool:
    """Some of their tensors, in the order computed, to be looked up by value."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.size = 0  # In bytes.
        self.by_name: dict[str, Held] = {}
        self._tolerance = tolerance
        self._samples: dict[int, dict[Held, Array]] = {}  # By the number of elements.

    def add(self, computed: Computed) -> None:
        for held in results_of(computed):
            if held.is_comparable:
                self.by_name[held.name] = held
                self._samples.setdefault(held.value.size, {})[held] = _sample(held.value)
                self.size += held.value.nbytes

    def remove(self, held: Held) -> None:
        del self.by_name[held.name], self._samples[held.value.size][held]
        self.size -= held.value.nbytes

    def equal_to(
        self,
        ours: Held,
        operands: Sequence[Value],
        slack: Callable[[], float],
        *,
        may_rearrange: bool,
    ) -> list[Twin]:
        """Those that differ from it by no more than rounding, the closest first.

        `slack` tells what more our quantised weights account for.
        """
        if not ours.is_comparable or not (samples := self._samples.get(ours.value.size)):
            return []
        shape, recent = ours.value.shape, list(samples)[-_MOST_CANDIDATES:]
        alike = [held for held in recent if may_rearrange or held.value.shape == shape]
        twins = [Twin(held, _reshaping(held.value.shape, shape)) for held in alike]
        found = self._judged(ours.value, operands, slack, twins, [samples[held] for held in alike])
        if found or not may_rearrange or not is_telling(ours.value):
            return found
        free = [held for held in recent if held.maker and not held.maker.is_matched]
        twins, rows, sample = [], [], _sample(ours.value)
        bar = _PLAINLY_APART * abs(sample).mean() + 1e-6
        for held in free:
            layouts = layouts_between(held.value.shape, shape)
            tried = _sample(held.value, _positions_in(held.value.shape, shape))
            for at in np.flatnonzero(self._gaps(ours.value, sample, tried) <= bar):
                twins.append(Twin(held, layouts[at]))
                rows.append(tried[at])
        return self._judged(ours.value, operands, slack, twins, rows)

    def _gaps(self, value: Array, sample: Array, others: Array) -> Array:
        selection = self._tolerance.selection(value)
        weights = np.ones(_SAMPLES) if selection is None else _sample(selection)
        return (abs(others - sample) * weights).sum(1) / max(weights.sum(), 1)

    def _judged(
        self,
        value: Array,
        operands: Sequence[Value],
        slack: Callable[[], float],
        twins: list[Twin],
        samples: Sequence[Array],
    ) -> list[Twin]:
        if not twins:
            return []
        sample = _sample(value)
        gaps, typical = self._gaps(value, sample, np.array(samples)), abs(sample).mean()
        # Many tensors of a residual network are alike, but the right one is nearer by far.
        limit = min(_PLAINLY_APART * typical + 1e-6, 4 * gaps.min() + 1e-4 * typical)
        found, last = [], None
        for at in np.flatnonzero(gaps <= limit):
            theirs = twins[at].value
            if last is None or gaps[at] != last[0] or not np.array_equal(theirs, last[1]):
                apart, is_past = self._tolerance.judge(value, theirs, operands)
                if is_past and apart.relative_l2 < MOST_SLACK:
                    is_past = apart.relative_l2 >= slack() + slack_of(twins[at].held)
                last = gaps[at], theirs, apart, is_past
            found += [] if last[3] else [twins[at]._replace(equal_within=last[2])]
        return sorted(found, key=lambda twin: twin.gap)


def _reshaping(source: Shape, target: Shape) -> Layout | None:
    return None if source == target else Layout(source, (math.prod(source),), (0,), target)


@np.errstate(all="ignore")
def likely_twins(ours: Held, offers: Iterable[Held]) -> list[Twin]:
    """What a tensor that is wrong should perhaps have been, the likeliest first.

    Twins come from the same right tensors, and are often alike in value.
    """
    anchors, sample, ranked = anchors_of(ours), _centred(_sample(ours.value)), []
    for held in offers:
        if held.is_comparable and held.value.size == ours.value.size and _are_kin(ours, held):
            shapes, theirs = (held.value.shape, ours.value.shape), anchors_of(held)
            likeness = abs(_centred(_sample(held.value, _positions_in(*shapes))) @ sample)
            score = len(anchors & theirs) / len(anchors | theirs) if anchors or theirs else 1
            if ours.maker and held.maker:
                score += 0.2 * (ours.maker.is_copy == held.maker.is_copy)
                score += 0.1 * (family(ours.maker.node) == family(held.maker.node))
            ranked += [
                (score + _merit(alike, rank), held, layout, alike)
                for (rank, layout), alike in zip(_ranked_layouts(ours, held), likeness)
                if rank < _BLIND_LAYOUTS or alike > _ALIKE
            ]
    ranked.sort(key=lambda entry: -entry[0])
    return [Twin(held, layout, None, alike) for _, held, layout, alike in ranked]


def _ranked_layouts(ours: Held, theirs: Held) -> Iterator[tuple[int, Layout]]:
    """By simplicity, but for the one that two formats' habits make the likeliest."""
    layouts = layouts_between(theirs.value.shape, ours.value.shape)
    here, there = (x.maker and x.maker.dispatcher.model.format for x in (ours, theirs))
    if not (here and there) or here.channels_last == there.channels_last or ours.value.ndim != 4:
        return enumerate(layouts)
    usual = channel_moves(theirs.value.shape)[not here.channels_last :][:1]
    return ((0 if any(map(x.is_like, usual)) else at, x) for at, x in enumerate(layouts))


def _merit(likeness: float, rank: int) -> float:
    """Of a layout, by its rank in simplicity. Where all rows are alike, any shuffle fits well."""
    return round(likeness, 3) - 0.04 * min(rank, 4) if likeness > _ALIKE else -0.3 * rank


def op_kind(node: Node) -> str:
    """The same for an op of PyTorch's and the ONNX op of the same name."""
    return node.op.lower().replace("_", "").replace("normalization", "norm")


def family(node: Node) -> str:
    """The same for ops that do one kind of job, however a format splits and names them."""
    kind = op_kind(node)
    return next((name for name, words in _FAMILIES.items() if re.search(words, kind)), kind)


def are_spelt_apart(ours: Held, theirs: Held) -> bool:
    """Whether a converter has had a hand in one: the formats differ, or are made by converters."""
    formats = [x.maker.dispatcher.model.format for x in (ours, theirs) if x.maker]
    return len(formats) == 2 and (formats[0].name != formats[1].name or formats[0].channels_last)


def is_copy_of(held: Held, source: Held) -> bool:
    """Whether it has the same numbers, in whatever order."""
    if not (held.is_comparable and source.is_comparable) or held.value.size != source.value.size:
        return False
    first, second = (np.real(x.value).astype(np.float64) for x in (held, source))
    sums = ([np.abs(x).sum(), np.maximum(x, 0).sum()] for x in (first, second))
    return bool(np.allclose(*sums, rtol=1e-6, atol=0))


def is_product(node: Node) -> bool:
    """Whether it multiplies matrices, among whatever else."""
    return bool(node.traits.product) or any(x in op_kind(node) for x in ("einsum", "attention"))


def resized_twins(ours: Held, offers: Iterable[Held]) -> Iterator[Twin]:
    """Those that it may stand for if a size of its own is wrong, as when one is baked in."""
    for held in offers:
        shapes = held.value.shape, getattr(ours.value, "shape", ())
        is_near = len(shapes[0]) == len(shapes[1]) and 0 < sum(map(ne, *shapes)) <= 2
        is_near &= not any(a != b and 1 in (a, b) for a, b in zip(*shapes))  # It would broadcast.
        if ours.value is None or (is_near and _are_kin(ours, held)):
            yield Twin(held)


def _are_kin(ours: Held, theirs: Held) -> bool:
    return (ours.value.dtype.kind in "biu") == (theirs.value.dtype.kind in "biu")


def _centred(samples: Array) -> Array:
    """So that the product of two rows is their correlation."""
    centred = samples - samples.mean(-1, keepdims=True)
    return centred / (np.linalg.norm(centred, axis=-1, keepdims=True) + 1e-30)
