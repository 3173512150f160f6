"""Where the page is served, or was written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...engine.values import format_size
from .lines import Line, View, counted, line, prose
from .styles import BAD, DIM, GOOD, NAME

if TYPE_CHECKING:
    from ...debugger.results.page import Report


def show_address(url: str, view: View) -> list[Line]:
    return [line("the page is at ", (url, NAME))]


def show_report(report: Report, view: View) -> list[Line]:
    size = f"  {format_size(report.bytes)}, no weights", DIM
    verdict = report.verdict, BAD if report.has_finding else GOOD
    findings = report.judgement.findings
    told = [row for first in findings[:1] for row in prose(first.message, view, max_lines=3)]
    more = [line((f"and {counted(len(findings) - 1, 'more finding')}", DIM))] * (len(findings) > 1)
    return [line(verdict), *told, *more, line("wrote ", (report.file, NAME), size)]
