"""Where the page is served, or was written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...engine.values import format_size
from .lines import Line, View, line
from .styles import BAD, DIM, GOOD, NAME

if TYPE_CHECKING:
    from ...debugger.results.page import Report


def show_address(url: str, view: View) -> list[Line]:
    return [line("the page is at ", (url, NAME))]


def show_report(report: Report, view: View) -> list[Line]:
    size = f"  {format_size(report.bytes)}, no weights", DIM
    verdict = report.verdict, BAD if report.has_finding else GOOD
    return [line(verdict), line("wrote ", (report.file, NAME), size)]
