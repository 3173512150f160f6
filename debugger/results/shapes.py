"""What `shapes` infers."""

from collections.abc import Iterator

from ...engine.ir.shape_report import ShapeReport
from ...engine.records import record
from .notebook import Block, Displayed, Table, Title


@record
class Shapes(ShapeReport, Displayed):
    def _summary(self) -> Iterator[Block]:
        known = sum(shape is not None for shape in self.shapes.values())
        yield Title(f"Shapes inferred: {known:,} of {len(self.shapes):,}")
        yield from (f"Problem: {problem}" for problem in self.problems)
        yield Table(self.constraints, "text node")
