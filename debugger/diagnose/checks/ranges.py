"""`input`: the inputs must be like those that the model has seen, as far as it tells."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ....engine import dtypes
from ....engine.errors import GraphdbgError
from ....engine.ir.graph import Node
from ....engine.values import Array, same_values
from ...lookup.names import in_backticks, quoted
from ...results.judgement import Finding, Judgement
from .evidence.case import Case, named
from .evidence.flow import downstream
from .evidence.pictures import Repair, channel_axis, is_noise, rescalings, unscrambling
from .evidence.roles import arrays_of, is_content
from .evidence.survey import takes_batch_statistics

_FEWEST_SAMPLES = 16  # With fewer for each channel, the spread says little.
_TOO_LARGE, _LARGE, _TOO_FLAT = 4.0, 2.5, 0.04
_ONE_COLUMN = 20  # How far out most of a single column must be.
_ODD, _SAME, _NEAR, _NEAR_FROM_AFAR = 1.0, 0.2, 0.9, 1.35  # Distances.


@dataclass(frozen=True)
class _Fit:
    """How values compare with those seen before, in units of their standard deviation."""

    size: float  # About 1 if they are alike.
    spread: float  # Likewise; NaN if there are too few.
    offset: float  # About 0.
    words: str = ""

    @property
    def is_far(self) -> bool:
        return self.size > _TOO_LARGE or self.spread < _TOO_FLAT

    @property
    def distance(self) -> float:
        if math.isnan(self.spread):
            return abs(math.log(self.size + 1e-9))
        return abs(math.log(self.spread + 1e-9)) + self.offset

    def __str__(self) -> str:
        if self.words:
            return self.words
        if self.size > 2:
            return f"are {self.size:.3g} times as far from the mean as"
        if self.spread < 0.5:
            return f"vary only {self.spread:.2g} times as much as"
        return f"are {self.offset:.2g} standard deviations off"


@dataclass(frozen=True)
class _Witness:
    """Something that remembers what the inputs were like."""

    node: Node | None
    seen: str  # Completes "... those that".
    fit: Callable[[list[str]], _Fit]  # After these assignments.
    is_sure: bool = True


def check(case: Case) -> Judgement:
    verdict = Judgement()
    for name, value in arrays_of(case).items():
        is_data = value.dtype in dtypes.FLOATS or value.dtype == np.uint8
        if is_data and is_content(name, value) and np.isfinite(value).all():
            verdict += _of_input(case, name, value.astype(dtypes.FLOAT64))
    return verdict


def _of_input(case: Case, name: str, value: Array) -> Judgement:
    if name in case.run.inputs.generated:
        return Judgement(not_checked=("the inputs' ranges, as they are generated: give -i",))
    if repair := unscrambling(name, value):
        message = (
            f"In the input {in_backticks(name)} neighbouring pixels are unlike each other, and are "
            "alike once its axes are put back: it was reshaped where it had to be transposed"
        )
        return Judgement((_finding(case, "A picture's axes are scrambled", message, None, repair),))
    verdict = Judgement(checked=(f"the axes of {name}",) * (channel_axis(value) is not None))
    witness = _in_the_graph(case, name) or _examples(case, name)
    if witness is None or np.ptp(value) == 0:
        reason = "the model holds nothing that tells the range in training, as BatchNorm would"
        gap = f"the range of input {name}: {reason if witness is None else 'it is constant'}"
        return verdict + _by_look(case, name, value) + Judgement(not_checked=(gap,))
    return verdict + _judge(case, name, value, witness)


def _judge(case: Case, name: str, value: Array, witness: _Witness) -> Judgement:
    fit, checked = witness.fit([]), Judgement(checked=(f"the range of {name}",))
    if not fit.is_far and (fit.distance < _ODD or math.isnan(fit.spread)):
        return checked
    is_float = case.inputs[name].dtype in dtypes.FLOATS
    repair = _best_repair(name, value, witness, fit) if is_float else None
    if repair is None and not fit.is_far and fit.size < _LARGE:
        return checked
    place = f"at {named(witness.node)} " if witness.node else ""
    message = (
        f"The input {in_backticks(name)} runs from {value.min():.3g} to {value.max():.3g}. "
        f"Its values {place}{fit} those {witness.seen}"
    )
    message += ". With the cure, they are alike" if repair else ""
    headline = "An input is unlike what the model has seen"
    finding = _finding(case, headline, message, witness.node, repair)
    if witness.is_sure and (repair or (fit.is_far and not is_noise(value))):
        return Judgement((finding,))
    return checked + Judgement(notes=(finding,))


def _best_repair(name: str, value: Array, witness: _Witness, fit: _Fit) -> Repair | None:
    """The one that brings the values nearest, if that is near. A plainer one wins a close race."""
    best, least = None, _NEAR_FROM_AFAR if fit.is_far else min(fit.distance / 3, _NEAR)
    if is_noise(value):  # It stands in for data, unless a repair makes it just what was seen.
        least = _SAME
    for repair in rescalings(name, value, is_far=fit.is_far):
        with suppress(GraphdbgError):
            mended = witness.fit([repair.assignment])
            # More contrast would also bring a dull picture nearer, but moves its mean away.
            is_centred = fit.is_far or mended.offset < fit.offset
            if is_centred and mended.distance + repair.handicap < least:
                best, least = repair, mended.distance + repair.handicap
    return best


def _finding(
    case: Case, headline: str, message: str, node: Node | None, repair: Repair | None
) -> Finding:
    cure = repair.words if repair else "prepare it as it was prepared in training"
    commands = [f"set {repair.assignment}"] if repair else []
    if node:
        commands += [f"until @{node.index}", "diff $in0" if repair else "hist $in0"]
    elif repair:
        commands.append(f"diff {repair.assignment.partition(' = ')[0]}")
    return case.finding("input", headline, message, node, cure, commands)


def _by_look(case: Case, name: str, value: Array) -> Judgement:
    """An exporter folds a BatchNorm into the layer before it, and its statistics are gone."""
    readers = case.model.graph.consumers.get(name, ())
    layer = next((node for node in readers if node.traits.product == "conv"), None)
    if not (layer and channel_axis(value) and value.min() >= 0 and 32 < value.max() <= 255):
        return Judgement()
    message = (
        f"The input {name} runs up to {value.max():.3g}, and goes into {named(layer)} as it is"
    )
    cure = "check whether the model was trained on pixels from 0 to 255; most are not"
    commands = [f"hist {quoted(name)}"]
    return Judgement(notes=(case.finding("input", "Raw pixels", message, layer, cure, commands),))


# The witnesses.


def _in_the_graph(case: Case, name: str) -> _Witness | None:
    """The first BatchNorm or quantiser that the input gets to, unless a norm comes before it."""
    data, is_mixed = downstream(case.model, [name]), False
    for node in case.survey.ran:
        if node.graph is not case.model.graph or data.isdisjoint(node.inputs[:1]):
            continue
        if (at := node.traits.statistics_at) is not None:
            return _of_statistics(case, node, at)
        if node.traits.recodes == "quantise" or "quant_min" in node.attrs:
            # Behind a layer, a range that is too small may be the calibration's own fault.
            return None if is_mixed else _of_quantiser(case, node)
        if node.traits.normalises:
            break
        is_mixed |= node.traits.product is not None or node.traits.recurrent
    return None


def _operand(case: Case, node: Node, position: int, assignments: list[str]) -> Array:
    start = case.variant(assignments, records=False).start
    [value] = case.values_in(start, [node.inputs[position]])
    return value.astype(dtypes.FLOAT64)


def _of_statistics(case: Case, node: Node, at: int) -> _Witness | None:
    mean, variance = (_operand(case, node, position, []).ravel() for position in (at, at + 1))
    is_untrained = np.abs(mean).max() < 0.02 and np.ptp(variance) < 0.02 and variance.max() > 0.5
    if is_untrained or takes_batch_statistics(node) or node.inputs[at] in case.explained:
        return None

    def fit(assignments: list[str]) -> _Fit:
        x = _operand(case, node, 0, assignments)
        # At a picture's border a convolution sees its own padding.
        x = x[..., *(slice(size // 8, size - size // 8) for size in x.shape[2:])]
        return _standardised(np.moveaxis(x, min(1, x.ndim - 1), -1), mean, variance)

    return _Witness(node, "that its running statistics come from", fit)


def _standardised(x: Array, mean: Array, variance: Array) -> _Fit:
    """The last axis has the channels. Those that never varied are left out."""
    is_live = variance > 1e-4 * np.median(variance)
    z = ((x.reshape(-1, len(mean)) - mean) / np.sqrt(np.maximum(variance, 1e-30)))[:, is_live]
    if not z.size:
        return _Fit(1, math.nan, 0)
    spread = float(np.median(z.std(axis=0))) if len(z) >= _FEWEST_SAMPLES else math.nan
    size = float(np.median(np.sqrt((z * z).mean(axis=0))))
    offset = float(np.minimum(np.abs(z.mean(axis=0)), 50).mean())
    usual = np.median(np.abs(z), axis=0)
    if x.ndim == 2 and len(z) > 3 and size < _LARGE and usual.max() > _ONE_COLUMN:
        column = np.flatnonzero(is_live)[usual.argmax()]
        words = f"in column {column} are {usual.max():.3g} times as far from the mean as"
        return _Fit(float(usual.max()), spread, offset, words)
    return _Fit(size, spread, offset)


def _of_quantiser(case: Case, node: Node) -> _Witness | None:
    if len(node.inputs) > 3 or not downstream(case.model, case.inputs).isdisjoint(node.inputs[1:]):
        return None
    given = [_operand(case, node, at, []) for at, name in enumerate(node.inputs) if at and name]
    scale, zero, *_ = *given, node.attrs.get("scale", 0), node.attrs.get("zero_point", 0)
    if np.size(scale) != 1 or not scale:
        return None
    if "quant_min" in node.attrs:
        codes = node.attrs["quant_min"], node.attrs["quant_max"]
    else:
        codes = dtypes.finite_range(case.values_in(case.once.now, node.outputs[:1])[0].dtype)
    low, high = (float(np.sum((code - zero) * scale)) for code in codes)

    def fit(assignments: list[str]) -> _Fit:
        x = _operand(case, node, 0, assignments)
        least, most = np.quantile(x, [0.005, 0.995])
        beyond = max(low - least, most - high, 0) / (high - low)
        # Calibration keeps the extremes of many samples, and one sample fills about half of that.
        filled = float(min(2 * (most - least) / (high - low), 1))
        spread = filled if x.size >= _FEWEST_SAMPLES else math.nan
        words = f"mostly run from {least:.3g} to {most:.3g}, unlike"
        return _Fit(1 + _TOO_LARGE * beyond, spread, 4 * beyond, words)

    return _Witness(node, f"that it was calibrated on, from {low:.3g} to {high:.3g}", fit)


def _examples(case: Case, name: str) -> _Witness | None:
    example, value = case.model.samples.get(name), case.inputs[name]
    if example is None or example.size < _FEWEST_SAMPLES or same_values(example, value):
        return None
    example = example.astype(dtypes.FLOAT64)
    if not example.var() > 0:
        return None
    axis = channel_axis(example) if channel_axis(value) == channel_axis(example) else None

    def by_channel(x: Array) -> Array:
        return np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) if axis else x.reshape(-1, 1)

    mean, variance = by_channel(example).mean(axis=0), by_channel(example).var(axis=0)

    def fit(assignments: list[str]) -> _Fit:
        x = case.variant(assignments, records=False).changed.get(name, value)
        return _standardised(by_channel(x.astype(dtypes.FLOAT64)), mean, variance)

    seen = f"of the model's example, from {example.min():.3g} to {example.max():.3g}"
    return _Witness(None, seen, fit, is_sure=not is_noise(example))
