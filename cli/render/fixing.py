"""What `fix` wrote: its error, size and time beside the other two models', and its cures."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
    verdict = ("reached", GOOD) if result.reached else ("not reached", BAD)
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
        rows.append(tried("best trade", result.trade))
    if not result.reached:
        better = [point for point in result.tradeoffs if point.error < result.converted.error]
        stride = max(1, -(-len(better) // _MOST_TRIED))
        rows += [tried("also tried", point) for point in better[::-stride][::-1]]
    return table(rows, view, header=["", "worst error", "size", "time"], right=[1, 2, 3])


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
    is_anew = any(node.settings for node in result.restored)
    rows = list(_by_cure(result.restored) if is_anew else _by_cause(result.restored))
    done = "quantised anew from the original" if is_anew else "restored"
    title = f"{counted(len(result.restored), 'node')} {done}; --json lists all, with the settings"
    more = [line((f"and {len(rows) - _MOST_ROWS} more", DIM))] * (len(rows) > _MOST_ROWS)
    shown = table(rows[:_MOST_ROWS], narrower(view), right=[0], names=[1])
    return [*prose(title, view, DIM), *indented([*shown, *more])]


def _by_cure(restored: Sequence[Restored]) -> Iterator[list[Part]]:
    """The rarer cures come first, as they mark the layers that are hard to quantise."""
    groups: dict[int, list[Restored]] = defaultdict(list)
    for node in restored:
        groups[node.group].append(node)
    for nodes in sorted(groups.values(), key=len):
        yield [str(len(nodes)), (_places(nodes), STRONG), nodes[0].cure]


def _by_cause(restored: Sequence[Restored]) -> Iterator[list[Part]]:
    """Groups at the same place in several blocks share a row, with the reason of the first."""
    firsts: dict[int, Restored] = {}
    rows: dict[tuple[str, str], list[Restored]] = defaultdict(list)
    for node in restored:
        first = firsts.setdefault(node.group, node)
        rows[_INDEX.sub("*", _place(first)), first.cure].append(node)
    for (_, cure), nodes in rows.items():
        places = _places([firsts[node.group] for node in nodes])
        yield [str(len(nodes)), (places, STRONG), line(cure, (f": {nodes[0].reason}", DIM))]


def _place(node: Restored) -> str:
    return node.module or (node.tensor if node.op.endswith("uantizeLinear") else node.node)


def _places(nodes: Sequence[Restored]) -> str:
    """Such as `layer.*.ffn.lin2`; or the module that holds them all, where they are many."""
    places = list(dict.fromkeys(map(_place, nodes)))
    kinds = list(dict.fromkeys(_INDEX.sub("*", place) for place in places))
    if len(kinds) == 1:
        return places[0] if len(places) == 1 else kinds[0]
    commonest = max(kinds, key=lambda kind: sum(_INDEX.sub("*", p) == kind for p in places))
    return f"{commonest} +{len(kinds) - 1}"
