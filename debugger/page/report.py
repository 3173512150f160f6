"""The page, frozen: as a file to share, and as a frame in a notebook."""

import re
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path

from ...engine.storage.outputs import file_kind
from ..results.capture import Capture
from ..results.comparison import Compared
from ..results.page import Report
from ..results.short_names import shortened
from ..run import Run
from ..target import FilePath
from .document import document
from .page import Page
from .sharing import shareable

_REPORT_HEAD = re.compile(rb"<!doctype html>.*default-src 'none'.*<title>graphdbg</title>", re.S)
_FRAME = (
    '<iframe sandbox="allow-scripts" style="width:100%;height:560px;border:0" srcdoc="{}"></iframe>'
)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _REPORT_HEAD.match(file.read(1024)) is not None


REPORT = file_kind("a report", _is_report)


def report(
    run: Run,
    page: Page,
    file: FilePath,
    comparing: Callable[[], Compared] | None,
    showing: Sequence[object],
    capture: Capture | None,
    causal: bool,
) -> Report:
    from ..diagnose.checks.command import Case, diagnose  # Slow to import, for a notebook's frame.

    output, results = run.output(file, REPORT), [*showing, capture]
    if comparing and len(run.now.edits):  # A comparison has the edits, and a diagnosis has not.
        results, comparing = [*results, comparing()], None
    if comparing or causal:
        results.append(diagnose(Case(run, comparing, causal, capture)))
    verdict, survey = page.verdict(results), page.survey(results, is_shared=True)
    data = {"outline": page.outline, "standing": page.standing(), "survey": survey}
    text = document(shortened(shareable(run, data), run.model.short_names))
    output.write_text(text)
    size = len(text.encode())
    return Report(str(output.path), size, verdict.headline, judgement=verdict.judgement)


def notebook_frame(page: Page) -> str:
    """The graph and the position alone, since showing a session must not run its model."""
    return _FRAME.format(escape(document({"outline": page.outline, "standing": page.standing()})))
