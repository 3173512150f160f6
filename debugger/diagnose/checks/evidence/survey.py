"""Notes what the checks need to know of the one run that they share."""

from dataclasses import dataclass

import numpy as np

from .....engine import dtypes
from .....engine.execution.machine import Machine
from .....engine.execution.walk import Observer
from .....engine.ir.graph import Node
from .....engine.values import Value, is_numeric, outline_of
from ....results.common import Caller, callers_of

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Magnitude:
    """Of a gradient."""

    peak: float
    zeros: float  # Their share of the elements.
    dtype: dtypes.DType


class Survey(Observer):
    """Keeps no tensor but the outputs."""

    def __init__(self) -> None:
        self.ran: dict[Node, tuple[Caller, ...]] = {}  # In order, each as it was first met.
        self.shapes: dict[str, Shape] = {}
        self.floats: set[str] = set()
        self.narrow: set[str] = set()  # The floats of fewer than 32 bits.
        self.dropping: list[Node] = []  # The dropouts that are on.
        self.drawing: list[Node] = []  # The other random nodes.
        self.tossing: set[Node] = set()  # Those that draw only 0 or 1.
        self.is_coarse = False  # It rounds to float16 or to a quantiser's steps.
        self.gradients: dict[str, Magnitude] = {}
        self.outputs: dict[str, Value] | None = None  # None if the run fails.

    def before(self, machine: Machine, node: Node) -> None:
        if node in self.ran and not machine.leaving:
            return
        self.ran.setdefault(node, callers_of(machine))
        evaluation = machine.evaluate()
        results = evaluation.outcome if isinstance(evaluation.outcome, tuple) else ()
        given = map(outline_of, evaluation.operands)
        for name, value in (*zip(node.inputs, given), *zip(node.outputs, results)):
            if name not in self.shapes and is_numeric(value):
                self.shapes[name] = value.shape
                if value.dtype in dtypes.FLOATS:
                    self.floats.add(name)
                if value.dtype in dtypes.NARROW_FLOATS:
                    self.narrow.add(name)
                    self.is_coarse = True
        self.is_coarse |= node.traits.scale_at is not None or node.traits.fits_range
        if node.origin.gradient_of:
            self._measure(node, results)
        elif _is_random(node, evaluation.operands):
            if results and node.outputs[0] in self.floats and np.isin(results[0], (0, 1)).all():
                self.tossing.add(node)
            (self.dropping if node.traits.drops else self.drawing).append(node)

    def after(self, machine: Machine) -> None:
        if machine.finished:
            self.outputs = machine.outputs()

    def _measure(self, node: Node, results: tuple[Value, ...]) -> None:
        for name, value in zip(node.outputs, results):
            if name in self.floats and value.size:
                sizes = np.abs(value.astype(dtypes.native(value.dtype), copy=False))
                zeros = 1 - np.count_nonzero(sizes) / sizes.size
                self.gradients[name] = Magnitude(float(sizes.max()), zeros, value.dtype)


def _is_random(node: Node, inputs: list[Value]) -> bool:
    if (switch := node.traits.random_if_given) is None:
        return node.traits.random or (node.traits.drew and node.attrs.get("p") != 0)
    # The input before the switch is the rate.
    rate, is_on = [*inputs, None, None][switch - 1 : switch + 1]
    return bool(is_on is not None and is_on.any() and (rate is None or rate.any()))


def takes_batch_statistics(node: Node) -> bool:
    """Whether it is a BatchNorm in training, which normalises by the batch in hand."""
    if node.traits.statistics_at is None:
        return False
    is_old_form = not node.domain and len(node.outputs) > 1  # Its outputs were the only sign.
    return is_old_form or any(map(node.attrs.get, ("training", "training_mode")))
