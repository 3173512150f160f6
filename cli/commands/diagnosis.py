"""Finding where a NaN, an infinity or a wrong size comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.results.scan import ScanReport
from ..render.diagnosis import show_scan, show_why
from ..shell.arguments import nothing
from ..shell.table import command

if TYPE_CHECKING:
    from ...debugger.results.why import Why
    from ..shell.shell import Shell


@command("scan", "Diagnose", show_scan, example="scan")
def scan(shell: Shell, text: str) -> ScanReport:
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
