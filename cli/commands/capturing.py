"""`graphdbg exec`."""

import shutil
import signal
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from ...debugger.history.checkpoints import parse_size
from ...engine.errors import GraphdbgError
from ..output.json_data import JsonData
from ..output.replies import Reply
from ..output.streams import JsonOutput
from ..render.capture import show_fault, show_kept
from ..render.lines import View
from ..shell.arrival import go_to_fault
from ..shell.shell import EXIT_BAD_INPUT, EXIT_FINDING, guarded
from ..startup import (
    SESSION_OPTIONS,
    configured_output,
    read_commands,
    start_shell,
    with_options,
)
from ..subcommands import output_folder, subcommand

_SIGNALLED = 128  # A shell adds the signal's number to this.
_ASKED_TO_END = (1, signal.SIGINT, signal.SIGTERM)  # Windows has no name for SIGHUP.
_STOPS = {"nan": ["nan"], "inf": ["inf", "-inf"], "error": ["error"]}


def _stops(_: object, __: object, text: str | None) -> list[str]:
    if text is None:
        return ["nan", "inf"]
    words = [word.strip().lower() for word in text.split(",")]
    if not set(words) <= _STOPS.keys():
        raise click.BadParameter(f"give some of nan, inf and error, with commas, not {text!r}")
    return [stop for word in words for stop in _STOPS[word]]


def _condition(_: object, __: object, text: str | None) -> str | None:
    try:
        compile(text.strip() if text is not None else "0", "--when", "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise click.BadParameter('give a Python expression, such as "loss > 100"') from None
    return text and text.strip()


def _python_arguments(script: str, is_module: bool) -> list[str]:
    """A command of this Python's, such as torchrun, is a script too."""
    if is_module or Path(script).exists():
        return ["-m" if is_module else "--", script]
    if command := shutil.which(script, path=sysconfig.get_path("scripts")):
        return ["--", command]
    raise GraphdbgError(f"{script}: no such file; give a Python script, or -m and a module")


@subcommand("catch the bad call or training step in a program", rank=24)
@with_options(*SESSION_OPTIONS)
@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("script", metavar="SCRIPT.py")
@click.argument("arguments", nargs=-1, metavar="[ARG...]", type=click.UNPROCESSED)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as for `python -m`.")
@click.option(
    "--out",
    callback=output_folder,
    default="graphdbg-capture",
    show_default=True,
    metavar="DIR",
    help="Keep it here.",
)
@click.option(
    "--stop-on",
    "stops_on",
    callback=_stops,
    metavar="nan,inf,error",
    help="What to stop at. By default an output's -inf passes, as does a handled error.",
)
@click.option(
    "--when",
    callback=_condition,
    metavar="EXPR",
    help='Also stop training at a step where this holds, such as "loss > 100".',
)
@click.option(
    "--no-copy",
    is_flag=True,
    help="Keep no copy of the weights in training. A bad update then cannot be replayed.",
)
@click.option("--all", "keeps_all", is_flag=True, help="Keep every call, and run to the end.")
@click.option(
    "--max-size", default="1GB", show_default=True, metavar="SIZE", help="How much --all keeps."
)
@click.option("--batch", is_flag=True, help="Do not open the debugger.")
def exec_(
    script: str,
    arguments: tuple[str, ...],
    is_module: bool,
    out: Path,
    stops_on: list[str],
    when: str | None,
    no_copy: bool,
    keeps_all: bool,
    max_size: str,
    batch: bool,
    **options: Any,
) -> int:
    """Run a Python program, and stop it at the first call of onnxruntime or LiteRT, or step of
    PyTorch training, that fails or gives NaN or Inf.

    On a terminal the debugger then opens at the node at fault, as `graphdbg DIR` does later.
    Exits 1 if a fault is caught, and else as the program does. Options go before SCRIPT; the usual
    ones are for the debugger.
    """
    from ...debugger.capture.running import Watching, watch_program

    def watch() -> Any:
        watching = Watching(keeps_all, parse_size(max_size), stops_on, when, not no_copy)
        return watch_program([*_python_arguments(script, is_module), *arguments], out, watching)

    output = configured_output(options["as_json"], options["skips_config"])
    watched, error = guarded(watch)
    if error:
        output.reply(Reply("exec", error=error))
        return EXIT_BAD_INPUT
    view = output.view if sys.stderr.isatty() else View()
    first = next(iter(watched.captures), None)
    can_prompt = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty() and not options["as_json"]
    if can_prompt and not batch and first and first.caught and first.model:
        output.write(show_kept(watched, view))
        _debug(first.folder, options)
        return EXIT_FINDING
    output.write([*show_fault(watched, view), *show_kept(watched, view)], sys.stderr)
    if isinstance(output, JsonOutput):
        output.emit({"command": "exec", "ok": True} | JsonData()(watched))
    if watched.has_finding:
        return EXIT_FINDING
    code = watched.exit_code
    if code < 0 and -code not in _ASKED_TO_END:
        clue = "the last call kept may be the cause" if first else "--all keeps each call first"
        output.warn(f"the program died: {signal.strsignal(-code)}; {clue}")
    return code if code >= 0 else _SIGNALLED - code


def _debug(folder: Path, options: dict[str, Any]) -> None:
    with suppress(click.exceptions.Exit):  # It has said why the model does not open here either.
        shell = start_shell(model=str(folder), **options)
        shell.output.write(go_to_fault(shell))
        read_commands(shell)
