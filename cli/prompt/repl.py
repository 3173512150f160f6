"""The prompt: history, completion, the status bar and the keys."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.history import FileHistory
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

from ...debugger.results.printable import printable
from ..config import config_path
from ..output.streams import PROMPT
from ..output.terminal import TerminalOutput
from ..render.lines import cut, line, plain
from ..render.stops import status
from ..shell.shell import Shell, is_command
from .completion import complete
from .highlighting import Highlighter

_STYLE = Style.from_dict({"prompt": "bold ansiblue"})


class _History(FileHistory):
    """The lines typed so far. If their file cannot be used, they last for this session only."""

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        with suppress(OSError, UnicodeError):
            config_path().parent.mkdir(parents=True, exist_ok=True)
            super().store_string(string)


class _Completer(Completer):
    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        room = shutil.get_terminal_size().columns * 3 // 5
        for match in complete(self._shell, document.current_line_before_cursor):
            name = plain(cut(line(match.name), room, keep_end=True))
            yield Completion(match.text, -match.replaces, name, printable(match.note))


class _Editor:
    def __init__(self, shell: Shell, output: TerminalOutput) -> None:
        self._shell, self._output = shell, output
        self._reader: PromptSession[str] = PromptSession(
            [("class:prompt", PROMPT)],
            history=_History(config_path().with_name("history")),
            auto_suggest=AutoSuggestFromHistory(),
            completer=_Completer(shell),
            complete_while_typing=False,
            lexer=Highlighter(shell.config.aliases),
            style=_STYLE,
            enable_suspend=True,
        )
        self._draft: Document | None = None  # What was half typed when the page took a turn.
        shell.turns.wake_prompt = self._wake

    def _status(self) -> str:
        if self._shell.loaded is None:
            return " no model is open"
        name = Path(self._shell.options.model or "in memory").name
        return plain(status(name, self._shell.loaded.position, self._output.view))

    def read(self) -> str:
        config = self._shell.config
        self._reader.bottom_toolbar = self._status if config.status_bar else None
        self._reader.color_depth = None if self._output.has_colour else ColorDepth.MONOCHROME
        mode = EditingMode(config.keys.upper())
        while True:
            draft, self._draft, self._reader.app.erase_when_done = self._draft, None, False
            typed = self._reader.prompt(default=draft or "", editing_mode=mode, pre_run=self._begin)
            if self._draft is None:
                return typed
            self._output.pages = False
            self._shell.turns.give()

    def _wake(self) -> None:
        """For another thread. If no prompt shows, the next one sees the work that waits."""
        with suppress(RuntimeError):  # The loop has just closed.
            if loop := self._reader.app.loop:
                loop.call_soon_threadsafe(self._step_aside)

    def _step_aside(self) -> None:
        app = self._reader.app
        if self._shell.turns.is_wanted and app.future and not app.future.done():
            self._draft, app.erase_when_done = self._reader.default_buffer.document, True
            app.exit(result="")

    def _begin(self) -> None:
        self._wake()
        self._alert_once_drawn()

    def _alert_once_drawn(self) -> None:
        async def alert() -> None:
            if lines := self._shell.alert():
                await run_in_terminal(lambda: self._output.write(lines))
            self._shell.owes_alert = False

        if self._shell.owes_alert:
            self._reader.app.create_background_task(alert())


def _read_plainly() -> str:
    """Reads a line with no editor, for a terminal that cannot move its cursor."""
    print(PROMPT, end="", flush=True)
    if typed := sys.stdin.buffer.readline():
        return typed.decode(errors="replace")
    raise EOFError


def _run_lines(shell: Shell, output: TerminalOutput, typed: str) -> str:
    """Runs what was typed or pasted, and gives what an empty line should run next."""
    lines, repeated = [text.strip() for text in typed.split("\n") if is_command(text)], ""
    is_pasted = len(lines) > 1
    output.pages, shell.echoes = not is_pasted, is_pasted
    for text in lines:
        reply = shell.execute(text)
        repeated = text if reply.command and reply.command.repeats and not reply.error else ""
        if shell.has_quit or reply.is_interrupted:
            break
    return repeated


def run_prompt(shell: Shell) -> None:
    output, repeated = shell.output, ""
    assert isinstance(output, TerminalOutput)
    read = _read_plainly if output.is_dumb else _Editor(shell, output).read
    with suppress(EOFError):
        while not shell.has_quit:
            with suppress(KeyboardInterrupt):
                typed = read().strip()
                if shell.owes_alert:  # The line was typed ahead, or there is no editor.
                    shell.owes_alert = False
                    output.write(shell.alert())
                repeated = _run_lines(shell, output, typed or repeated)
