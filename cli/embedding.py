"""Opens the prompt from inside a user's program."""

import sys
from typing import Any

from ..debugger import Session
from ..debugger.results.short_names import shortened
from . import commands as commands  # Importing them fills the tables.
from .render.facts import show_banner
from .render.stops import show_stop
from .shell.launch import Launch
from .shell.shell import Shell
from .startup import configured_output, is_on_terminal, read_commands

_is_open = False


def debug(model: Any, inputs: Any = (), **options: Any) -> None:
    global _is_open
    if _is_open:  # The call is in the model's own `forward`, which is being recorded.
        return
    output = configured_output(as_json=False)
    shell = Shell(Launch(), output)
    _is_open = True
    try:
        shell.loaded = session = Session(model, inputs, progress=output.progress, **options)
        output.short_names = session.short_names
        output.write(show_banner(session.info_graph(), output.view))
        output.write(show_stop(shortened(session.stop, session.short_names), output.view))
        if is_on_terminal(shell):
            read_commands(shell)
        elif sys.stdin is not None:  # What follows `quit` belongs to the program, or to pdb.
            shell.execute_piped(sys.stdin)
    finally:
        _is_open = False
