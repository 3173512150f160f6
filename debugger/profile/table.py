"""Sums up what was timed, by op, node or module."""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from ..results.timing import ProfileRow
from .measuring import TimedUnit

TOP_LEVEL = "(top level)"
# A row's name, and what makes two parts share the row: nodes may have the same name.
ROWS_BY: dict[str, Callable[[TimedUnit], tuple[str, Hashable]]] = {
    "op": lambda part: (part.op, None),
    "node": lambda part: (part.name, part),
    "module": lambda part: (part.module or TOP_LEVEL, None),
}


def tabulate(
    parts: Sequence[TimedUnit], by: str, runs: int
) -> tuple[ProfileRow, tuple[ProfileRow, ...]]:
    """The total, and the rows."""
    members: dict[tuple[str, Hashable], list[TimedUnit]] = {}
    for part in parts:
        members.setdefault(ROWS_BY[by](part), []).append(part)
    names = ["total", *(name for name, _ in members)]
    shared = [parts, *members.values()]
    seconds = np.array(
        [[sum(part.seconds[run] for part in row) for run in range(runs)] for row in shared], float
    )
    times = np.percentile(seconds.clip(0), [50, 95, 0, 100], axis=1).T
    shares = np.append(1, times[1:, 0] / (times[1:, 0].sum() or 1))
    total, *rows = map(_row, names, shared, times.tolist(), shares.tolist())
    return total, tuple(sorted(rows, key=lambda row: -row.median))


def _row(name: str, parts: Sequence[TimedUnit], times: list[float], share: float) -> ProfileRow:
    median, p95, least, most = times
    flops = sum(part.flops for part in parts)
    return ProfileRow(
        name=name,
        count=sum(part.count for part in parts),
        median=median,
        p95=p95,
        min=least,
        max=most,
        share=share,
        written=sum(part.written for part in parts),
        flops=flops,
        gflops=flops / median / 1e9 if flops and median else None,
    )
