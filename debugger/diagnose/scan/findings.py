"""Where each NaN or infinity of a run came from, and what became of it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ....engine import dtypes
from ....engine.ir.graph import Node
from ....engine.values import Value, arrays_in
from ...results.scan import Finding


@dataclass(eq=False)
class Origin:
    """A finding while the run goes on."""

    first: Finding
    is_mask: bool  # It looks like a deliberate -inf.
    repeats: int = 1
    in_output: bool = False
    absorber: Node | None = None
    is_absorber_final: bool = False
    nans: dict[Origin, None] = field(default_factory=dict)  # Those that this infinity led to.

    def absorb(self, node: Node, outputs: Value) -> None:
        """A node that computes with it ranks above one that only tests it."""
        if not self.is_absorber_final and not node.traits.reads_only:
            self.absorber = node
            self.is_absorber_final = any(x.dtype in dtypes.INEXACT for x in arrays_in(outputs))

    def finding(self) -> Finding:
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
