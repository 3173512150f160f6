"""Looks at the graph as a compiler would: its shapes before any run, and its instructions."""

from functools import partial
from typing import TYPE_CHECKING

from ...engine.shapes import infer_shapes
from .core import FilePath, SessionCore

if TYPE_CHECKING:
    from ...engine.ir.shape_report import ShapeReport
    from ...engine.lowering.writing import Lowered


class Compiling(SessionCore):
    def shapes(self) -> "ShapeReport":
        """Infers every tensor's shape. The sizes of generated inputs stay symbols."""
        state, bound = self._state, self._state.inputs
        given = {name: value for name, value in bound.values.items() if name not in bound.generated}
        return infer_shapes(state.model, given, bound.decided)

    def lower(self, file: FilePath) -> "Lowered":
        """Writes the graph as a program for the inputs' shapes."""
        from ...engine.lowering.writing import lower

        report = partial(self._state.timeline.report, activity="lowering")
        return lower(self._state.now, self._writable(file), report)
