"""One run of the whole graph, for the figures by which the page colours its nodes."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from ...engine import dtypes
from ...engine.execution.machine import Machine
from ...engine.execution.walk import Observer, walk_to_end
from ...engine.ir.graph import Node
from ...engine.values import Array, arrays_in, describe
from ..history.timeline import Reporter, Timeline
from ..tensors.distributions import as_real

_MASK_SHARE = 0.9  # Of the dtype's lowest value. Anything below is a mask, with scores added.
_UNKNOWN = "?"
_MOST_TYPES = 256  # Of one node. In the passes after those, its type counts as unknown.


@dataclass(slots=True)
class Reading:
    """A node's figures, over all the times that it ran."""

    # Of its first result: each new type, after the clock at which that pass of its body began.
    types: list[tuple[int, str]] = field(default_factory=list)
    seconds: float = 0
    peak: float | None = None  # The largest finite magnitude, masks apart.
    is_nonfinite: bool = False

    def note_type(self, start_of_pass: int, text: str) -> None:
        text = text if len(self.types) < _MOST_TYPES else _UNKNOWN
        if not self.types or self.types[-1][1] != text:
            self.types.append((start_of_pass, text))


def take_readings(timeline: Timeline) -> dict[Node, Reading]:
    machine, reader = timeline.now.restarted(), _Reader()
    if walk_to_end(machine, reader, Reporter(timeline, "measuring")):
        for frame in machine.frames:  # In this pass, what follows the failure has no result.
            for node in reader.readings.keys() & frame.graph.nodes[frame.position :]:
                reader.readings[node].note_type(frame.born, _UNKNOWN)
    return reader.readings


class _Reader(Observer):
    def __init__(self) -> None:
        self.readings: dict[Node, Reading] = {}

    def before(self, machine: Machine, node: Node) -> None:
        evaluation = machine.evaluate()
        results = evaluation.outcome
        if not isinstance(results, tuple) or not results or node.is_constant:
            return
        reading = self.readings[node] = self.readings.get(node) or Reading()
        reading.note_type(machine.frames[machine.depth].born, describe(results[0]))
        reading.seconds += evaluation.seconds
        for array in arrays_in([*map(node.graph.numbers, node.outputs, results)]):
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
