"""The one table of commands. It drives parsing, help, completion, JSON and the reference page."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from ...engine.errors import GraphdbgError, did_you_mean
from ..render.lines import Line, View
from .usage import Parameter, Usage
from .words import split_name, split_word

GROUPS = ("Move", "Move back", "Stop", "Values", "Graph", "Diagnose", "Time", "Session")

# It is given the shell, and then what `Usage.parse` has read. Its docstring is the help.
Handler: TypeAlias = Callable[..., Any]
Renderer: TypeAlias = Callable[[Any, View], Iterable[Line]]


@dataclass(frozen=True, slots=True)
class Command:
    """A row of the table. `run` gives a result, which `show` turns into lines of text."""

    name: str  # `info graph` is a command of two words.
    group: str
    run: Handler
    show: Renderer
    usage: Usage
    example: str  # By default, its name alone. A test runs it on the sample mlp.
    aliases: tuple[str, ...] = ()
    key: str | None = None  # The JSON key of the result. Without one, its fields are the keys.
    repeats: bool = False  # Whether an empty line runs it again.
    recorded: bool = True  # False for what belongs to the terminal and not to the run.

    @property
    def help(self) -> str:
        return inspect.getdoc(self.run) or ""

    @property
    def summary(self) -> str:
        return self.help.partition("\n")[0]

    @property
    def synopsis(self) -> str:
        return " ".join([self.name, *(parameter.spelling for parameter in self.usage.parameters)])


COMMANDS: dict[str, Command] = {}


def command(
    name: str, group: str, show: Renderer, usage: Usage | Parameter | str = "", **details: Any
) -> Callable[[Handler], Command]:
    """Puts the decorated handler in the table. `details` are further fields of `Command`.

    `usage` may be a lone parameter, or only its spelling.
    """
    if not isinstance(usage, Usage):
        usage = Usage(usage) if usage else Usage()
    details.setdefault("example", name)

    def register(run: Handler) -> Command:
        COMMANDS[name] = Command(name, group, run, show, usage, **details)
        return COMMANDS[name]

    return register


def _spellings() -> dict[str, str]:
    """Every name and alias, with the name of the command that it stands for."""
    aliases = {alias: name for name, entry in COMMANDS.items() for alias in entry.aliases}
    return {name: name for name in COMMANDS} | aliases


def first_words() -> dict[str, str]:
    """Each way to start a line, with the command name that it stands for."""
    return {spelling: name for spelling, name in _spellings().items() if " " not in spelling}


def second_words(first: str) -> list[str]:
    """The subjects that may follow a command's name, such as `graph` after `info`."""
    return [name.partition(" ")[2] for name in COMMANDS if name.startswith(f"{first} ")]


def find_command(text: str) -> tuple[Command, str]:
    """The command that a line starts with, by name, alias or prefix, and the rest of the line."""
    word, rest = split_name(text)
    name = _expanded(word, first_words(), "command")
    if rest and second_words(name):
        word, rest = split_word(rest)
        lead = f"{name} "
        subjects = {key: to for key, to in _spellings().items() if key.startswith(lead)}
        name = _expanded(word, subjects, f"{name} subject", lead)
    return COMMANDS[name], rest


def _expanded(typed: str, spellings: Mapping[str, str], noun: str, lead: str = "") -> str:
    """The name of the command that a word stands for, after the words in `lead`."""
    prefix = lead + typed.lower()
    if prefix in spellings:
        return spellings[prefix]
    fitting = [spelling for spelling in spellings if spelling.startswith(prefix)]
    names = {spellings[spelling] for spelling in fitting}
    # `nex` is `next`, as whoever means `next-line` has a longer way to go.
    if len(names) == 1 or (fitting and all(other.startswith(min(fitting)) for other in fitting)):
        return spellings[min(fitting)]
    if names:
        raise GraphdbgError(f"{typed} is ambiguous: it may be {', '.join(sorted(names))}")
    hint = did_you_mean(typed.lower(), sorted({*spellings.values()})) or "; `help` lists them"
    raise GraphdbgError(f"there is no {noun} {typed[:80]}{hint}")
