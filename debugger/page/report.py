"""The page, frozen: as a file to share, and as a frame in a notebook."""

import re
from collections.abc import Sequence
from functools import partial
from html import escape
from pathlib import Path

from ...engine.storage.outputs import file_kind
from ..diagnose.trends import training_of
from ..results.capture import Capture
from ..results.diagnosis import Diagnosis
from ..results.page import Report
from ..run import Run
from ..target import FilePath
from .document import document
from .page import Page, headline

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
    against: object,
    showing: Sequence[object],
    capture: Capture | None,
    causal: bool,
) -> Report:
    """It opens on a diagnosis. That leaves edits out, so an edited run is only scanned."""
    from ..diagnose.checks.command import Case, diagnose  # Slow to import, for a notebook's frame.
    from ..diagnose.compare.command import Request, compare

    output, results = run.output(file, REPORT), [*showing]
    results += [training_of(capture.history)] if capture and capture.history else []
    comparing = None if against is None else partial(compare, run, against, Request(sort="impact"))
    if len(run.now.edits):
        results += [comparing()] if comparing else []
    elif comparing or causal or not any(isinstance(result, Diagnosis) for result in results):
        results.append(diagnose(Case(run, comparing, causal, capture)))
    text, judgement = document(page.frozen(results)), page.judgement(results)
    output.write_text(text)
    return Report(str(output.path), len(text.encode()), headline(judgement), judgement=judgement)


def notebook_frame(page: Page) -> str:
    """The graph and the position alone, since showing a session must not run its model."""
    return _FRAME.format(escape(document({"outline": page.outline, "standing": page.standing()})))
