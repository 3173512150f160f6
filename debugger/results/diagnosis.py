"""What `diagnose` finds."""

from __future__ import annotations

from dataclasses import field
from typing import TYPE_CHECKING

from ...engine.records import record
from .common import UNLISTED
from .judgement import Finding, Judged

if TYPE_CHECKING:
    from .capture import Caught
    from .comparison import Compared
    from .scan import ScanReport
    from .validation import Validation


@record
class Diagnosis(Judged):
    """The verdict of all checks that apply. After Ctrl-C, as much as was known by then."""

    interrupted: bool
    caught: Caught | None  # For a capture: the call or the step that went wrong.
    # The full results of the commands that it has run.
    scan: ScanReport | None = field(metadata=UNLISTED)
    validation: Validation | None = field(metadata=UNLISTED)
    compared: Compared | None = field(metadata=UNLISTED)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.judgement.findings

    @property
    def notes(self) -> tuple[Finding, ...]:
        return self.judgement.notes
