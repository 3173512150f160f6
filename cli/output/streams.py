"""Where replies go: to a pipe as plain text, or as JSON. `terminal.py` has the third way."""

import json
import sys
from collections.abc import Iterable
from typing import TextIO

from ..config import Config
from ..render.lines import Line, View, line, paragraph, plain
from ..render.styles import BAD, DIM, STRONG
from .json_data import JsonData
from .replies import CheckFailed, Reply

PROMPT = "(graphdbg) "


class TextOutput:
    """Plain text for a pipe or a file. The other outputs build on it."""

    def __init__(self, config: Config) -> None:
        self.config = config

    @property
    def view(self) -> View:
        return View(precision=self.config.precision)

    def reply(self, reply: Reply, origin: str | None = None) -> None:
        """Shows the result or the error. `origin` is the script and line of the command."""
        if reply.error is not None:
            self.error(_error_text(reply, origin), is_finding=isinstance(reply.error, CheckFailed))
        elif reply.command is not None:
            self.write(reply.command.show(reply.result, self.view))

    def error(self, message: str, *, is_finding: bool = False) -> None:
        first, *rest = paragraph(message) or [[]]
        self.write([line(None if is_finding else ("error: ", BAD), first), *rest], sys.stderr)

    def echo(self, typed: str) -> None:
        self.write([line((PROMPT, DIM), (typed, STRONG))])

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        print("".join(f"{plain(spans)}\n" for spans in lines), end="", file=stream, flush=True)

    def progress(self, activity: str, share: float) -> None:
        """Is told how much of a long job is done, from 0 to 1. Only a terminal shows it."""

    def end_progress(self) -> None:
        """Is told that the job has ended."""


class JsonOutput(TextOutput):
    """Standard output has one object for each command, and all else goes to standard error."""

    def reply(self, reply: Reply, origin: str | None = None) -> None:
        data = {"command": reply.typed, "ok": reply.error is None} | reply.result_data(JsonData())
        if reply.error is not None:
            data["error"] = _error_text(reply, origin)
        self.emit(data)

    def emit(self, data: object) -> None:
        print(json.dumps(data, allow_nan=False), flush=True)

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        super().write(lines, sys.stderr)


def _error_text(reply: Reply, origin: str | None) -> str:
    return f"{origin}: {reply.error}" if origin else str(reply.error)
