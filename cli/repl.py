"""The prompt: history, completion, the status bar and the keys."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit import PromptSession
from prompt_toolkit.auto_suggest import AutoSuggestFromHistory
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.history import FileHistory
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.styles import Style

from ..debugger.printable import printable
from .completion import complete
from .config import config_path
from .highlighting import Highlighter
from .output import PROMPT
from .render.lines import cut, line, plain
from .render.stops import status
from .shell import Shell, is_command
from .terminal import TerminalOutput

_STYLE = Style.from_dict({"prompt": "bold ansiblue"})


class _History(FileHistory):
    """Without a home to write to, the history lasts for this session."""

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


class _Prompt:
    def __init__(self, shell: Shell, output: TerminalOutput) -> None:
        self._shell, self._output = shell, output
        self._repeated = ""  # What an empty line runs.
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

    def _status(self) -> str:
        if self._shell.loaded is None:
            return " no model is open"
        name = Path(self._shell.options.model or "").name
        return plain(status(name, self._shell.loaded.position, self._output.view))

    def read(self) -> str:
        config = self._shell.config
        self._reader.bottom_toolbar = self._status if config.status_bar else None
        self._reader.color_depth = None if self._output.has_colour else ColorDepth.MONOCHROME
        return self._reader.prompt(editing_mode=EditingMode(config.keys.upper()))

    def run(self, typed: str) -> None:
        """Pasted lines run one by one, each shown above its reply, until Ctrl-C stops a run."""
        shell = self._shell
        lines = [*filter(is_command, (typed.strip() or self._repeated).split("\n"))]
        self._output.pages = len(lines) == 1
        for text in map(str.strip, lines):
            if len(lines) > 1:
                self._output.echo(text)
            reply = shell.execute(text)
            self._repeated = (
                text if reply.command and reply.command.repeats and not reply.error else ""
            )
            is_interrupted = getattr(reply.result, "reason", None) == "interrupt"
            if shell.has_quit or is_interrupted:
                return


def run_prompt(shell: Shell) -> None:
    assert isinstance(shell.output, TerminalOutput)
    prompt = _Prompt(shell, shell.output)
    with suppress(EOFError):
        while not shell.has_quit:
            with suppress(KeyboardInterrupt):
                prompt.run(prompt.read())
