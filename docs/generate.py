"""Rewrites the parts of the manual that come from the product: `python docs/generate.py`.

They are the command reference, the output in the README and the tutorials, and a picture.
"""

import contextlib
import io
import re
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from graphdbg.cli.config import Config
from graphdbg.cli.language.table import COMMANDS, GROUPS
from graphdbg.cli.main import run
from graphdbg.cli.output.streams import PROMPT, TextOutput
from graphdbg.cli.render.lines import Line, View
from graphdbg.cli.shell.launch import Launch
from graphdbg.cli.shell.shell import Shell
from graphdbg.cli.subcommands import SUBCOMMANDS

DOCS = Path(__file__).parent
COMMAND_REFERENCE = DOCS / "reference" / "commands.md"
TRANSCRIPTS = (DOCS.parent / "README.md", *sorted(DOCS.glob("tutorials/*.md")))
PICTURE_SESSION = ("catch nan", "continue", "why", "goto penalty", "set $in0 = -1e4", "continue")
_PICTURE_WIDTH = 92
# A typed line, and what follows it up to the next one or the end of its block.
_EXCHANGE = re.compile(
    rf"^(\$ |{re.escape(PROMPT)})(.*)\n((?:(?!\$ |\(graphdbg\) |```).*\n)*)", re.M
)


def command_reference() -> str:
    lines = [
        "# Commands",
        "",
        "<!-- Written by docs/generate.py from the command table. -->",
        "",
        "`help NAME` says more, with an example. A unique prefix of a name is enough.",
        "`LOC` and `EXPR` are described in [Expressions and locations](expressions.md).",
    ]
    for group in GROUPS:
        lines += ["", f"## {group}", ""]
        for entry in COMMANDS.values():
            if entry.group == group:
                names = ", ".join(f"`{name}`" for name in (entry.synopsis, *entry.aliases))
                lines.append(f"- {names}: {entry.help.splitlines()[0]}")
    return "\n".join(lines) + "\n"


class _Terminal:
    """Answers a tutorial's typed lines, one after the other."""

    def __init__(self) -> None:
        self._arguments: list[str] = []
        self._code = 0

    def answer(self, exchange: re.Match[str]) -> str:
        prompt, typed, shown = exchange.groups()
        if prompt == PROMPT:
            self._arguments += ["-ex", typed]
            shown = self._run([*self._arguments, "--batch", "--echo"]).rpartition(PROMPT)[2]
            shown = shown.partition("\n")[2]
        elif typed == "echo $?":
            shown = f"{self._code}\n"
        elif typed.startswith("cat "):
            Path(typed.removeprefix("cat ")).write_text(shown, encoding="utf-8")
        elif change := re.fullmatch(r"sed -i 's/(.+)/(.+)/' (.+)", typed):
            file = Path(change[3])
            file.write_text(file.read_text(encoding="utf-8").replace(change[1], change[2]), "utf-8")
        else:
            command, redirected, _ = typed.partition(" > ")
            self._arguments = shlex.split(command)[1:]
            is_subcommand = self._arguments[0] in SUBCOMMANDS
            shown = self._run([*self._arguments, *["--batch"] * (not is_subcommand)])
            shown = "" if redirected else shown
        return f"{prompt}{typed}\n{shown}"

    def _run(self, arguments: list[str]) -> str:
        screen = io.StringIO()
        with contextlib.redirect_stdout(screen), contextlib.redirect_stderr(screen):
            self._code = run(arguments)
        if self._code == 2:
            raise ValueError(f"graphdbg {shlex.join(arguments)}:\n{screen.getvalue()}")
        return screen.getvalue()


def with_real_output(tutorial: str) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return _EXCHANGE.sub(_Terminal().answer, tutorial)


class _PictureOutput(TextOutput):
    def __init__(self) -> None:
        super().__init__(Config())
        self.console = Console(file=io.StringIO(), record=True, width=_PICTURE_WIDTH)

    @property
    def view(self) -> View:
        return View(_PICTURE_WIDTH, colour=True)

    def write(self, lines: Iterable[Line], stream: TextIO | None = None) -> None:
        for spans in lines:
            self.console.print(Text.assemble(*spans))


def session_picture() -> str:
    output = _PictureOutput()
    shell = Shell(Launch(), output)
    shell.open(Launch("planted_nan"))
    shell.echoes = True
    shell.execute_all(PICTURE_SESSION)
    svg = output.console.export_svg(
        title="graphdbg planted_nan", theme=MONOKAI, unique_id="session"
    )
    svg = svg.replace("<svg ", '<svg xml:space="preserve" ', 1)  # Some viewers trim indentation.
    # A reader's own monospace font will do, and nothing is fetched.
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.S)


def main() -> None:
    pages = {COMMAND_REFERENCE: command_reference(), DOCS / "session.svg": session_picture()}
    for path in TRANSCRIPTS:
        pages[path] = with_real_output(path.read_text(encoding="utf-8"))
    for path, text in pages.items():
        path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
