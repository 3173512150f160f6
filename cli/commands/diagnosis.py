"""Finding where a NaN, an infinity or a wrong size comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.diagnose.scan.scanner import Scan
from ..arguments import nothing
from ..render.diagnosis import show_scan, show_why
from ..table import command

if TYPE_CHECKING:
    from ...debugger.diagnose.why.questions import Why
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


@command(
    "why", "Diagnose", show_why, usage="[EXPR]", completes="expression", example="why $out[0, 0]"
)
def why(shell: Shell, text: str) -> Why:
    """Follow an element or a size back to its origin.

    A NaN or an Inf is followed to the node that created it, and on to where an infinite operand
    came from. An integer, or a size such as $in1.shape[1], is followed to an input, a constant or
    a Slice that clamped it. Any other number is shown with its operands. A whole tensor means its
    first NaN or Inf. With no argument it asks about the index or the sizes that a node failed on,
    or else about $out.
    """
    return shell.session.why(text)
