"""Keeps some of a run's tensors, so that another run's can be looked up by their values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .....engine import dtypes
from .....engine.execution.machine import Machine
from .....engine.execution.walk import Observer, last_evaluation
from .....engine.ir.graph import Node
from .....engine.values import Array, Value, is_numeric
from ....tensors.distances import Distance
from ....tensors.tolerance import Tolerance

_SAMPLES = 24
_MOST_CANDIDATES = 256
_PLAINLY_APART = 0.25  # Samples this far apart, by their typical size, spare the full comparison.


def pass_node(machine: Machine, progress: Observer) -> dict[str, Value]:
    """Runs the next node of the main graph with all its bodies, and gives its results by name."""
    node, outcome = machine.frames[0].node, last_evaluation(machine, 0, progress).outcome
    assert node is not None
    machine.step()
    progress.after(machine)
    return dict(zip(node.outputs, outcome)) if isinstance(outcome, tuple) else {}


@dataclass(eq=False, slots=True)
class Held:
    name: str
    node: Node
    value: Array
    sample: Array

    @property
    def is_telling(self) -> bool:
        """Sizes, and tensors of one number throughout, are equal to many others by chance."""
        if self.value.dtype not in dtypes.INEXACT and self.value.size <= 8:
            return False
        return self.value.size == 1 or bool((self.value != self.value.flat[0]).any())


def sample_of(array: Array) -> Array:
    # The golden ratio spreads the positions without falling into step with any axis.
    positions = (np.arange(_SAMPLES) * 0.6180339887 % 1 * array.size).astype(np.intp)
    sample = np.asarray(array[np.unravel_index(positions, array.shape)] if array.ndim else array)
    numbers = np.real(sample) if array.dtype in dtypes.COMPLEX else sample.astype(dtypes.FLOAT64)
    return np.clip(np.nan_to_num(numbers), -9e3, 9e3)  # Masks differ in how huge they are.


def is_comparable(value: Value) -> bool:
    return is_numeric(value) and value.size > 0


class Pool:
    """Tensors by shape, in the order added."""

    def __init__(self, tolerance: Tolerance) -> None:
        self.size = 0  # In bytes.
        self._tolerance = tolerance
        self._by_name: dict[str, Held] = {}
        self._by_shape: dict[tuple[int, ...], dict[str, Held]] = {}

    def __iter__(self) -> Iterator[Held]:
        return iter(self._by_name.values())

    def add(self, node: Node, results: dict[str, Value]) -> None:
        for name, value in results.items():
            if is_comparable(value):
                held = self._by_name[name] = Held(name, node, value, sample_of(value))
                self._by_shape.setdefault(value.shape, {})[name] = held
                self.size += value.nbytes

    def remove(self, held: Held) -> None:
        del self._by_name[held.name], self._by_shape[held.value.shape][held.name]
        self.size -= held.value.nbytes

    @np.errstate(all="ignore")
    def equal_to(self, value: Value, operands: Sequence[Value]) -> list[tuple[Held, Distance]]:
        """Those that differ from the value by no more than rounding, the closest first."""
        if not is_comparable(value) or not self._by_shape.get(value.shape):
            return []
        candidates = list(self._by_shape[value.shape].values())[-_MOST_CANDIDATES:]
        sample = sample_of(value)
        samples = np.reshape([held.sample for held in candidates], (len(candidates), -1))
        gaps, typical = abs(samples - sample).mean(axis=1), abs(sample).mean()
        found = []
        for at in np.flatnonzero(gaps <= _PLAINLY_APART * typical + 1e-6):
            # Many tensors of a residual network are alike, but the right one is nearer by far.
            if gaps[at] <= 4 * gaps.min() + 1e-4 * typical:
                apart, is_past = self._tolerance.judge(value, candidates[at].value, operands)
                found += [] if is_past else [(candidates[at], apart)]
        return sorted(found, key=lambda pair: pair[1].relative_l2)
