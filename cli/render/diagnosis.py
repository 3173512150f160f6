"""The findings of `scan`, and the chain of `why`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from ...debugger.results.common import Caller
from ...debugger.results.scan import Finding, ScanReport
from ...debugger.tensors.nonfinite import SPELLING
from ...engine.values import format_shape
from .lines import Line, Part, View, counted, joined, line, name_between, prose
from .styles import BAD, DIM, GOOD, INF, NAN, OP, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.why import Link, Why

_INDENT = " " * 5
_MOST_FINDINGS = 6
_MOST_WARNINGS = 3
_MOST_FRAMES = 2
_MOST_LINKS = 8


def _heading(label: Part, node: str, op: str, frames: Sequence[Caller], view: View) -> Line:
    inside = " › ".join(map(str, frames[-_MOST_FRAMES:]))
    inside = inside and f"  inside {'… › ' * (len(frames) > _MOST_FRAMES)}{inside}"
    return name_between(label, (node, STRONG), line("  ", (op, OP), (inside, DIM)), view, 24)


def _detail(text: str, view: View) -> list[Line]:
    """The text under a heading, with its later lines indented further."""
    rows = prose(text, View(view.width and max(view.width - 7, 20)))
    return [line(_INDENT, "  " * bool(at), row) for at, row in enumerate(rows)]


def show_scan(scan: ScanReport, view: View) -> list[Line]:
    faults = [finding for finding in scan.findings if not finding.harmless]
    harmless = [finding for finding in scan.findings if finding.harmless]
    shown = [*faults, *harmless][: view.width and _MOST_FINDINGS]
    warnings = scan.warnings[: view.width and _MOST_WARNINGS]
    lines = [spans for found in scan.findings if found in shown for spans in _finding(found, view)]
    for warning in warnings:
        place = warning.node, warning.op, warning.frames
        lines += [_heading(("warn ", WARNING), *place, view), *_detail(warning.text, view)]
    if failure := scan.failure:
        place = failure.node, failure.op, failure.frames
        lines += [_heading(("FAIL ", BAD), *place, view), *_detail(failure.message, view)]
    hidden = len(scan.findings) + len(scan.warnings) + scan.omitted - len(shown) - len(warnings)
    if hidden:
        lines.append(line((f"… {hidden} more; --json or a pipe lists them", DIM)))
    return [*lines, _verdict(scan, len(faults), len(harmless))]


def _finding(finding: Finding, view: View) -> list[Line]:
    name = SPELLING[finding.kind]
    style = DIM if finding.harmless else NAN if finding.kind == "nan" else INF
    first = f"{', the first' * (finding.count > 1)} at {format_shape(finding.position)}"
    what = line(
        f"{'holds' if finding.constant else 'creates'} {finding.count} {name}",
        first * bool(finding.position),
        finding.text and f": {finding.text}",
        f" ({finding.repeats} times in all)" * (finding.repeats > 1 and not finding.constant),
    )
    heading = _heading((f"{name}  ", style), finding.node, finding.op, finding.frames, view)
    return [heading, line(_INDENT, what), line(_INDENT, _fate(finding))]


def _fate(finding: Finding) -> Line:
    ending = ("reaches an output", DIM if finding.harmless else BAD)
    if finding.becomes_nan_at:
        turn = f"becomes NaN at {finding.becomes_nan_at}"
        return line(turn, line(", which ", ending) if finding.reaches_output else None)
    if finding.reaches_output:
        return line(ending, (", as a mask may", DIM) if finding.harmless else None)
    return line(
        f"absorbed by {finding.absorbed_by}" if finding.absorbed_by else "reaches no output"
    )


def _verdict(scan: ScanReport, faults: int, harmless: int) -> Line:
    if scan.failure:
        headline = (f"the run fails, after {counted(faults, 'finding')}", BAD)
    elif faults:
        headline = (counted(faults, "finding"), BAD)
    else:
        headline = ("no findings" if harmless else "no NaN or Inf", GOOD)
    return joined(
        [
            line(headline, f" in {counted(scan.steps, 'step')}"),
            f"{harmless} harmless" if harmless else None,
            (counted(len(scan.warnings), "warning"), WARNING) if scan.warnings else None,
        ],
        "; ",
    )


def show_why(why: Why, view: View) -> list[Line]:
    ends = [at + 1 for at, link in enumerate(why.chain) if link.is_last]
    lines = [line((why.question, STRONG))]
    for start, end in pairwise([0, *ends]):
        lines += _trail(why.chain[start:end], view.width and _MOST_LINKS // len(ends), view)
    if why.omitted:
        lines.append(line((f"({why.omitted} more links lie between these)", DIM)))
    return lines


def _trail(chain: Sequence[Link], room: int | None, view: View) -> list[Line]:
    """One chain of links. Nodes that only pass a value on are folded, and about `room` shown."""
    blocks: list[list[Line]] = []
    for passes_on, group in groupby(chain, lambda link: link.passes_on):
        links = list(group)
        kept = int(not blocks)
        if not passes_on or len(links) - kept < 2:
            kept = len(links)
        blocks += [_link(link, view) for link in links[:kept]]
        if folded := links[kept:]:
            blocks.append([_folded(folded, view)])
    if room and len(blocks) > room + 1:
        hidden = f"┆ … {len(blocks) - room} more; --json or a pipe lists them"
        blocks[room // 2 : -room // 2] = [[line((hidden, DIM))]]
    return [spans for block in blocks for spans in block]


def _link(link: Link, view: View) -> list[Line]:
    heading = _heading(("← ", DIM), link.node, link.op, link.frames, view)
    return [heading, *[spans for part in link.text.split("; ") for spans in _detail(part, view)]]


def _folded(links: Sequence[Link], view: View) -> Line:
    front = f"┆ passed on by {len(links)} nodes, back to ", DIM
    return name_between(front, (links[-1].node, DIM), None, view, 0)
