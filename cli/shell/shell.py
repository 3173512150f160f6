"""Runs lines, whether they are typed, piped in or read from a script."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TextIO

from ...debugger import Session
from ...debugger.lookup.names import unquoted
from ...engine.errors import GraphdbgError
from ...engine.storage.files import read_text
from ..language.table import Command, find_command
from ..language.words import numbered_lines, split_name
from ..output.replies import CheckFailed, Reply
from ..output.streams import OutputError, TextOutput
from ..render.capture import show_capture
from ..render.lines import Line
from ..render.validation import show_alert
from .folders import unpacked
from .launch import Launch
from .turns import Turns

if TYPE_CHECKING:
    from ...debugger.results.capture import Capture

MAX_SCRIPT_DEPTH = 16
MAX_LINE_LENGTH = 10_000_000
_LONG_LINE = f"a line may have at most {MAX_LINE_LENGTH:,} characters"

_FINDING = ("diagnose", "scan", "compare", "why")
_CHANGING = ("load", "set", "widen", "undo")

EXIT_FINDING = 1
EXIT_BAD_INPUT = 2


class ScriptEnded(GraphdbgError):
    """A bad command has ended a script, and has been reported."""


class Recorder(Protocol):
    """Is told of each command that belongs in a recording."""

    path: Path

    def add(self, text: str, reply: Reply, interrupted_at: int | None) -> None: ...


def guarded(action: Callable[[], Any]) -> tuple[Any, GraphdbgError | None]:
    """Runs an action and gives its result or its error, so that no fault ends the session."""
    try:
        return action(), None
    except GraphdbgError as error:
        return None, error
    except KeyboardInterrupt:
        return None, GraphdbgError("interrupted")
    except (BrokenPipeError, OutputError):
        raise
    except OSError as error:
        return None, GraphdbgError(f"{error.filename or 'the system says'}: {error.strerror}")
    except MemoryError as error:
        return None, GraphdbgError(f"out of memory: {error}")
    except Exception as error:
        if os.environ.get("GRAPHDBG_TRACEBACK"):
            raise
        advice = "this is a fault in graphdbg; GRAPHDBG_TRACEBACK=1 shows where"
        return None, GraphdbgError(f"{type(error).__name__}: {error} ({advice})")


class Shell:
    """What a command's handler works with: the session, the settings and the output."""

    def __init__(self, options: Launch, output: TextOutput) -> None:
        self.options = options
        self.output = output
        self.config = output.config
        self.loaded: Session | None = None
        self.capture: Capture | None = None  # What the model was opened from, if from one.
        self.recorder: Recorder | None = None
        self.journal: list[tuple[str, int | None]] = []  # Commands, and where Ctrl-C cut them off.
        self.journal_start = 0  # How many of them came before the model that is open.
        self.echoes = False
        self.has_quit = False
        self.owes_alert = False  # The prompt is still to show `alert`.
        self.has_finding = False
        self.has_lost_data = False  # A recording has broken off, or piped input has.
        self.sandbox: Path | None = None  # Where a replay's files go instead.
        self.findings: dict[str, Any] = {}  # The last of each, until the model or the edits change.
        self.server: Any = None  # That of `view`, which needs the next two.
        self.turns = Turns()
        # Is told of each command as it starts, and of None when that has ended.
        self.on_command: Callable[[str | None], None] = lambda typed: None
        self._script_depth = 0

    @property
    def session(self) -> Session:
        if self.loaded is None:
            raise GraphdbgError("no model is open; `load MODEL` opens one, or a sample such as mlp")
        return self.loaded

    def open(self, options: Launch) -> None:
        """Opens a model in place of the present one, which stays if the new one does not load."""
        options, capture = unpacked(options)
        if capture:  # It is worth reading even if the model does not load.
            self.output.write(show_capture(capture, self.output.view))
        self.loaded, self.options = options.open(self.output.progress), options
        self.capture, self.output.short_names = capture, self.loaded.short_names

    def alert(self) -> list[Line]:
        """The banner's last line, for a model that onnxruntime refuses. It takes a moment."""
        problems, _ = guarded(self.session.glance) if self.loaded else ((), None)
        return show_alert(problems or (), self.output.view)

    @property
    def exit_code(self) -> int:
        if self.has_lost_data:
            return EXIT_BAD_INPUT
        is_failed = self.loaded is not None and self.loaded.position.failed
        return EXIT_FINDING if self.has_finding or is_failed else 0

    def path_to_read(self, text: str) -> Path:
        """The file that a command names. In a replay, that may be a copy in the sandbox."""
        path = _path(text)
        written = self._in_sandbox(path)
        return written if written and written.is_file() else path

    def _in_sandbox(self, path: Path) -> Path | None:
        return self.sandbox and self.sandbox.joinpath("root", *path.resolve().parts[1:])

    def path_to_write(self, text: str) -> Path:
        """Where a command may write the file that it names. In a replay, that is the sandbox."""
        path = _path(text)
        if harmless := self._in_sandbox(path):
            harmless.parent.mkdir(parents=True, exist_ok=True)
            return harmless
        return path

    def run(self, typed: str, *, aliases: bool = True) -> Reply:
        """Runs one command, and shows nothing. `aliases` is whether the user's own apply."""
        if len(typed) > MAX_LINE_LENGTH:
            return Reply(typed[:80], error=GraphdbgError(_LONG_LINE))
        text = self.expand_alias(typed) if aliases else typed
        found, error = guarded(lambda: find_command(text))
        if error:
            return Reply(typed, error=error)
        command, argument = found
        try:
            result, error = guarded(lambda: self._call(command, argument))
        finally:
            self.output.end_progress()
        reply = Reply(typed, command, result, error)
        self.has_finding |= isinstance(error, CheckFailed)
        if not error and command.name in _FINDING:
            self.findings.pop(command.name, None)  # They stay in the order of time.
            self.findings[command.name] = result
        elif not error and command.name in _CHANGING:
            self.findings = {}
        if command.recorded and not reply.is_bad:
            self._remember(f"{command.name} {argument}".strip(), reply)
        return reply

    def expand_alias(self, typed: str) -> str:
        word, rest = split_name(typed)
        return f"{self.config.aliases.get(word.lower(), word)} {rest}".strip()

    def _call(self, command: Command, argument: str) -> Any:
        positional, keywords = command.usage.parse(argument)
        return command.run(self, *positional, **keywords)

    def _remember(self, text: str, reply: Reply) -> None:
        """Adds a command to the journal, and to the recording if there is one."""
        clock = self.session.position.clock if reply.is_interrupted else None
        self.journal.append((text, clock))
        if reply.command and reply.command.name == "load":
            self.journal_start = len(self.journal)
        if recorder := self.recorder:
            _, error = guarded(lambda: recorder.add(text, reply, clock))
            if error:
                self.recorder, self.has_lost_data = None, True
                self.output.error(f"the recording to {recorder.path} has stopped: {error}")

    def execute(self, typed: str, origin: str | None = None, *, aliases: bool = True) -> Reply:
        """Runs one command and shows what came of it."""
        with self.turns.lock:
            if self.echoes:
                self.output.echo(typed)
            self.on_command(typed)
            try:
                reply = self.run(typed, aliases=aliases)
            finally:
                self.on_command(None)
            if not isinstance(reply.error, ScriptEnded):
                _, error = guarded(lambda: self.output.reply(reply, origin))
                if error:
                    self.output.reply(Reply(typed, error=error), origin)
            return reply

    def execute_argument(self, given: str | Path) -> bool:
        """Runs the argument of -ex or -x. False if a command was bad."""
        if isinstance(given, str):
            return not (is_command(given) and self.execute(given).is_bad)
        _, error = guarded(lambda: self.execute_script(given))
        if error and not isinstance(error, ScriptEnded):
            self.output.reply(Reply(f"source {given}", error=error))
        return error is None

    def execute_all(self, lines: Iterable[str]) -> None:
        """Runs lines as the prompt does: a bad command prints its message, and the rest go on."""
        for text in lines:
            if is_command(text):
                self.execute(text.strip())
            if self.has_quit:
                return

    def execute_piped(self, stream: TextIO) -> None:
        """Runs lines as they come, up to one that is too long: that one may never end."""
        while not self.has_quit and (text := stream.readline(MAX_LINE_LENGTH + 2)):
            if len(text.rstrip("\n")) > MAX_LINE_LENGTH:
                self.output.reply(
                    Reply(text[:80], error=GraphdbgError(_LONG_LINE)), "standard input"
                )
                self.has_lost_data = True
                return
            self.execute_all([text])

    def execute_script(self, path: Path) -> None:
        """Runs a file's lines. At a bad command, it reports that and raises ScriptEnded."""
        if self._script_depth >= MAX_SCRIPT_DEPTH:
            raise GraphdbgError(f"scripts are nested {MAX_SCRIPT_DEPTH} deep, which is the limit")
        lines = numbered_lines(read_text(path))
        self._script_depth += 1
        try:
            for number, text in lines:
                if self.has_quit:
                    return
                if is_command(text) and self.execute(text.strip(), f"{path}:{number}").is_bad:
                    raise ScriptEnded(f"{path}:{number}")
        finally:
            self._script_depth -= 1


def _path(text: str) -> Path:
    if not text:
        raise GraphdbgError("give a file's name")
    return Path(os.path.expanduser(unquoted(text)))


def is_command(text: str) -> bool:
    """False for a blank line or a comment."""
    return text.strip()[:1] not in ("", "#")
