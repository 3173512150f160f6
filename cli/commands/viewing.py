"""The graph in a browser: live, or as a file to share."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ...debugger.lookup.names import unquoted
from ..language.table import command
from ..language.usage import Parameter, Usage
from ..render.page import show_address, show_report
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.page import Report

_WORDS = ("onnxruntime", "uncached")
_REPORT = Usage(
    Parameter("[FILE]", prompt_only=True),
    Parameter("[-o FILE]", "The HTML file to write; by default report.html.", name="out"),
    Parameter(
        "[--against OTHER]",
        "Also compare with a model, `onnxruntime`, or a file of tensors.",
        like="MODEL",
        also=_WORDS,
    ),
    Parameter("[--other-input FILE]...", "As -i, for OTHER alone; repeatable.", name="own"),
    Parameter("[--causal]", "No position may depend on later ones, as for `diagnose`."),
)


@command("view", "Graph", show_address, Usage("[--port N]"), key="url", recorded=False)
def view(shell: Shell, port: int | None = None) -> str:
    """Open a page that follows this session.

    It opens on what `diagnose` finds, with the graph coloured by what goes wrong, and shows the
    last `compare` and `why`. Its buttons run commands here. It is served on 127.0.0.1, at an
    address with a secret in it, until graphdbg exits. --port fixes the port, for a tunnel.
    """
    from ..page.follower import Follower
    from ..page.server import PageServer

    running = shell.server
    if running is None or port not in (None, running.port):
        shell.server = PageServer(running.follower if running else Follower(shell), port or 0)
        if running:
            running.close()
    if _has_desktop():
        import threading
        import webbrowser

        threading.Thread(target=webbrowser.open, args=[shell.server.doorway()], daemon=True).start()
    return shell.server.url


def _has_desktop() -> bool:
    """Without one, Python would start a text browser on top of the prompt."""
    has_screen = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    return sys.stdout.isatty() and (has_screen or sys.platform in ("darwin", "win32"))


@also_subcommand(
    "write the findings as one HTML page",
    "Diagnose MODEL and write a page that shows its graph and the findings. It works offline, and "
    "holds no weights.\n\nExits 1 on a finding; the file is still written.",
    rank=45,
)
@command("report", "Diagnose", show_report, _REPORT, example="report mlp.html", recorded=False)
def report(
    shell: Shell,
    file: str = "report.html",
    *,
    out: str = "",
    against: str | None = None,
    own: Sequence[str] = (),
    causal: bool = False,
) -> Report:
    """Write the page of `view` as one file to share.

    It opens on what `diagnose` finds, with each cure and command. It works offline, and holds
    statistics and small pictures, but no weights, given texts or folders. It shows the last
    `compare` and `why`; --against compares with OTHER first. Edits are named on the page.
    """
    is_file = against is not None and against.lower() not in _WORDS
    other = shell.path_to_read(against) if against and is_file else against
    path = shell.path_to_write(out or file)
    return shell.session.report(
        path,
        other,
        other_inputs=[*map(unquoted, own)],
        showing=shell.findings.values(),
        causal=causal,
        capture=shell.capture,
    )
