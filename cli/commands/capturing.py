"""`graphdbg exec`."""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from ...debugger.history.checkpoints import parse_size
from ...engine.errors import GraphdbgError
from ..render.capture import show_capture, show_kept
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


@subcommand("catch the bad call in a program", rank=24)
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
    keeps_all: bool,
    max_size: str,
    batch: bool,
    **options: Any,
) -> int:
    """Run a Python program, and keep its first onnxruntime call that fails or gives NaN or Inf.

    That ends the program. On a terminal the debugger then opens at the node at fault, as
    `graphdbg DIR` does later. Exits 1 if a call is caught, and else as the program does.
    Options go before SCRIPT; the usual ones are for the debugger.
    """
    from ...debugger.capture.running import watch_program

    def watch() -> Any:
        if not is_module and not Path(script).exists():
            raise GraphdbgError(f"{script}: no such file; give a Python script, or -m and a module")
        program = ["-m" if is_module else "--", script, *arguments]
        return watch_program(program, out, keeps_all, parse_size(max_size))

    output = configured_output(options["as_json"], options["skips_config"])
    watched, error = guarded(watch)
    if error:
        output.error(str(error))
        return EXIT_BAD_INPUT
    first = next(iter(watched.captures), None)
    view = output.view if sys.stderr.isatty() else View()
    if first is None or first.caught is None:
        output.write(show_kept(watched, view), sys.stderr)
        code = watched.exit_code
        if code < 0 and -code not in (signal.SIGINT, signal.SIGTERM):
            clue = "the last call kept may be the cause" if first else "--all keeps each call first"
            output.warn(f"the program died: {signal.strsignal(-code)}; {clue}")
        return code if code >= 0 else _SIGNALLED - code
    if (
        batch
        or options["as_json"]
        or not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    ):
        output.write([*show_capture(first, view), *show_kept(watched, view)], sys.stderr)
        return EXIT_FINDING
    output.write(show_kept(watched, view))
    try:
        shell = start_shell(model=str(first.folder), **options)
    except click.exceptions.Exit:  # It has said why the model does not open here either.
        return EXIT_FINDING
    shell.output.write(go_to_fault(shell))
    read_commands(shell)
    return EXIT_FINDING
