"""Reads the history of training: was the last step one bad batch, or the end of steady growth?"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ...engine.values import Array
from ..results.training import Curve, Training, TrainingHistory, Trend

_MOST_POINTS = 400
_NOISE = 3  # Steps differ by this factor for no reason.
_GROWTH, _WEIGHT_GROWTH, _JUMP = 10, 100, 100
_SETTLED = 5  # It takes this many steps to call a run steady.


def training_of(history: TrainingHistory) -> Training:
    """The curves, thinned out to be drawn."""
    count = len(history.steps)
    starts = np.unique(np.linspace(0, count, _MOST_POINTS, endpoint=False).astype(int))[:count]
    series = [("loss", "", history.loss), ("learning_rate", "", history.learning_rate)]
    for kind, norms in (("gradients", history.gradients), ("weights", history.weights)):
        series += [(kind, "", _total(norms.values(), count))] * bool(norms)
        series += [(kind, module, norms[module]) for module in norms if len(norms) > 1]
    curves = []
    for kind, module, values in series:
        if len(known := np.flatnonzero(~_is_missing(values))):
            peaks = tuple(np.fmax.reduceat(values, starts).tolist())
            peaks = (*peaks[:-1], float(values[-1]) if np.isnan(values[-1]) else peaks[-1])
            ends = float(values[known[0]]), float(values[known[-1]])
            curves.append(Curve(kind, module, *ends, peaks))  # pyright: ignore[reportArgumentType]
    steps = history.steps[np.append(starts[1:], count) - 1].tolist() if count else []
    first = int(history.steps[0]) if count else 0
    return Training(history.counter, count, first, tuple(steps), tuple(curves), trend_of(history))


def _is_missing(values: Array) -> Array:
    """What was not measured is stored as minus infinity, which no norm can be."""
    return values == -np.inf


def _total(norms: Iterable[Array], count: int) -> Array:
    rows = np.array(list(norms)).reshape(-1, count) if count else np.zeros((0, 0))
    with np.errstate(all="ignore"):
        whole = np.hypot.reduce(np.where(_is_missing(rows), 0, rows), initial=0)
    whole[np.isnan(rows).any(0)] = np.nan
    return np.where(_is_missing(rows).all(0), -np.inf, whole)


def trend_of(history: TrainingHistory) -> Trend:
    count = len(history.steps)
    loss = "the loss", np.where(_is_missing(history.loss), np.nan, abs(history.loss))
    gradients = "the gradients' norm", _total(history.gradients.values(), count)
    weights = "the weights' norm", _total(history.weights.values(), count)
    if growth := _growth(history, *loss, _GROWTH) or _growth(history, *weights, _WEIGHT_GROWTH):
        return growth
    if growth := _growth(history, *gradients, _GROWTH):
        return replace(growth, is_of_gradients=True)
    if count <= _SETTLED:
        return Trend("unclear", "the run is too short to tell a bad batch from steady growth")
    for name, values in (loss, gradients):
        earlier = values[:-1][np.isfinite(values[:-1])][-100:]
        usual = float(np.median(earlier)) if len(earlier) else 0
        for at in (count - 1, count - 2):
            if usual and np.isfinite(values[at]) and values[at] > _GROWTH * usual:
                when = "this step" if at == count - 1 else "the step before this one"
                message = f"{name} was about {usual:.3g} until {when}, where it is {values[at]:.3g}"
                return Trend("spike", f"{message}: one bad batch", float(values[at] / usual))
    return Trend("steady", f"nothing grew much over the {count - 1:,} steps before this one")


def _growth(history: TrainingHistory, name: str, values: Array, factor: float) -> Trend | None:
    rows = np.flatnonzero(np.isfinite(values) & (values > 0))
    if len(rows) < 2:
        return None
    known = values[rows]
    usual = max(np.median(known[: max(1, min(len(known) // 4, 20))]), np.median(known[:-1]))
    low = _lowest_level(known[:-1])
    onset = int(np.flatnonzero(known <= _NOISE * low)[-1])
    # One high step after many that were not is a spike.
    is_long = len(known) - onset > 2 or len(known) <= _SETTLED
    if (
        known[-1] < factor * usual
        or not is_long
        or known[-2] < _NOISE * usual * (len(known) > _SETTLED * 2)
    ):
        return None
    row, rise = int(rows[onset]), float(known[-1] / known[onset])
    has_jumped = onset >= _SETTLED and known[onset + 1] > _JUMP * known[onset]
    since = int(history.steps[rows[onset + 1] if has_jumped else row])
    module = _first_to_grow(history, row)
    place = f", first in the module `{module}`" if module else ""
    figures = f"from {known[onset]:.3g} to {known[-1]:.3g}"
    message = f"{name} has grown since {history.counter} {since}{place}: {figures}"
    message += f" by {history.counter} {history.steps[rows[-1]]}"
    rates = history.learning_rate[max(row - 1, 0) : rows[onset + 1] + 1]
    if rates[-1] > 2 * rates[0] > 0:
        message += f". The learning rate rose there, from {rates[0]:.3g} to {rates[-1]:.3g}"
    elif has_jumped:
        message += f". It began with one leap, to {known[onset + 1]:.3g}, as from a bad batch"
        return Trend("jump", message, rise, since, module)
    return Trend("growth", message, rise, since, module)


def _lowest_level(values: Array) -> float:
    """The level of the calmest of its latest stretches, whatever single steps did."""
    width = min(max(len(values) // 8, 1), 25)
    stretches = values[len(values) % width :].reshape(-1, width)
    return float(np.median(stretches, 1).min())


def _first_to_grow(history: TrainingHistory, row: int) -> str:
    """By the weights if they tell, since a gradient also grows with other modules' weights."""
    return _first_to_double(history.weights, row) or _first_to_double(history.gradients, row)


def _first_to_double(norms: Mapping[str, Array], row: int) -> str:
    levels = {module: values[max(row - 1, 0)] for module, values in norms.items()}
    levels = {module: level for module, level in levels.items() if np.isfinite(level)}
    floor = max(levels.values(), default=0) / 100  # A bias that starts at zero doubles at once.
    crossings = []
    for module, level in levels.items() if floor else ():
        ratios = norms[module][row:] / max(level, floor)
        if len(over := np.flatnonzero(ratios > 2)):
            crossings.append((over[0], -ratios[over[0]], module))
    return min(crossings)[2] if crossings else ""
