"""Describes a command's arguments, once.

The description is the usage line that `help` shows. Parsing at the prompt, completion and the
options of a subcommand are all derived from it.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...engine.errors import GraphdbgError, did_you_mean
from .words import integer, non_negative, words


class Kind(NamedTuple):
    """What a placeholder such as N or EXPR stands for."""

    read: Callable[[str], Any] = str
    completes: str | None = None  # What Tab offers; `prompt/completion.py` has the sources.
    is_phrase: bool = False  # Whether a value may be several words.


# Any other placeholder is one word of plain text.
KINDS = {
    "N": Kind(integer),
    "R": Kind(non_negative),
    "EXPR": Kind(completes="expression", is_phrase=True),
    "LOC": Kind(completes="location", is_phrase=True),
    "TENSOR": Kind(completes="tensor", is_phrase=True),
    "MODULE": Kind(completes="module", is_phrase=True),
    "COMMAND": Kind(completes="command", is_phrase=True),
    "ID": Kind(completes="id", is_phrase=True),
    "FILE": Kind(completes="file"),
    "DIR": Kind(completes="file"),
    "MODEL": Kind(completes="model"),
}


class Parameter:
    """One argument or option, spelt as the usage line shows it.

    `EXPR` is an argument, `[--all]` a switch, `[--by op|node]` a choice, `-o FILE` an option that
    must be given, and `[-i FILE]...` one that may be repeated. The first placeholder gives the
    kind, unless `like` names another. `help` is for a subcommand's --help. `name` is the handler's
    keyword for an option, by default its flag. `missing` is what the error asks for if the
    parameter is left out. `also` has fixed words for Tab, beside those in the spelling.
    """

    def __init__(
        self,
        spelling: str,
        help: str | None = None,
        *,
        like: str = "",
        name: str = "",
        missing: str = "",
        also: Iterable[str] = (),
        prompt_only: bool = False,
    ) -> None:
        self.spelling, self.help, self.prompt_only = spelling, help, prompt_only
        self.is_optional, self.is_repeated = spelling[0] == "[", spelling.endswith("]...")
        bare = spelling.strip("[].")
        self.flag, _, self.metavar = bare.partition(" ") if bare[0] == "-" else ("", "", bare)
        self.name = name or re.sub(r"\W", "_", (self.flag.lstrip("-") or bare).lower())
        self.missing = missing or (bare if self.flag and not self.is_optional else "")
        alternatives = [text.strip() for text in self.metavar.split("|")]
        self.fixed_words = [*also, *filter(str.islower, alternatives)]
        self.is_choice = bool(self.flag) and self.metavar.islower()
        placeholder = like or re.split("[^A-Z]", self.metavar)[0]
        self.kind = Kind(str.lower) if self.is_choice else KINDS.get(placeholder, Kind())


class Usage:
    """All the parameters of a command.

    `misuse` replaces the messages about a bad option; `{}` in it stands for the word at fault.
    """

    def __init__(self, *parameters: str | Parameter, misuse: str = "") -> None:
        self.parameters = [Parameter(p) if isinstance(p, str) else p for p in parameters]
        self.arguments = [parameter for parameter in self.parameters if not parameter.flag]
        self.options = {option.flag: option for option in self.parameters if option.flag}
        self._misuse = misuse

    def parse(self, text: str) -> tuple[list[Any], dict[str, Any]]:
        """The handler's positional and keyword arguments, from the text after the command's name.

        What is optional and not given is left out, so that the handler's own default applies. An
        argument that is neither optional nor has `missing` is passed even if empty.
        """
        text, given = self._split_off_options(text) if self.options else (text, {})
        if text and not self.arguments:
            raise GraphdbgError(f"this command takes no argument, but got {text[:80]}")
        texts = dict(zip(self.arguments, self._split_arguments(text)))
        for parameter in self.parameters:
            if parameter.missing and not (texts.get(parameter) or parameter in given):
                raise GraphdbgError(f"give {parameter.missing}")
        positional = [
            argument.kind.read(value)
            for argument, value in texts.items()
            if value or not argument.is_optional
        ]
        return positional, {option.name: _read(option, values) for option, values in given.items()}

    def _split_arguments(self, text: str) -> list[str]:
        """One word for each argument, and all that remains for the last."""
        last = len(self.arguments) - 1
        padded = [*words(text), *[""] * last]
        return [*padded[:last], " ".join(padded[last:]).strip()] if last > 0 else [text]

    def _split_off_options(self, text: str) -> tuple[str, dict[Parameter, list[str]]]:
        """The text that belongs to no option, and the value of each use of each option."""
        loose: list[str] = []
        given: dict[Parameter, list[str]] = {}
        filling = None  # The option that the next word belongs to.
        for word in words(text):
            if word in self.options or re.fullmatch(r"--[a-zA-Z][\w-]*(=.*)?", word):
                flag, has_value, word = word.partition("=")
                filling = self._option(flag)
                given.setdefault(filling, []).append("")
                if filling.metavar and not has_value:
                    continue
            if filling is None:
                loose.append(word)
            else:
                given[filling][-1] = f"{given[filling][-1]} {word}".strip()
                filling = filling if filling.kind.is_phrase else None
        for option, values in given.items():
            if option.metavar and not all(values):
                message = self._misuse or "{} needs a value"
                raise GraphdbgError(message.format(option.flag))
        return " ".join(loose), given

    def _option(self, typed: str) -> Parameter:
        if (flag := typed.lower()) not in self.options:
            unknown = f"there is no option {flag}{did_you_mean(flag, self.options)}"
            raise GraphdbgError(self._misuse.format(typed) or unknown)
        return self.options[flag]


def _read(option: Parameter, texts: list[str]) -> Any:
    """True for a switch, a list for a repeated option, and else the last value given."""
    if option.is_repeated:
        return [option.kind.read(text) for text in texts]
    return option.kind.read(texts[-1]) if option.metavar else True
