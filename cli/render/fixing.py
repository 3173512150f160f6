"""What `fix` wrote: its error, size and time beside the other two models', and its cures."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .lines import Line, Part, View, counted, indented, line, narrower, prose, table, wrapped
from .styles import BAD, DIM, GOOD, NAME, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.fixing import Fixed, Restored, Tradeoff

_MOST_ROWS = 8  # Of cures.
_MOST_TRIED = 3
_MOST_FINDINGS = 4
_INDEX = re.compile(r"(?<![a-zA-Z\d])\d+(?![a-zA-Z\d])")  # Of a block among its like.


def show_fixed(result: Fixed, view: View) -> list[Line]:
    verdict = ("goal reached", GOOD) if result.reached else ("goal not reached", BAD)
    summary = result.summary if result.reached else re.sub("^but", "and", result.summary)
    lines = wrapped(line(verdict, f", {summary}"), view.width)
    lines += prose(f"goal: {result.goal}", view, DIM)
    lines += indented(_figures(result, narrower(view)))
    lines += _samples(result, view) + _cures(result, view)
    lines += [line(("wrote ", DIM), (file, NAME)) for file in result.files]
    for finding in result.judgement.findings[:_MOST_FINDINGS]:
        lines += prose(f"{finding.headline}: {finding.message}", view, BAD, max_lines=3)
    for note in result.notes:
        lines += prose(note, view, WARNING)
    return lines


def _figures(result: Fixed, view: View) -> list[Line]:
    def row(title: Part, error: float, size: float, time: float | None) -> list[Part]:
        judged = f"{error:.3g}", GOOD if error <= result.target else BAD
        return [title, judged, f"{size:.2f}", "" if time is None else f"{time:.2f}"]

    def tried(title: str, point: Tradeoff) -> list[Part]:
        return row((title, DIM), point.error, point.size, point.time)

    worst = result.samples.worst if result.samples else result.error_after
    rows = [
        row(("original", DIM), 0, 1, None if result.time is None else 1),
        tried("converted", result.converted),
        row(("written", STRONG), worst, result.size, result.time),
    ]
    if result.trade:
        rows.append(tried("small and fast", result.trade))
    if not result.reached:
        better = [point for point in result.tradeoffs if point.error < result.converted.error]
        better = [point for point in better if point.weight_bytes != result.bytes_after]
        stride = max(1, -(-len(better) // _MOST_TRIED))
        rows += [tried("also tried", point) for point in better[::-stride][::-1]]
    return table(
        rows, view, header=["", "worst error", "relative size", "relative time"], right=[1, 2, 3]
    )


def _samples(result: Fixed, view: View) -> list[Line]:
    if (samples := result.samples) is None or samples.count < 2:
        return []
    text = f"{counted(samples.count, 'sample')}, {result.held_back} held back: "
    text += f"the median error is {samples.median:.3g}, and the worst is {samples.worst_input}"
    if samples.agreement is not None and result.metric not in ("l2", "cosine"):
        text += f"; the top class agrees in {samples.agreement:.1%}"
    return prose(text, view)


def _cures(result: Fixed, view: View) -> list[Line]:
    if not result.restored:
        return [line(("nothing was restored", DIM))]
    depth = max(node.module.count(".") for node in result.restored) + 1
    while len(rows := _by_module(result.restored, depth)) > _MOST_ROWS and depth > 1:
        depth -= 1
    is_anew = any(node.settings for node in result.restored)
    done = "quantised anew from the original" if is_anew else "restored"
    title = f"{counted(len(result.restored), 'node')} {done}; --json has the list and the settings"
    more = [line((f"and {len(rows) - _MOST_ROWS} more", DIM))] * (len(rows) > _MOST_ROWS)
    shown = table(rows[:_MOST_ROWS], narrower(view), right=[0], names=[1])
    return [*prose(title, view, DIM), *indented([*shown, *more])]


def _by_module(restored: Sequence[Restored], depth: int) -> list[list[Part]]:
    """Like blocks share a row, as in `layer.*.ffn`. Nodes restored together go with the first."""
    firsts: dict[int, Restored] = {}
    groups: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    for node in restored:
        first = node if node.settings else firsts.setdefault(node.group, node)
        place = ".".join(first.module.split(".")[:depth])
        place = place or (first.tensor if first.op.endswith("uantizeLinear") else first.node)
        reason = "" if node.settings else f": {first.reason}"
        groups[_INDEX.sub("*", place), first.cure].append((place, reason))
    rows: list[list[Part]] = []
    for (pattern, cure), members in groups.items():
        place, reason = members[0]
        name = place if all(other == place for other, _ in members) else pattern
        rows.append([str(len(members)), (name, STRONG), line(cure, (reason, DIM))])
    return rows
