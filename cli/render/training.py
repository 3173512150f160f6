"""The history of training, as one small chart for each curve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from .lines import Line, Part, View, counted, line, prose, table
from .styles import BAD, DIM, NAME, STRONG, WARNING

if TYPE_CHECKING:
    from ...debugger.results.training import Curve, Training

_LEVELS = "▁▂▃▄▅▆▇█"
_WIDEST, _NARROWEST, _BESIDE_CHART = 48, 10, 50
_LEAST_SPAN = math.log(2)  # A curve that hardly moves looks flat.


def show_training(training: Training, view: View, *, by_module: bool = True) -> list[Line]:
    if not training.count:
        return [line(("no step came before this one", DIM))]
    width = max(min((view.width or 100) - _BESIDE_CHART, _WIDEST), _NARROWEST)
    rows = [_row(curve, width) for curve in training.curves if by_module or not curve.module]
    span = f"{training.counter} {training.first_step} to {training.steps[-1]}"
    header = ["", "first", span, "last"]
    trend = training.trend
    title = line((counted(training.count, "step"), STRONG), (", on log scales", DIM))
    verdict = prose(trend.message, view, DIM if trend.shape in ("steady", "unclear") else WARNING)
    return [title, *table(rows, view, header=header, right=[1, 3], names=[0]), *verdict]


def _row(curve: Curve, width: int) -> list[Part]:
    label = (f"  {curve.module}", NAME) if curve.module else curve.kind.replace("_", " ")
    return [label, _figure(curve.first), _chart(curve.values, width), _figure(curve.last)]


def _figure(value: float) -> Part:
    if math.isfinite(value):
        return f"{value:.3g}"
    return "NaN" if math.isnan(value) else "Inf", BAD


def _chart(values: Sequence[float], width: int) -> Line:
    """A cell shows the largest of its steps, and `!` if none is finite or it is the bad one."""
    cells = min(width, len(values))
    ends = [len(values) * at // cells for at in range(cells + 1)]
    groups = [values[start:end] for start, end in pairwise(ends)]
    peaks = [max(filter(math.isfinite, group), key=abs, default=group[-1]) for group in groups]
    peaks[-1] = peaks[-1] if math.isfinite(values[-1]) or values[-1] < 0 else values[-1]
    logs = [math.log(abs(peak)) for peak in peaks if math.isfinite(peak) and peak]
    low = min(logs, default=0)
    span = max(max(logs, default=0) - low, _LEAST_SPAN)

    def cell(peak: float) -> Part:
        if not math.isfinite(peak):
            return " " if peak < 0 else ("!", BAD)  # Minus infinity is what was not measured.
        share = (math.log(abs(peak)) - low) / span if peak else 0
        return _LEVELS[round(share * (len(_LEVELS) - 1))], "blue"

    return line(*map(cell, peaks))
