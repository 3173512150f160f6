"""Where replies go: to a pipe as plain text, or as JSON. `terminal.py` has the third way."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import TextIO

from ...debugger.results.short_names import shortened
from ..config import Config
from ..render.judgement import show_not_checked
from ..render.lines import Line, View, line, paragraph, plain
from ..render.styles import BAD, DIM, STRONG, WARNING
from .json_data import JsonData
from .replies import CheckFailed, Reply

PROMPT = "(graphdbg) "


class OutputError(OSError):
    """Standard output or standard error cannot be written, as on a full disk. It ends graphdbg."""


def send(text: str, stream: TextIO | None = None) -> None:
    """Writes at once, by default to standard output."""
    try:
        print(text, end="", file=stream, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(*error.args) from None


class TextOutput:
    """Plain text for a pipe or a file. The other outputs build on it."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.short_names: Mapping[str, str] = {}  # Those of the open model.

    @property
    def view(self) -> View:
        return View(precision=self.config.precision)

    def reply(self, reply: Reply, origin: str | None = None) -> None:
        """Shows the result or the error. `origin` is the script and line of the command."""
        if reply.error is not None:
            text = shortened(_error_text(reply, origin), self.short_names)
            self.error(text, is_finding=isinstance(reply.error, CheckFailed))
        elif reply.command is not None:
            result, view = shortened(reply.result, self.short_names), self.view
            self.write([*reply.command.show(result, view), *show_not_checked(result, view)])

    def error(self, message: str, *, is_finding: bool = False) -> None:
        first, *rest = paragraph(message) or [[]]
        self.write([line(None if is_finding else ("error: ", BAD), first), *rest], sys.stderr)

    def warn(self, message: str) -> None:
        self.write([line((f"warning: {message}", WARNING))], sys.stderr)

    def echo(self, typed: str) -> None:
        self.write([line((PROMPT, DIM), (typed, STRONG))])

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        send("".join(f"{plain(spans)}\n" for spans in lines), stream)

    def progress(self, activity: str, share: float | None) -> None:
        """Is told the share of a long job that is done, if known. Only a terminal shows it."""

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
        send(json.dumps(data, allow_nan=False) + "\n")

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        super().write(lines, sys.stderr)


def _error_text(reply: Reply, origin: str | None) -> str:
    return f"{origin}: {reply.error}" if origin else str(reply.error)
