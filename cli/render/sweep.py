"""The groups of failures that a sweep found, and the tensors that come nearest to their limits."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from .lines import (
    Line,
    View,
    counted,
    duration,
    indented,
    joined,
    line,
    narrower,
    prose,
    table,
    wrapped,
)
from .styles import BAD, DIM, GOOD, INF, NAME, NAN, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.sweep import Boundary, FailureGroup, Swept, TensorRange

_MOST_GROUPS = 10  # On a terminal. A pipe gets all.
_MOST_RANGES = 5
_NEAR = 0.5
_LEAST_SHOWN = 0.0005  # Any less would read 0.0%.
_MASK_BELOW = {"float16": -65000}  # A mask is made of the lowest number of its dtype.
_WIDE_MASK_BELOW = -1e30
_KINDS = {"nan": ("NaN", NAN), "inf": ("Inf", INF)}


def show_sweep(result: Swept, view: View) -> list[Line]:
    lines = _limits(result.ranges, view)
    shown = result.groups[:_MOST_GROUPS] if view.width else result.groups
    lines += [row for group in shown for row in _group(group, view)]
    if hidden := len(result.groups) - len(shown):
        lines.append(line((f"and {counted(hidden, 'smaller group')}; --json lists all", DIM)))
    if samples := result.samples:
        errors = f"median {samples.median:.3g}, worst {samples.worst:.3g} for {samples.worst_input}"
        if samples.agreement is not None:
            errors += f"; the top class agrees in {samples.agreement:.1%}"
        lead = f"the output's error ({samples.metric}): "
        lines += wrapped(line((lead, DIM), errors), view.width)
    for note in result.notes:
        lines += prose(note, view, WARNING)
    if result.files:
        lines += wrapped(line(("wrote ", DIM), ", ".join(result.files)), view.width)
    inputs = counted(result.inputs, "input")
    verdict = f"{result.failed:,} of {inputs} failed" if result.failed else f"{inputs} passed"
    resumed = f", {result.resumed:,} done earlier" if result.resumed else ""
    stopped = ("interrupted: ", WARNING) if result.interrupted else None
    facts = f"  {duration(result.seconds)}{resumed}", DIM
    return [*lines, line(stopped, (verdict, BAD if result.failed else GOOD), facts)]


def _group(group: FailureGroup, view: View) -> list[Line]:
    kind = _KINDS.get(group.kind, (group.kind, BAD))
    count = counted(group.count, "input"), STRONG
    title = joined([kind, group.node and (group.node, NAME), group.op and (group.op, OP), count])
    lead = f"{'the smallest, ' * (group.count > 1)}{group.smallest}"
    details = prose(f"{lead}: {group.message}", narrower(view), max_lines=4)
    details += [line((_boundary(boundary), WARNING)) for boundary in group.boundaries]
    if group.command and group.kind != "unreadable":
        details += _command(group.command, narrower(view))
    return [title, *indented(details)]


def _command(command: str, view: View) -> list[Line]:
    """Broken before options, with a shell's backslashes, so that it can still be copied."""
    rows = [""]
    for piece in re.split(r"(?= --?[a-z]+ )", command):
        is_in_quotes = rows[-1].replace('"\'"', "").count("'") % 2
        if view.width and rows[-1] and not is_in_quotes and len(rows[-1] + piece) > view.width - 2:
            rows[-1:] = [f"{rows[-1]} \\", " "]
        rows[-1] += piece
    return [line((row, DIM)) for row in rows]


def _boundary(boundary: Boundary) -> str:
    dim, passes, fails = boundary.dim, boundary.passes, boundary.fails
    if not boundary.is_sharp:
        return f"fails at {dim}={fails} and not at {passes}, but the size alone does not decide it"
    return f"fails {'from' if fails > passes else 'up to'} {dim}={fails}, and not at {passes}"


def _limits(ranges: tuple[TensorRange, ...], view: View) -> list[Line]:
    plain = [row for row in ranges if row.min >= _MASK_BELOW.get(row.dtype, _WIDE_MASK_BELOW)]
    masks = len(ranges) - len(plain)
    aside = f", less {counted(masks, 'tensor')} with a mask" if masks else ""
    halves = [(row.float16_share, row) for row in plain if row.float16_share is not None]
    quantised = [(row.quantiser_share, row) for row in ranges if row.quantiser_share is not None]
    return [
        *_nearest(f"nearest to float16's limit{aside}", halves, view),
        *_nearest("nearest to their quantiser's limit", quantised, view),
    ]


def _nearest(title: str, shares: list[tuple[float, TensorRange]], view: View) -> list[Line]:
    # A tensor that is only reshaped has the range of the one before it.
    distinct = {(row.min, row.max): (share, row) for share, row in reversed(shares)}
    ranked = sorted(distinct.values(), key=lambda pair: -pair[0])[:_MOST_RANGES]
    ranked = [(share, row) for share, row in ranked if share >= _LEAST_SHOWN]
    rows = [
        [
            (row.tensor, NAME),
            f"{row.min:.{view.precision}g}",
            f"{row.max:.{view.precision}g}",
            (_share(share), BAD if share > 1 else WARNING if share > _NEAR else DIM),
        ]
        for share, row in ranked
    ]
    header = ["tensor", "min", "max", "of the limit"]
    body = table(rows, narrower(view), header=header, right=[1, 2, 3], names=[0])
    return [line((title, DIM)), *indented(body)] if rows else []


def _share(share: float) -> str:
    return f"{share:.3g}x" if share >= 10 else f"{share:.1%}"
