"""Finding where a NaN, an infinity or a wrong size comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.diagnose.scan import Scan
from ..arguments import nothing
from ..render.diagnosis import show_scan
from ..table import command

if TYPE_CHECKING:
    from ..shell import Shell


@command("scan", "Diagnose", show_scan, example="scan")
def scan(shell: Shell, text: str) -> Scan:
    """Run the whole graph and list where NaN and Inf come from.

    Each node that creates one is listed, and each constant, weight or input that holds one, with
    whether it reaches an output or which node absorbs it. It also warns of float16 values near
    the limit, epsilons flushed to zero, integer casts that wrap and saturated quantisation. The
    position stays as it is.
    """
    nothing(text)
    return shell.session.scan()
