"""The one table of commands. It drives parsing, help, completion, JSON and the reference page."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from ...engine.errors import GraphdbgError, did_you_mean
from ..render.lines import Line, View

if TYPE_CHECKING:
    from .shell import Shell

GROUPS = ("Move", "Move back", "Stop", "Values", "Graph", "Diagnose", "Time", "Session")

Handler: TypeAlias = Callable[["Shell", str], Any]
Renderer: TypeAlias = Callable[[Any, View], Iterable[Line]]
# What an argument is completed from.
Completes: TypeAlias = Literal[
    "location", "expression", "tensor", "module", "file", "command", "id"
]


@dataclass(frozen=True, slots=True)
class Command:
    """`run` takes the shell and the text after the name. Its docstring is the help."""

    name: str  # `info graph` is a command of two words.
    group: str
    run: Handler
    show: Renderer
    usage: str = ""
    example: str = ""
    aliases: tuple[str, ...] = ()
    key: str | None = None  # The JSON key of the result. Without one, its fields are the keys.
    completes: Completes | None = None
    words: tuple[str, ...] = ()  # Fixed words and flags, for completion.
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
        return f"{self.name} {self.usage}".strip()


COMMANDS: dict[str, Command] = {}


def command(name: str, group: str, show: Renderer, **details: Any) -> Callable[[Handler], Handler]:
    def register(run: Handler) -> Handler:
        COMMANDS[name] = Command(name, group, run, show, **details)
        return run

    return register


def first_words() -> dict[str, str]:
    """Each way to start a line, with the command name that it stands for."""
    words = {name: name for name in COMMANDS if " " not in name}
    return words | {alias: name for alias, name in _aliases().items() if " " not in alias}


def _aliases() -> dict[str, str]:
    return {alias: each.name for each in COMMANDS.values() for alias in each.aliases}


def second_words(name: str) -> list[str]:
    return [each.partition(" ")[2] for each in COMMANDS if each.startswith(f"{name} ")]


def split_word(text: str) -> tuple[str, str]:
    first, rest, *_ = (*text.split(maxsplit=1), "", "")
    return first, rest.strip()


def find_command(text: str) -> tuple[Command, str]:
    """The command that a line starts with, by name, alias or unique prefix, and its argument."""
    word, rest = split_word(text)
    name = _expanded(word, first_words(), "command")
    if rest and second_words(name):
        word, rest = split_word(rest)
        spellings, lead = {each: each for each in COMMANDS} | _aliases(), f"{name} "
        subjects = {key[len(lead) :]: to for key, to in spellings.items() if key.startswith(lead)}
        name = _expanded(word, subjects, f"{name} subject")
    return COMMANDS[name], rest


def _expanded(typed: str, known: Mapping[str, str], noun: str) -> str:
    word = typed.lower()
    if word in known:
        return known[word]
    names = sorted({name for spelling, name in known.items() if spelling.startswith(word)})
    if len(names) == 1:
        return names[0]
    if names:
        raise GraphdbgError(f"{typed} is ambiguous: it may be {', '.join(names)}")
    hint = did_you_mean(word, set(known.values())) or "; `help` lists them"
    raise GraphdbgError(f"there is no {noun} {typed[:80]}{hint}")
