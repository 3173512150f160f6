"""Works out from the command table what may be typed next. `matching.py` picks among it."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeAlias

from ...debugger.lookup.expressions.functions import ATTRIBUTES, FUNCTIONS
from ...debugger.lookup.names import quoted
from ...engine.errors import GraphdbgError
from ...sample_graphs import samples
from ..language.table import COMMANDS, find_command, first_words, second_words
from ..language.usage import Parameter, Usage
from ..language.words import split_condition, split_name, split_word, words
from ..shell.shell import Shell
from .matching import Match, Offer, matches, noted

# Ways to read the end of a line, the likeliest first: the word in the making, and what it may be.
Readings: TypeAlias = Iterator[tuple[str, list[Offer]]]

_CLOSED_QUOTES = r"""(?:`[^`]*`|"[^"]*"|[^`"])*+"""


def complete(shell: Shell, text: str) -> list[Match]:
    """What may take the place of the last word of a line."""
    with suppress(GraphdbgError, OSError, ValueError):
        for word, offers in _line(shell, text.lstrip()):
            if found := matches(word, offers):
                return found
    return []


def _last_word(text: str, letters: str = r"\S") -> str:
    """The word in the making: all from an open quote on, or else the last run of `letters`."""
    after_quotes = re.sub(f"^{_CLOSED_QUOTES}", "", text)
    return after_quotes or re.findall(f"^{letters}*", text[::-1])[0][::-1]


def _line(shell: Shell, text: str) -> Readings:
    first = split_name(text)[0]
    if first == text:
        yield from _command(shell, text)
        return
    text = shell.config.aliases.get(first.lower(), first) + text[len(first) :]
    word = _last_word(text)
    command, before = find_command(text.removesuffix(word))
    if second_words(command.name):
        yield word, [_subjects(command.name)]
    else:
        yield from _argument(shell, command.usage, f"{before} ".lstrip(), word)


def _argument(shell: Shell, usage: Usage, before: str, word: str) -> Readings:
    """`before` is the text between the command's name and the word in the making."""
    if word.startswith("-") and any(flag.startswith(word) for flag in usage.options):
        yield word, [Offer(usage.options)]
        return
    given = words(before)
    if (parameter := _parameter_after(given, usage)) is None:
        return
    source = parameter.kind.completes
    fixed = Offer(parameter.fixed_words if parameter.flag or not given else ())
    if source in ("file", "model"):
        models = Offer(samples() if source == "model" else (), lambda name: "sample")
        word = word.rpartition("=")[2] if given else word
        yield word, [_files(word), models, fixed]
    elif source and (shell.loaded or source == "command"):
        for typed, offers in _SOURCES[source](shell, before + word):
            yield typed, [*offers, fixed]
    else:
        yield word, [fixed]


def _parameter_after(given: list[str], usage: Usage) -> Parameter | None:
    """The parameter that the next word would belong to."""
    option = next((usage.options[word] for word in reversed(given) if word in usage.options), None)
    if option and option.metavar and (given[-1] == option.flag or option.kind.is_phrase):
        return option
    if len(given) < len(usage.arguments):
        return usage.arguments[len(given)]
    return next((last for last in usage.arguments[-1:] if last.kind.is_phrase), None)


def _subjects(name: str) -> Offer:
    return noted({word: COMMANDS[f"{name} {word}"].summary for word in second_words(name)})


def _command(shell: Shell, text: str) -> Readings:
    word = _last_word(text)
    if word != text:
        yield word, [_subjects(split_word(text)[0])]
        return
    names = {name: COMMANDS[name].summary for name in sorted({*first_words().values()})}
    yield word, [noted(names), noted(shell.config.aliases)]
    yield word, [noted(first_words())]


def _command_or_op(shell: Shell, text: str) -> Readings:
    ops = [noted(shell.loaded.vocabulary.ops)] if shell.loaded and " " not in text else []
    for word, offers in _command(shell, text):
        yield word, [*offers, *ops]


def _as_word(name: str) -> str:
    return quoted(name) if re.search(r"""[\s`"']|^--|(?i:^if\b)""", name) else name


def _module(shell: Shell, text: str) -> Readings:
    yield _last_word(text), [noted(shell.session.vocabulary.modules, _as_word)]


def _location(shell: Shell, text: str) -> Readings:
    word, names = _last_word(text), shell.session.vocabulary
    before = text.removesuffix(word)
    given = words(re.sub(r"--\S+( \d+)?", "", before.lower()))
    if split_condition(text)[1] is not None and word.lower() != "if":
        yield from _expression(shell, text)
    elif given[1:] == ["in"]:
        yield from _module(shell, text)
    elif given:
        yield word, [Offer(["if", "in"] if len(given) == 1 else ["if"])]
    else:
        kinds = names.ops, names.modules, names.nodes, names.source_lines
        yield word, [noted(kind, _as_word) for kind in kinds]


def _tensors(shell: Shell, word: str) -> list[Offer]:
    names = shell.session.vocabulary
    variables = {} if word.startswith("`") else names.variables(word)
    return [noted(variables), noted(names.ports), Offer(names.tensors, names.type_of, names.quoted)]


def _tensor(shell: Shell, text: str) -> Readings:
    yield (word := _last_word(text)), _tensors(shell, word)


def _expression(shell: Shell, text: str) -> Readings:
    """Tries the whole word as a name, and then only its part after the last dot or slash.

    A dot may be inside a name or before a method, and a slash inside a name or a division.
    """
    word = _last_word(text, r"[\w$%./:]")
    if word.startswith("`"):
        yield word, _tensors(shell, word)
        return
    functions = Offer(sorted(FUNCTIONS), lambda name: "function", "{}(".format)
    values = [*_tensors(shell, word), functions]
    follows_operand = text.removesuffix(word).endswith(("`", ")", "]"))
    if not follows_operand:
        yield word, values
    last = _last_word(word, r"[\w$]")
    if word.removesuffix(last).endswith("."):
        yield last, [Offer(sorted(ATTRIBUTES)), functions]
    elif last != word:
        yield last, [*_tensors(shell, last), functions]


def _id(shell: Shell, text: str) -> Readings:
    notes = {str(point.id): f"{point.kind} {point.what}" for point in shell.session.points()}
    yield _last_word(text), [noted(notes)]


def _files(word: str) -> Offer:
    folder, start = os.path.split(word.lstrip("`\"'"))
    names = []
    with suppress(OSError), os.scandir(os.path.expanduser(folder or ".")) as entries:
        names = [
            os.path.join(folder, entry.name) + "/" * entry.is_dir()
            for entry in entries
            if start.startswith(".") or not entry.name.startswith(".")
        ]
    return Offer(sorted(names), spell=_as_path)


def _as_path(path: str) -> str:
    """Quotes a path that has spaces. After a folder the quote stays open, as more will follow."""
    return '"' + path + '"' * (not path.endswith("/")) if " " in path else path


_SOURCES: dict[str, Callable[[Shell, str], Readings]] = {
    "command": _command_or_op,
    "location": _location,
    "expression": _expression,
    "tensor": _tensor,
    "module": _module,
    "id": _id,
}
