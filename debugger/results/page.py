"""What `report` wrote."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Report:
    file: str
    bytes: int
    verdict: str  # The headline that it opens on.
    has_finding: bool
