"""What `compare` says of a converted file: its verdict, its tokenizer, and its worst weights."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

from ...engine.values import format_size
from .faults import show_faults
from .lines import Line, View, counted, indented, line, narrower, table
from .places import brief
from .styles import BAD, DIM, GOOD, NAME, WARNING

if TYPE_CHECKING:
    from ...debugger.results.comparison import Compared
    from ...debugger.results.conversion import ComparedConversion

_MOST_RANKED = 10  # On a terminal. A pipe gets all.


def show_conversion(result: Compared, conversion: ComparedConversion, view: View) -> list[Line]:
    lines, is_ranked = [], result.sort == "impact"
    if conversion.is_sound:
        weights = f"{conversion.weights_found:,} of {counted(conversion.weights, 'weight')}"
        lines += brief(f"no fault in the conversion: {weights} are the other side's", GOOD, view)
    if result.has_finding and not conversion.is_sound:
        lines += show_faults(result, view)
    else:
        for fault in result.faults:
            cure = f"; {fault.cure}" if fault.cure and fault.is_rounding and not is_ranked else ""
            lines += brief(fault.difference + cure, WARNING, view, 3)
    for finding in result.judgement.findings if conversion.tokens else ():
        if finding.kind == "input" and finding.message.startswith("the tokenizers"):
            lines += brief(finding.message, BAD, view, 3)
            lines += indented(brief(finding.cure or "", GOOD, narrower(view)))
    return lines + _ranking(result, conversion, view)


def _ranking(result: Compared, conversion: ComparedConversion, view: View) -> list[Line]:
    shown = conversion.ranked_weights[: result.top or (_MOST_RANKED if view.width else None)]
    rows = [((x.name, NAME), x.type, f"{'~' * x.estimated}{x.impact:.1e}") for x in shown]
    header = "weight, by impact", "type", f"{result.output} ({result.metric})"
    lines = table(rows, view, header=header, right=[2], names=[0])
    if any(weight.estimated for weight in shown):
        lines.append(line(("~ estimated from gradients; the other impacts are measured", DIM)))
    if conversion.quantize_command:
        kept, cost = len(conversion.kept_precise), format_size(conversion.added_bytes)
        lines.append(line((f"to keep the worst {kept} precise, for {cost} more:", GOOD)))
        lines += map(line, _continued(conversion.quantize_command, view.width))
    return lines


def _continued(command: str, width: int | None) -> list[str]:
    """Broken as a shell reads it, so that it can be copied from a terminal."""
    if width is None:
        return [command]
    first, *words = map(shlex.quote, shlex.split(command))
    rows = [first]
    for word in words:
        if len(rows[-1]) + len(word) + 3 <= width:
            rows[-1] += f" {word}"
        else:
            rows[-1] += " \\" if len(rows[-1]) + 2 <= width else "\\"
            rows.append(f"  {word}")
    return rows
