"""Output to a terminal: colours, a pager and a progress bar."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from time import monotonic
from typing import TextIO

import click
from rich.console import COLOR_SYSTEMS, Console
from rich.style import Style

from ...debugger.results.printable import printable
from ..config import Config
from ..render.lines import Line, View, bar, cut, line, plain, wrapped
from ..render.styles import DIM
from .streams import TextOutput, send

_PATIENCE = 0.5  # Seconds of work before a progress bar appears.
_REDRAW_INTERVAL = 0.1
_BAR_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"
_CANNOT_RUN = (2, 126, 127)  # A shell's codes for bad syntax, no permission and no such program.


def _page(text: str) -> bool:
    """Shows the text in the pager. False if that could not be started."""
    pager = os.environ.get("PAGER", "").strip()
    if not pager or os.name != "posix":
        click.echo_via_pager(text.removesuffix("\n"), color=True)
        return True
    # PAGER is a shell command, as for git and man. Ctrl-C is the pager's: we and the shell wait on.
    before = signal.signal(signal.SIGINT, lambda number, frame: None)
    try:
        done = subprocess.run(
            f"trap : INT; {pager}", shell=True, input=text, errors="backslashreplace", check=False
        )
    finally:
        signal.signal(signal.SIGINT, before)
    return done.returncode not in _CANNOT_RUN


class TerminalOutput(TextOutput):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.pages = False  # Set while someone sits at the prompt to turn the pages.
        self._console = Console()
        self.is_dumb = self._console.is_dumb_terminal
        self._next_redraw: float | None = None
        # less must keep the colours. By default it also leaves its last page on the screen.
        os.environ["LESS"] = f"-R {os.environ.get('LESS', '-FX')}"

    @property
    def has_colour(self) -> bool:
        console = self._console
        return self.config.color and console.color_system is not None and not console.no_color

    @property
    def view(self) -> View:
        width, height = self._console.size
        has_shades = self.has_colour and self._console.color_system in ("256", "truecolor")
        return View(width, has_shades, self.config.precision, height)

    def _styled(self, lines: Iterable[Line]) -> list[str]:
        """The lines with escape codes. rich's own layout would take seconds for a long list."""
        if not self.has_colour:
            return [*map(plain, lines)]
        system = COLOR_SYSTEMS[self._console.color_system or "standard"]
        return [
            "".join(
                Style.parse(style).render(printable(text), color_system=system)
                for text, style in spans
            )
            for spans in lines
        ]

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        self.end_progress()
        if stream is sys.stderr and not sys.stderr.isatty():
            super().write(lines, stream)
            return
        width, height = self._console.size
        rows = self._styled(row for spans in lines for row in wrapped(spans, width))
        may_page = self.pages and self.config.pager and not self.is_dumb
        text = "".join(f"{row}\n" for row in rows)
        if not (may_page and len(rows) >= height and _page(text)):
            send(text, stream)

    def progress(self, activity: str, share: float | None) -> None:
        now = monotonic()
        if self.is_dumb:
            return
        if self._next_redraw is None:
            self._next_redraw = now + _PATIENCE
        elif now >= self._next_redraw:
            self._next_redraw = now + _REDRAW_INTERVAL
            done = bar(share or 0, _BAR_WIDTH)
            rest = "" if share is None else f"{'·' * (_BAR_WIDTH - len(done[0]))} {share:4.0%}"
            rest += "  Ctrl-C stops"
            spans = cut(line(f"{activity} ", done, (rest, DIM)), self._console.width - 1)
            send(_CLEAR_LINE + self._styled([spans])[0])

    def end_progress(self) -> None:
        """Clears the bar's line, and with it any ^C that the terminal has echoed."""
        if self._next_redraw is not None:
            self._next_redraw = None
            send(_CLEAR_LINE)
