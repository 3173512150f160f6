"""An engine's own account of where its time went."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True, slots=True)
class KernelCall:
    """Times are in seconds. The call of a Loop or an If spans those of its body."""

    name: str
    op: str
    start: float
    seconds: float
    written: int = 0
    flops: int = 0


@dataclass(frozen=True, slots=True)
class KernelCalls:
    by_run: Sequence[Sequence[KernelCall]]  # In the order in which they began.
    notes: Sequence[str] = ()  # How they differ from a run in production.


def whole_time(seconds: Sequence[float]) -> str:
    """A note for kernels that were timed apart. The first run only warms up."""
    return f"in one piece, as users run it, the model takes {1000 * median(seconds[1:]):.3g} ms"
