"""What `report` wrote."""

from ...engine.records import record
from .judgement import Judged


@record
class Report(Judged):
    file: str
    bytes: int
    verdict: str  # The headline that it opens on.
