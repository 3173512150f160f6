"""The forms `graphdbg NAME ...`. A file in `commands/` adds one with a decorator from here."""

import os
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from .language.table import Command
from .language.usage import Parameter
from .language.words import words
from .shell.shell import EXIT_BAD_INPUT, EXIT_FINDING
from .startup import SESSION_OPTIONS, start_shell


class Subcommand(NamedTuple):
    parser: click.Command
    summary: str  # Its line in `graphdbg --help`, where lower ranks come first.
    rank: int


SUBCOMMANDS: dict[str, Subcommand] = {}


def subcommand(summary: str, rank: int = 50) -> Callable[[click.Command], None]:
    """Decorates a click command that has no twin at the prompt. That returns the exit code."""

    def register(parser: click.Command) -> None:
        SUBCOMMANDS[str(parser.name)] = Subcommand(parser, summary, rank)

    return register


def also_subcommand(
    summary: str, help: str, rank: int = 50, *, has_banner: bool = True
) -> Callable[[Command], None]:
    """Decorates a command of the prompt, to give it the form `graphdbg NAME MODEL ...`.

    That opens MODEL with the usual options, runs the command, and exits with 1 if the result's
    `has_finding` is true. An option of the command replaces a usual one with the same flag. A
    command that reads the inputs its own way has no banner, whose notes on them would mislead.
    """

    def register(command: Command) -> None:
        own = [parameter for parameter in command.usage.parameters if not parameter.prompt_only]
        flags = {parameter.flag for parameter in own}
        usual = [option for option in SESSION_OPTIONS if flags.isdisjoint(option.opts)]

        def run(**values: Any) -> int:
            given = {parameter: values.pop(_key(parameter)) for parameter in own}
            if (inputs := command.usage.options.get("-i")) in given and values.get("loader"):
                given[inputs] = (values.pop("loader"), *given[inputs])
            typed = [text for pair in given.items() for text in _as_typed(*pair)]
            shell = start_shell(has_banner=has_banner, **values)
            reply = shell.execute(" ".join([command.name, *typed]), aliases=False)
            if reply.is_bad or shell.has_lost_data:
                return EXIT_BAD_INPUT
            return exit_code_for(reply.result)

        params = [click.Argument(["model"]), *map(_for_click, own), *usual]
        subcommand(summary, rank)(click.Command(command.name, None, run, params, help))

    return register


def exit_code_for(result: object) -> int:
    """What Ctrl-C has cut short must not pass for a clean result."""
    if getattr(result, "interrupted", False):
        return 128 + signal.SIGINT  # As a shell reports it.
    return EXIT_FINDING if getattr(result, "has_finding", False) else 0


def output_folder(_: object, __: object, text: str | None) -> Path | None:
    """Reads `--out DIR`. An unset shell variable must not stand for the current folder."""
    if text == "":
        raise click.BadParameter("give a folder's name")
    return None if text is None else Path(os.path.expanduser(text))


def _key(parameter: Parameter) -> str:
    """click's name for its value, which cannot clash with that of a usual option."""
    return f"own_{parameter.name}"


def _for_click(parameter: Parameter) -> click.Parameter:
    required = not parameter.is_optional
    if not parameter.flag:
        return click.Argument([_key(parameter)], required, metavar=parameter.spelling)
    choice = click.Choice(parameter.fixed_words, case_sensitive=False)
    return click.Option(
        [parameter.flag, _key(parameter)],
        type=choice if parameter.is_choice else None,
        metavar=None if parameter.is_choice else parameter.metavar,
        is_flag=None if parameter.metavar else True,  # False would make the value optional.
        multiple=parameter.is_repeated,
        required=required,
        help=parameter.help,
    )


def _as_typed(parameter: Parameter, given: Any) -> Iterator[str]:
    """What one would type at the prompt for this value. JSON and recordings hold that text."""
    for value in given if parameter.is_repeated else [given]:
        if value is True:
            yield parameter.flag
        elif isinstance(value, str):
            is_path = parameter.kind.completes in ("file", "model")
            is_plain = value.replace("/", "").replace(".", "").replace("_", "").isalnum()
            is_split = not parameter.kind.is_phrase and len(words(value)) > 1
            word = _quoted(value) if is_split or (is_path and value and not is_plain) else value
            yield f"{parameter.flag} {word}".lstrip()


def _quoted(text: str) -> str:
    mark = next((mark for mark in "\"'`" if mark not in text), '"')
    return f"{mark}{text}{mark}"


def list_subcommands() -> str:
    """A line for each, with its arguments and its summary."""
    forms = {}
    for name, entry in sorted(SUBCOMMANDS.items(), key=lambda item: item[1].rank):
        arguments = [p for p in entry.parser.params if isinstance(p, click.Argument)]
        forms[" ".join([name, *(p.human_readable_name for p in arguments)])] = entry.summary
    width = max(map(len, forms))
    return "\n".join(f"  graphdbg {form:{width}}  {summary}" for form, summary in forms.items())
