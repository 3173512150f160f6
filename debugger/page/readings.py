"""One run of the whole graph, for the figures by which the page colours its nodes."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from ...engine import dtypes
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer
from ...engine.ir.graph import Node
from ...engine.values import Array, arrays_in, describe
from ..tensors.distributions import as_real

_MASK_SHARE = 0.9  # Of the dtype's lowest value. Anything below is a mask, with scores added.


@dataclass(slots=True)
class Reading:
    """A node's figures, over all the times that it ran."""

    type: str  # Of its first result, the first time.
    seconds: float = 0
    peak: float | None = None  # The largest finite magnitude, masks apart.
    is_nonfinite: bool = False


class Reader(Observer):
    def __init__(self) -> None:
        self.readings: dict[Node, Reading] = {}

    def before(self, machine: Machine, node: Node) -> None:
        evaluation = machine.evaluate()
        results = evaluation.outcome
        if not isinstance(results, tuple) or not results or node.is_constant:
            return
        reading = self.readings.get(node) or Reading(describe(results[0]))
        self.readings[node] = reading
        reading.seconds += evaluation.seconds
        for array in arrays_in(results):
            if array.dtype in dtypes.FLOATS and array.size:
                _measure(array, reading)


def _measure(array: Array, reading: Reading) -> None:
    values = as_real(array)
    low, high = float(values.min()), float(values.max())
    mask = _MASK_SHARE * float(ml_dtypes.finfo(array.dtype).min) if array.itemsize > 1 else -np.inf
    if not (low > mask and high < np.inf):
        is_finite = np.isfinite(values)
        reading.is_nonfinite |= not is_finite.all()
        ordinary = values[is_finite & (values > mask)]
        low, high = float(ordinary.min(initial=0)), float(ordinary.max(initial=0))
    reading.peak = max(reading.peak or 0, -low, high)
