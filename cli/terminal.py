"""Output to a terminal, through rich."""

import sys
from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.text import Text

from .config import Config
from .output import TextOutput
from .render.lines import Line, View, printable


def rich_text(spans: Line) -> Text:
    return Text.assemble(*((printable(text), style) for text, style in spans))


class TerminalOutput(TextOutput):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.console = Console(markup=False, emoji=False, highlight=False)

    @property
    def view(self) -> View:
        return View(self.console.width, not self.console.no_color, self.config.precision)

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        if stream is sys.stderr and not sys.stderr.isatty():
            super().write(lines, stream)
            return
        for spans in lines:
            self.console.print(rich_text(spans))
