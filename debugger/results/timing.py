"""Where the time goes: `stats`, `trace` and `profile`."""

from collections.abc import Iterator
from dataclasses import field

from ...engine.ir.definition import RunsOn
from ...engine.records import record
from .common import VOLATILE
from .notebook import Block, Displayed, Table, Title


@record
class Timing:
    """Times are in seconds. `op` is an op type or a primitive."""

    op: str
    count: int
    total: float = field(metadata=VOLATILE)
    mean: float = field(metadata=VOLATILE)
    min: float = field(metadata=VOLATILE)
    max: float = field(metadata=VOLATILE)
    share: float = field(metadata=VOLATILE)


@record
class Stats(Displayed):
    steps: int
    breakpoint_hits: int
    watch_hits: int
    ops: tuple[Timing, ...]  # By name, so that equal runs give equal lists.
    primitives: tuple[Timing, ...] = field(metadata=VOLATILE)

    def _summary(self) -> Iterator[Block]:
        yield Title(f"Steps taken: {self.steps:,}. Times are in seconds")
        yield Table(sorted(self.ops, key=lambda timing: -timing.total), "op count total share")


@record
class TakenStep:
    number: int
    node: str
    index: int
    op: str
    iteration: int | None
    result: str | None
    seconds: float = field(metadata=VOLATILE)


@record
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


@record
class Profile(Displayed):
    by: str
    runs: int
    fused: bool
    runtime: bool  # Whether it is the engine that was timed, and not graphdbg.
    kernels: dict[RunsOn, int] = field(metadata=VOLATILE)  # How many nodes each kind ran.
    provider: str | None = field(metadata=VOLATILE)
    threads: int = field(metadata=VOLATILE)
    total: ProfileRow = field(metadata=VOLATILE)
    rows: tuple[ProfileRow, ...] = field(metadata=VOLATILE)  # The slowest first.
    failure: str | None = field(metadata=VOLATILE)  # The runs ended at this error.
    trace: str | None = field(metadata=VOLATILE)
    events_left_out: int = field(metadata=VOLATILE)
    notes: tuple[str, ...] = field(default=(), kw_only=True, metadata=VOLATILE)

    @property
    def has_finding(self) -> bool:
        return self.failure is not None

    def _summary(self) -> Iterator[Block]:
        yield Title(f"A run takes {1000 * self.total.median:.3g} ms, at the median of {self.runs}")
        yield self.failure and f"The runs end early: {self.failure}"
        yield Table(self.rows[:10], "name count median share")
        yield from self.notes
