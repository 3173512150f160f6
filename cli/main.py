"""The `graphdbg` command: opens a model for debugging, or hands over to a subcommand."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ..engine.errors import GraphdbgError, did_you_mean
from ..sample_graphs import samples
from . import commands as commands  # Importing them fills the tables.
from .config import Config
from .output.replies import Reply
from .render.lines import line
from .render.styles import DIM
from .shell.arrival import go_to_fault
from .shell.shell import EXIT_BAD_INPUT
from .startup import (
    SESSION_OPTIONS,
    GdbOption,
    choose_output,
    is_on_terminal,
    read_commands,
    start_shell,
    with_options,
)
from .subcommands import SUBCOMMANDS, list_subcommands

_EPILOG = f"""\b
Other forms, each with a --help of its own:
{list_subcommands()}

Exit codes: 0 all is well, 1 a finding, 2 bad usage or input."""

_FIRST_HINT = "`diagnose` looks for what is wrong. Type `help` for the commands. Tab completes."


class _InOrder(click.Command):
    """Merges the values of -ex and -x in the order given, which click alone does not keep.

    They go to the context's `meta["first"]`: a command as a string, and a script as a path.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        queues = {name: iter(values.get(name) or ()) for name in ("lines", "scripts")}
        ctx.meta["first"] = [
            (Path if option.name == "scripts" else str)(next(queues[option.name]))
            for option in order
            if option.name in queues
        ]
        return super().parse_args(ctx, args)


_run_first = partial(click.option, cls=GdbOption, multiple=True)


@click.version_option(None, "--version", "-version", cls=GdbOption, package_name="graphdbg")
@with_options(*SESSION_OPTIONS)
@click.command(cls=_InOrder, epilog=_EPILOG)
@click.argument("model", required=False)
@_run_first(
    *("-ex", "--ex", "-eval-command", "--eval-command", "lines"),
    metavar="COMMAND",
    help="Run this command first; repeatable.",
)
@_run_first(
    *("-x", "--x", "-command", "--command", "scripts"),
    metavar="SCRIPT",
    help="Run this file of commands first; repeatable.",
)
@click.option("--batch", "-batch", cls=GdbOption, is_flag=True, help="Exit after -ex and -x.")
@click.option("--echo", is_flag=True, help="Show each command that was not typed at the prompt.")
def debug(lines: object, scripts: object, batch: bool, echo: bool, **options: Any) -> int:
    """gdb and rr for tensor graphs.

    If a model is wrong, start with `graphdbg diagnose MODEL`. Without a subcommand it opens MODEL
    at a prompt, to step through.

    MODEL is an .onnx, .pt2, .tflite or .gguf file; FILE.py:NAME, a function that returns a PyTorch
    module and its inputs; a .json graph or a .gir program; a sample's name; or a folder that
    `exec` or `repro` has written.
    """
    shell = start_shell(**options)
    output, first = shell.output, click.get_current_context().meta["first"]
    has_prompt = not batch and sys.stdin is not None and sys.stdin.isatty()
    # On a terminal the model is looked over once the prompt shows, so that nobody waits for that.
    shell.owes_alert = has_prompt and not first and is_on_terminal(shell)
    if not shell.owes_alert:
        output.write(shell.alert())
    if has_prompt and not options["quiet"]:
        output.write([line((_FIRST_HINT, DIM))])
    if shell.capture or (has_prompt and shell.loaded and not first):
        output.write(go_to_fault(shell))
    shell.echoes = echo
    went_well = all(shell.has_quit or shell.execute_argument(given) for given in first)
    if not went_well and not has_prompt:
        return EXIT_BAD_INPUT
    if not batch:
        read_commands(shell)
    return shell.exit_code


def _refuse_misspelt_subcommand(word: str) -> None:
    """It would be taken for MODEL, and the model for one argument too many."""
    if not word.isalpha() or Path(word).exists() or word.lower() in samples():
        return
    if word == "check":
        raise click.UsageError("there is no `check`; `graphdbg diagnose MODEL` runs every check")
    if not did_you_mean(word, samples()) and (hint := did_you_mean(word, SUBCOMMANDS)):
        raise click.UsageError(f"there is no subcommand or file {word}{hint}")


def run(arguments: Sequence[str]) -> int:
    """Runs a command line, and gives its exit code."""
    # --json may stand before a subcommand's name.
    word = next((word for word in arguments if word != "--json"), "")
    chosen, name, rest = debug, "graphdbg", list(arguments)
    if word in SUBCOMMANDS:
        chosen, name = SUBCOMMANDS[word].parser, f"graphdbg {word}"
        rest.remove(word)
    try:
        if chosen is debug:
            _refuse_misspelt_subcommand(word)
        with chosen.make_context(
            name, rest, help_option_names=["-h", "-help", "--help"]
        ) as context:
            return chosen.invoke(context)
    except click.exceptions.Exit as end:
        return end.exit_code
    except click.ClickException as error:
        reply = Reply(name, error=GraphdbgError(f"{error.format_message()} (see {name} --help)"))
        choose_output(Config(), as_json="--json" in arguments).reply(reply)
        return EXIT_BAD_INPUT
