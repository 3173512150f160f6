"""The findings of `scan`, and the chain of `why`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

from ...debugger.results.common import Caller
from ...debugger.results.judgement import Finding
from ...debugger.results.scan import Hazard, Nonfinite, NonfiniteGroup, ScanReport
from ...debugger.tensors.nonfinite import SPELLING
from ...engine.ir.origin import Source
from ...engine.values import format_shape
from .lines import Line, Part, View, counted, cut, joined, line, name_between, prose
from .styles import BAD, DIM, GOOD, INF, NAME, NAN, OP, STRONG, WARNING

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


def _in_python(variable: str | None, source: Source | None) -> Line:
    return line(source and (f"  {source}", DIM), variable and (f"  {variable}", NAME))


def _detail(text: str, view: View) -> list[Line]:
    """The text under a heading, with its later lines indented further."""
    rows = prose(text, View(view.width and max(view.width - 7, 20)))
    return [line(_INDENT, "  " * bool(at), row) for at, row in enumerate(rows)]


def show_scan(scan: ScanReport, view: View) -> list[Line]:
    """A terminal gets the first of each group. A pipe also gets the names of the others."""
    alike: dict[tuple[str, str], list[Hazard]] = {}
    for warning in scan.warnings:
        alike.setdefault((warning.kind, warning.op), []).append(warning)
    groups = scan.groups[: view.width and _MOST_FINDINGS]
    warned = list(alike.values())[: view.width and _MOST_WARNINGS]
    lines = [spans for group in groups for spans in _group(group, view)]
    for first, *others in warned:
        heading = _heading(("warn ", WARNING), first.node, first.op, first.frames, view)
        lines += [heading, *_detail(first.text, view), *_likewise([w.node for w in others], view)]
    if failure := scan.failure:
        place = failure.node, failure.op, failure.frames
        lines.append(line(_heading(("FAIL ", BAD), *place, view), _in_python(None, failure.source)))
        lines += _detail(failure.message, view)
    for doubt in _doubts(scan):
        lines.append(line(("DIFF ", BAD), (doubt.headline.lower(), STRONG)))
        lines += [*_detail(doubt.message, view), *_detail(doubt.cure or "", view)]
    if hidden := len(scan.groups) + len(alike) - len(groups) - len(warned):
        lines.append(line((f"… {hidden} more; --json or a pipe lists them", DIM)))
    return [*lines, _verdict(scan)]


def _doubts(scan: ScanReport) -> list[Finding]:
    return [finding for finding in scan.judgement.findings if finding.kind == "diverge"]


def _group(group: NonfiniteGroup, view: View) -> list[Line]:
    first, name = group.first, SPELLING[group.kind]
    label = f"{name}  ", DIM if not group.harmful else NAN if group.kind == "nan" else INF
    heading = _heading(label, first.node, first.op, first.frames, view)
    position = f"{', the first' * (first.count > 1)} at {format_shape(first.position)}"
    what = line(
        f"{first.node} " * (group.count > 1),
        f"{'holds' if first.constant else 'creates'} {first.count} {name}",
        position * bool(first.position),
        first.text and f": {first.text}",
        f" ({first.repeats} times in all)" * (first.repeats > 1 and not first.constant),
    )
    if group.count > 1:
        where = group.module and line((" in ", DIM), (group.module, STRONG))
        heading = line(label, (f"{group.count} ", STRONG), (group.op, OP), where)
    heading = line(heading, _in_python(first.variable, first.source))
    others = _likewise(group.nodes[1:], view) if view.width is None else []
    return [heading, line(_INDENT, what), line(_INDENT, _fate(first)), *others]


def _likewise(nodes: Sequence[str], view: View) -> list[Line]:
    named = f"{len(nodes)} more" if view.width else ", ".join(nodes)
    return [line(_INDENT, (f"likewise {named}", DIM))] if nodes else []


def _fate(finding: Nonfinite) -> Line:
    ending = ("reaches an output", DIM if finding.harmless else BAD)
    turn = finding.becomes_nan_at and f"becomes NaN at {finding.becomes_nan_at}"
    if finding.reaches_output:
        mask = (", as a mask may", DIM) if finding.harmless else None
        return line(turn and f"{turn}, which ", ending, mask)
    fate = turn or (finding.absorbed_by and f"absorbed by {finding.absorbed_by}")
    if finding.harmless or finding.constant:
        return line(fate or "reaches no output")
    if finding.harmful:
        return line(fate or "stays inside", ", but ", ("it changes the outputs", BAD))
    return line(fate and f"{fate}, and ", ("the outputs are the same without it", DIM))


def _verdict(scan: ScanReport) -> Line:
    harmless = sum(group.count for group in scan.groups if group.first.harmless)
    faults = sum(group.count for group in scan.groups) - harmless
    harmful = sum(group.count for group in scan.groups if group.harmful)
    if _doubts(scan):
        headline = (f"a wrong recording, with {counted(faults, 'finding')}", BAD)
    elif scan.failure:
        headline = (f"the run fails, after {counted(faults, 'finding')}", BAD)
    elif faults:
        headline = (counted(faults, "finding"), BAD if harmful else WARNING)
    else:
        headline = ("no findings" if harmless else "no NaN or Inf", GOOD)
    return joined(
        [
            line(headline, f" in {counted(scan.steps, 'step')}"),
            f"{harmful or 'none'} harmful" if harmful < faults else None,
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
    heading = cut(line(heading, _in_python(link.variable, link.source)), view.width)
    return [heading, *[spans for part in link.text.split("; ") for spans in _detail(part, view)]]


def _folded(links: Sequence[Link], view: View) -> Line:
    front = f"┆ passed on by {len(links)} nodes, back to ", DIM
    return name_between(front, (links[-1].node, DIM), None, view, 0)
