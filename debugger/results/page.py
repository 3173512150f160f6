"""What `report` wrote."""

from collections.abc import Iterator

from ...engine.records import record
from .judgement import Judged
from .notebook import Block


@record
class Report(Judged):
    file: str
    bytes: int
    verdict: str  # The headline that it opens on.

    def _summary(self) -> Iterator[Block]:
        yield from super()._summary()
        yield f"Wrote {self.file}"
