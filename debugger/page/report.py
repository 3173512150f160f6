"""The page, frozen: as a file to share, and as a frame in a notebook."""

from collections.abc import Iterable
from html import escape
from pathlib import Path

from ...engine.errors import GraphdbgError
from ...engine.storage.files import write_text
from ..results.page import Report
from .document import document
from .page import Page

_FRAME = (
    '<iframe sandbox="allow-scripts" style="width:100%;height:560px;border:0" srcdoc="{}"></iframe>'
)


def require_replaceable(path: Path) -> None:
    """Any other file may be one that the report is made from, such as the other model's weights."""
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise GraphdbgError(f"{path} exists and is no .html file; choose another")


def write_report(page: Page, path: Path, results: Iterable[object]) -> Report:
    data = page.frozen(results)
    text, survey = document(data), data["survey"]
    write_text(path, text)
    return Report(
        str(path), len(text.encode()), survey["verdicts"][0]["title"], survey["has_finding"]
    )


def notebook_frame(page: Page) -> str:
    """The graph and the position alone, since showing a session must not run its model."""
    return _FRAME.format(escape(document({"outline": page.outline, "standing": page.standing()})))
