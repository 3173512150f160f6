"""`graphdbg replay`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ...engine import kernel_set
from ...engine.formats.python_files import split_entry
from ...engine.storage.user_code import trusting_only
from ..output.replies import Reply
from ..render.stops import show_stop
from ..shell.launch import Launch
from ..shell.shell import EXIT_BAD_INPUT, EXIT_FINDING, Shell, guarded
from ..startup import JSON_OPTION, OPS_OPTION, configured_output, read_commands, with_options
from ..subcommands import subcommand


@subcommand("run a recording again and verify it", rank=90)
@with_options(OPS_OPTION, JSON_OPTION)
@click.command()
@click.argument("recording", type=Path)
@click.option(
    "--rtol", type=click.FloatRange(0), default=0, help="Let numbers differ by this share."
)
@click.option("--interactive", is_flag=True, help="End at the prompt.")
@click.option(
    "--allow-write", is_flag=True, help="Let its commands write the files that they name."
)
@click.option(
    "--trust",
    multiple=True,
    type=Path,
    metavar="FILE.py",
    help="Let it run this Python file; repeatable.",
)
def replay(
    recording: Path, interactive: bool, as_json: bool, trust: Sequence[Path], **options: Any
) -> int:
    """Run a recording again. Exits 1 at the first command whose result differs.

    It runs only the Python files named here, and writes no file unless allowed.
    """
    from ..recording.replay import replay_recording

    # The recording's kernels serve to the end of this command, its prompt included.
    click.get_current_context().call_on_close(
        partial(kernel_set.use_compiled, kernel_set.is_compiled)
    )
    shell = Shell(Launch(), configured_output(as_json))
    with trusting_only([*(split_entry(file)[0] for file in trust), *map(Path, options["ops"])]):
        agrees, error = guarded(lambda: replay_recording(shell, recording, **options))
    if error:
        shell.output.reply(Reply(f"replay {recording}", error=error))
        return EXIT_BAD_INPUT
    if interactive:
        if shell.loaded:
            shell.output.write(show_stop(shell.session.stop, shell.output.view))
        read_commands(shell)
    if shell.has_lost_data:
        return EXIT_BAD_INPUT
    return 0 if agrees else EXIT_FINDING
