"""What `report` wrote."""

from dataclasses import dataclass

from .notebook import Displayed


@dataclass(frozen=True, slots=True)
class Report(Displayed):
    file: str
    bytes: int
    verdict: str  # The headline that it opens on.
    has_finding: bool
