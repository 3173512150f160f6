"""Learns from runs of the original what the layers are given, and chooses scales to suit it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ....execution.machine import Machine
from ....execution.walk import Observer
from ....ir.graph import Node
from ....pairing.sides import values_at
from ....values import Array
from .layers import Layer

_KEPT = 8192  # Values of one tensor, from each run.
_NARROWINGS = (1, 0.85, 0.7, 0.55, 0.4, 0.3, 0.2)
_OUTLIER = 2  # A channel or row that reaches this many times as far as most.
MOVED = 0.6  # The power of its excess that the weights take over.
FEATURES, PLANES = -1, 1  # The axis of the channels, for a product and for a convolution.


@dataclass
class Spread:
    """The finite values of one tensor."""

    low: float = 0.0
    high: float = 0.0
    has_outlying_rows: bool = False  # As a transformer's first token often is.
    picks: list[Array] = field(default_factory=list)
    # From each run, for each channel.
    peaks: list[Array] = field(default_factory=list)
    means: list[Array] = field(default_factory=list)

    def add(self, value: Array, axis: int) -> None:
        if not np.isfinite(value).all():
            value = np.nan_to_num(value, posinf=0, neginf=0)
        others = tuple(other for other in range(value.ndim) if other != axis % value.ndim)
        lows, highs = value.min(others), value.max(others)
        self.low, self.high = min(self.low, float(lows.min())), max(self.high, float(highs.max()))
        self.peaks.append(np.maximum(highs, -lows))
        self.means.append(value.mean(others))
        if axis == FEATURES and not self.has_outlying_rows:
            rows = np.abs(value).max(-1)
            self.has_outlying_rows = bool(rows.max() > _OUTLIER * np.median(rows))
        places = np.random.default_rng(len(self.picks)).integers(value.size, size=_KEPT)
        self.picks.append(value.ravel()[places[: value.size]])

    @cached_property
    def quantiser(self) -> tuple[np.float32, np.uint8]:
        """The scale and zero point with the least error: rare extremes may be cut off."""
        values = np.concatenate(self.picks)

        def for_range(share: float) -> tuple[np.float32, np.uint8]:
            reach = share * max(self.high, -self.low)
            low, high = max(self.low, -reach), min(self.high, reach)
            scale = (high - low) / 255 or 1.0
            return np.float32(scale), np.uint8(round(-low / scale))

        def error(codes: tuple[np.float32, np.uint8]) -> float:
            scale, zero = map(float, codes)
            rounded = np.clip(np.rint(values / scale), -zero, 255 - zero) * scale
            # A high power, as the large values that are cut off say more than their share.
            return float(np.sum(np.abs(rounded - values, dtype=float) ** 3))

        return min(map(for_range, _NARROWINGS), key=error)

    @cached_property
    def outliers(self) -> Array | None:
        """What to divide each channel by, and multiply its weights by, to share out the excess."""
        peaks = np.max(self.peaks, 0)
        usual = np.quantile(peaks, 0.75)
        if not 0 < _OUTLIER * usual < peaks.max():
            return None
        return (np.maximum(peaks / usual, 1) ** MOVED).astype(np.float32)


Spreads: TypeAlias = dict[tuple[str, int], Spread]  # By tensor and axis.


class Calibration(Observer):
    """Keeps the spreads of what the layers are given, and of what convolutions give."""

    def __init__(self, layers: Iterable[Layer]) -> None:
        self._axes: dict[str, set[int]] = defaultdict(set)
        for layer in layers:
            if layer.kind == "product":
                self._axes[layer.source].add(FEATURES)
            elif layer.kind == "convolution":
                self._axes[layer.source].add(PLANES)
                self._axes[layer.clamped].add(PLANES)
        self.spreads: Spreads = defaultdict(Spread)

    def before(self, machine: Machine, node: Node) -> None:
        for tensor, value in () if machine.depth else values_at(machine, node):
            for axis in self._axes.get(tensor.name, ()):
                if isinstance(value, np.ndarray) and value.size:
                    self.spreads[tensor.name, axis].add(value, axis)
