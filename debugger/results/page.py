"""What `report` wrote."""

from ...engine.records import record
from .notebook import Displayed


@record
class Report(Displayed):
    file: str
    bytes: int
    verdict: str  # The headline that it opens on.
    has_finding: bool
