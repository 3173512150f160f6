"""Where each NaN or infinity of a run came from, and what became of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ....engine import dtypes
from ....engine.execution.machine import Machine
from ....engine.ir.graph import Node
from ....engine.values import Array, Value, arrays_in
from ...results.scan import Nonfinite, NonfiniteKind

MOST_SIGHTINGS = 1000


@dataclass(frozen=True, slots=True)
class Sighting:
    """Which elements of one result were NaN or infinite, at one bit for each element."""

    shape: tuple[int, ...]
    masks: tuple[tuple[float, Array], ...]

    @staticmethod
    def of(array: Array, kind: NonfiniteKind) -> Sighting:
        numbers = [np.nan] if kind == "nan" else [np.inf, -np.inf]
        masks = (array != array if kind == "nan" else array == number for number in numbers)
        return Sighting(array.shape, tuple(zip(numbers, map(np.packbits, masks))))

    def put_into(self, array: Array) -> Array:
        if array.shape != self.shape:
            return array
        changed = np.array(array, order="C")
        for number, bits in self.masks:
            changed.reshape(-1)[np.unpackbits(bits, count=array.size).view(bool)] = number
        return changed


@dataclass(eq=False)
class Origin:
    """A finding while the run goes on."""

    first: Nonfinite
    is_mask: bool  # It looks like a deliberate -inf.
    repeats: int = 1
    in_output: bool = False
    absorber: Node | None = None
    is_absorber_final: bool = False
    nans: dict[Origin, None] = field(default_factory=dict)  # Those that this infinity led to.
    # For the experiment on harm.
    sightings: dict[object, Sighting] = field(default_factory=dict)  # By place and output.
    is_narrow: bool = False  # It arose in a float narrower than float32.
    is_guarded: bool = False  # The model tests for it.
    is_harmful: bool = False

    @property
    def likeness(self) -> object:
        """Equal for findings that are listed together."""
        first = self.first
        return first.kind, first.op, first.constant, self.absorber and self.absorber.op

    def note(self, machine: Machine, outputs: Sequence[Value]) -> None:
        """Remembers where it is in these results of the current node."""
        for at, array in enumerate(outputs if len(self.sightings) < MOST_SIGHTINGS else ()):
            if isinstance(array, np.ndarray) and array.dtype in dtypes.FLOATS:
                self.sightings[machine.place, at] = Sighting.of(array, self.first.kind)
                self.is_narrow |= array.dtype in dtypes.NARROW_FLOATS

    def absorb(self, node: Node, outputs: Value) -> None:
        """A node that computes with it ranks above one that only tests it."""
        self.is_guarded |= node.traits.tests_finite
        if not self.is_absorber_final and not node.traits.reads_only:
            self.absorber = node
            self.is_absorber_final = any(x.dtype in dtypes.INEXACT for x in arrays_in(outputs))

    def finding(self) -> Nonfinite:
        nan = max(self.nans, key=lambda nan: nan.in_output, default=None)
        reaches_output = self.in_output or bool(nan and nan.in_output)
        is_absorbed = not reaches_output and nan is None
        return replace(
            self.first,
            repeats=self.repeats,
            reaches_output=reaches_output,
            absorbed_by=self.absorber.label if is_absorbed and self.absorber else None,
            becomes_nan_at=nan and nan.first.node,
            harmless=nan is None and self._is_harmless(),
            harmful=self.is_harmful,
        )

    def _is_harmless(self) -> bool:
        first = self.first
        if not first.constant:
            is_used_as_mask = self.absorber is not None and self.absorber.traits.takes_mask
            return self.is_mask and not self.in_output and is_used_as_mask
        if self.in_output:
            return self.is_mask and first.op != "input"
        # Other inputs will reach the part of a damaged weight that these missed.
        return (first.kind, first.op) != ("nan", "weight") or not first.position
