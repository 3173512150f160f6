"""The options of `compare`, and their checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....engine.errors import GraphdbgError, did_you_mean
from ....engine.inputs import Source
from ...lookup.names import listed
from ...tensors.metrics import check_metric

UNCACHED = "uncached"
SORTS = ("total", "created", "impact")
FOLDS = ("tensor", "module")


@dataclass(frozen=True, slots=True)
class Captured:
    """A call that `exec` has kept, as the other side."""

    name: str
    model: Path  # Or, where no graph was kept, a file of the call's outputs.
    inputs: Path | None


@dataclass(frozen=True, slots=True)
class Request:
    rtol: float | None = None
    atol: float | None = None
    sort: str = "total"
    mask: str | None = None  # An expression.
    output: str | None = None
    metric: str | None = None  # If unset, a default goal is in the one that suits the output.
    by: str = "tensor"
    top: int | None = None
    other_inputs: Sequence[Source] = ()
    error: float | None = None  # What the output may be off by, whatever differs inside.
    judges_outputs: bool = False  # It looks inside only if they are wrong.

    @property
    def measure(self) -> str:
        """The metric that errors are given in."""
        return self.metric or "l2"

    def check(self, outputs: Sequence[str]) -> None:
        check_metric(self.measure)
        if self.by not in FOLDS:
            raise GraphdbgError(f"cannot fold by {self.by}, only by {' or '.join(FOLDS)}")
        if self.top is not None and self.top < 1:
            raise GraphdbgError(f"--top must be 1 or more, not {self.top}")
        if self.output is not None and self.output not in outputs:
            hint = did_you_mean(self.output, outputs) or f"; the outputs are {listed(outputs)}"
            raise GraphdbgError(f"there is no output {self.output}{hint}")
        if self.sort not in SORTS:
            raise GraphdbgError(f"cannot sort by {self.sort}, only by {', '.join(SORTS)}")
        if self.error is not None and not 0 <= self.error < math.inf:
            raise GraphdbgError("the error to allow must be a number, 0 or more")
