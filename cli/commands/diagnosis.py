"""Finding where a NaN, an infinity or a wrong size comes from."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...debugger.results.scan import ScanReport
from ..language.table import command
from ..language.usage import Parameter
from ..render.diagnosis import show_scan, show_why
from ..shell.shell import Shell
from ..subcommands import also_subcommand

if TYPE_CHECKING:
    from ...debugger.results.why import Why

_FAIL_ON = Parameter("[--fail-on any|harm]", "With harm, pass what does not change the outputs.")


@also_subcommand(
    "find where NaN and Inf are created",
    "Run MODEL and list where NaN and Inf are created. Exits 1 on a finding.",
    rank=20,
)
@command("scan", "Diagnose", show_scan, _FAIL_ON)
def scan(shell: Shell, **options: str) -> ScanReport:
    """Run the whole graph and list where NaN and Inf come from.

    Each node that creates one is listed, and each constant, weight or input that holds one, with
    whether it reaches an output or which node absorbs it. Like findings are grouped, and those
    that change the outputs come first. It also warns of float16 values near the limit, epsilons
    flushed to zero, integer casts that wrap and saturated quantisation. The position stays.
    """
    return shell.session.scan(**options)


@command("why", "Diagnose", show_why, usage="[EXPR]", example="why $out[0, 0]")
def why(shell: Shell, expression: str = "") -> Why:
    """Follow an element or a size back to its origin.

    A NaN or an Inf is followed to the node that created it, and on to where an infinite operand
    came from; so is a zero that an Inf caused. An integer, or a size such as $in1.shape[1], is
    followed to an input, a constant or a Slice that clamped it. Any other number is shown with
    its operands. A whole tensor means its first NaN or Inf. With no argument it asks about the
    index or the sizes that a node failed on, or else about $out.
    """
    return shell.session.why(expression)
