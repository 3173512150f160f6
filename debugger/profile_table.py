"""Sums up what was timed, by op, node or module."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..engine.registry import RunsOn
from .profiling import Part
from .results import VOLATILE

TOP_LEVEL = "(top level)"
# A row's name, and what makes two parts share the row: nodes may have the same name.
ROWS_BY: dict[str, Callable[[Part], tuple[str, Hashable]]] = {
    "op": lambda part: (part.op, None),
    "node": lambda part: (part.name, part),
    "module": lambda part: (part.module or TOP_LEVEL, None),
}


@dataclass(frozen=True, slots=True)
class ProfileRow:
    """The seconds that it takes in one run, over the runs. The amounts are one run's too."""

    name: str
    count: int
    median: float
    p95: float
    min: float
    max: float
    share: float
    written: int  # Bytes.
    flops: int
    gflops: float | None  # Per second of the median.


@dataclass(frozen=True)
class Profile:
    by: str
    runs: int
    fused: bool
    runtime: bool  # Whether it is onnxruntime's own profile of the whole model.
    kernels: dict[RunsOn, int] = field(metadata=VOLATILE)  # How many nodes each kind ran.
    provider: str | None = field(metadata=VOLATILE)
    threads: int = field(metadata=VOLATILE)
    total: ProfileRow = field(metadata=VOLATILE)
    rows: tuple[ProfileRow, ...] = field(metadata=VOLATILE)  # The slowest first.
    failure: str | None = field(metadata=VOLATILE)  # The runs ended at this error.
    trace: str | None = field(metadata=VOLATILE)
    events_left_out: int = field(metadata=VOLATILE)

    @property
    def has_finding(self) -> bool:
        return self.failure is not None


def tabulate(
    parts: Sequence[Part], by: str, runs: int
) -> tuple[ProfileRow, tuple[ProfileRow, ...]]:
    """The total, and the rows."""
    members: dict[tuple[str, Hashable], list[Part]] = {}
    for part in parts:
        members.setdefault(ROWS_BY[by](part), []).append(part)
    names = ["total", *(name for name, _ in members)]
    shared = [parts, *members.values()]
    seconds = np.array(
        [[sum(part.seconds[run] for part in each) for run in range(runs)] for each in shared], float
    )
    times = np.percentile(seconds.clip(0), [50, 95, 0, 100], axis=1).T
    shares = np.append(1, times[1:, 0] / (times[1:, 0].sum() or 1))
    total, *rows = map(_row, names, shared, times.tolist(), shares.tolist())
    return total, tuple(sorted(rows, key=lambda row: -row.median))


def _row(name: str, parts: Sequence[Part], times: list[float], share: float) -> ProfileRow:
    median, p95, least, most = times
    flops = sum(part.flops for part in parts)
    return ProfileRow(
        *(name, sum(part.count for part in parts), median, p95, least, most, share),
        written=sum(part.written for part in parts),
        flops=flops,
        gflops=flops / median / 1e9 if flops and median else None,
    )
