"""Tells from the inputs' names, sizes and values where the rows, tokens and padding are."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .....engine import dtypes
from .....engine.inputs.defaults import is_lengths
from .....engine.values import Array, is_numeric
from ....lookup.names import quoted
from .case import CannotCheck, Case

_MASK = re.compile("mask|pad|valid", re.IGNORECASE)
_OTHER_MASK = re.compile("loss|label|target|action|causal|completion|response|masked|mlm", re.I)
_SIDE_INPUT = re.compile("mask|position|pos_ids|type|segment|label|target|past|cache", re.I)
_STATE = re.compile(r"([hc]x?|hidden|state|cell)(_?\d+)*", re.IGNORECASE)
DECODERS = re.compile("dec|tgt|trg", re.IGNORECASE)
_MASKED_SCORE = -1e3


def arrays_of(case: Case) -> dict[str, Array]:
    return {name: x for name, x in case.inputs.items() if is_numeric(x) and x.ndim}


def is_content(name: str, value: Array) -> bool:
    """Whether an input holds what the model is asked about, as opposed to a mask or a label."""
    is_side = _SIDE_INPUT.search(name) or is_lengths(name) or value.dtype == dtypes.BOOL
    return bool(value.size) and not is_side


def main_input(case: Case) -> str:
    arrays = arrays_of(case)
    if not arrays:
        raise CannotCheck("no input is a tensor of numbers with an axis")
    return max(arrays, key=lambda name: (is_content(name, arrays[name]), arrays[name].ndim > 1))


def part(name: str, places: Mapping[int, object]) -> str:
    """An expression for these places along some axes, and all of the others."""
    index = ", ".join(str(places.get(axis, ":")) for axis in range(max(places, default=-1) + 1))
    return f"{quoted(name)}[{index}]" if index else quoted(name)


def varied(text: str, value: Array) -> str:
    """An expression for other values than these, which a model that takes these takes too."""
    if value.dtype == dtypes.BOOL:
        return f"~{text}"
    if value.dtype in dtypes.INTEGERS:
        return f"maximum({text}, 1) - minimum({text}, 1)"
    # A norm would undo a change of scale and offset alone.
    return f"{text} / 2 + cos({text} * 7) ** 2 / 3"


@dataclass(frozen=True)
class Batch:
    main: str
    rows: int
    axes: dict[str, int]  # For each input that has a row for each.
    is_declared: bool  # The file calls the axis a batch.


def find_batch(case: Case, axis: int | None = None) -> Batch:
    """`axis` is the main input's, if it is known."""
    arrays, main = arrays_of(case), main_input(case)
    shape, declared = arrays[main].shape, _declared_batch_axis(case, main)
    if axis is None:
        axis = int(_is_time_major(case, main)) if declared is None else declared
    axes = {}
    for name, value in arrays.items():
        likely = [_declared_batch_axis(case, name), axis if value.shape[:2] == shape[:2] else None]
        likely += [1 if value.ndim == 3 and _STATE.fullmatch(name) else None, 0]
        likely += [1 if value.ndim == 3 or axis else None]
        fitting = (
            at
            for at in likely
            if at is not None and at < value.ndim and value.shape[at] == shape[axis]
            if case.may_resize(name, at) or not case.may_resize(main, axis)
        )
        if (found := next(fitting, None)) is not None:
            axes[name] = found
    return Batch(main, shape[axis], axes | {main: axis}, declared == axis)


def _declared_batch_axis(case: Case, name: str) -> int | None:
    dims = (str(case.declared_dim(name, axis)).lower() for axis in range(case.inputs[name].ndim))
    return next((at for at, dim in enumerate(dims) if "batch" in dim or dim in ("b", "bs")), None)


def _is_time_major(case: Case, main: str) -> bool:
    shape = case.inputs[main].shape
    if len(shape) < 2 or shape[0] == shape[1]:
        return False
    return bool(re.search("seq|time|token|len", str(case.declared_dim(main, 0)).lower())) or any(
        (is_lengths(name) and value.shape == shape[1:2])
        or (_MASK.search(name) and value.shape == shape[1::-1])
        or (_STATE.fullmatch(name) and value.ndim == 3 and value.shape[1] == shape[1])
        for name, value in arrays_of(case).items()
        if name != main
    )


@dataclass(frozen=True)
class Padding:
    marker: str  # The input that tells where it is: a mask, the lengths, or the ids themselves.
    real: Array  # [rows, tokens]
    axes: dict[
        str, tuple[int, int]
    ]  # The axes of rows and of tokens, in the inputs that it covers.

    @property
    def is_on_the_left(self) -> bool:
        return bool(self.real[:, -1].sum() > self.real[:, 0].sum())


def find_paddings(case: Case) -> list[Padding]:
    """One for each mask or list of lengths, even if it says that no row is padded."""
    arrays = arrays_of(case)
    found = [
        padding
        for name, value in arrays.items()
        if value.size and (padding := _by_lengths(name, arrays) or _by_mask(name, arrays))
    ]
    for name in arrays:  # A source and a target of one length each keep to their own mask.
        rivals = [padding for padding in found if name in padding.axes]
        rivals.sort(key=lambda padding: -shared_start(name, padding.marker))
        for padding in rivals[1:]:
            del padding.axes[name]
    return found or list(_by_zeros(arrays))


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items they begin with alike."""
    unlike = (at for at, pair in enumerate(zip(one, other)) if pair[0] != pair[1])
    return next(unlike, min(len(one), len(other)))


def _covered(
    marker: str, arrays: Mapping[str, Array], rows: int, tokens: int
) -> dict[str, tuple[int, int]]:
    covered = {}
    for name, value in arrays.items():
        if value.ndim > 1 and (DECODERS.match(marker) or not DECODERS.match(name)):
            is_last = value.ndim == 3 or name == marker  # As in [rows, channels, time].
            for axes in [(0, 1), (1, 0), (0, value.ndim - 1)][: 2 + is_last]:
                if (value.shape[axes[0]], value.shape[axes[1]]) == (rows, tokens):
                    covered.setdefault(name, axes)
    return covered


def _by_lengths(marker: str, arrays: Mapping[str, Array]) -> Padding | None:
    lengths = arrays[marker]
    if not (is_lengths(marker) and lengths.ndim == 1 and lengths.dtype in dtypes.INTEGERS):
        return None
    shapes = [x.shape for name, x in arrays.items() if x.ndim > 1 and is_content(name, x)]
    sizes = [size for shape in shapes for size in (shape[1], shape[0], shape[-1])]
    for tokens in sorted(sizes, key=lambda size: size != lengths.max()):
        if tokens >= lengths.max() and (axes := _covered(marker, arrays, len(lengths), tokens)):
            return Padding(marker, np.arange(tokens) < lengths[:, None], axes)
    return None


def _by_mask(marker: str, arrays: Mapping[str, Array]) -> Padding | None:
    mask = arrays[marker]
    if mask.ndim < 2 or mask.size != len(mask) * max(mask.shape[1:]) or _OTHER_MASK.search(marker):
        return None
    flat = mask.reshape(len(mask), -1).astype(dtypes.native(mask.dtype))
    is_additive = flat.dtype.kind == "f" and flat.min() < _MASKED_SCORE
    ones = flat == (0 if is_additive else 1)
    if not (ones | (flat < _MASKED_SCORE if is_additive else flat == 0)).all():
        return None
    axes = _covered(marker, arrays, *ones.shape)
    contents = [
        np.moveaxis(arrays[name], pair, (0, 1))
        for name, pair in axes.items()
        if name != marker and is_content(name, arrays[name])
    ]

    def is_filled(padded: Array) -> bool:
        return padded.sum() > 1 and any((x[padded] == x[padded].flat[0]).all() for x in contents)

    def evidence(real: Array) -> tuple[bool, ...]:
        """Some say 1 for a real token, and some for padding. No row is all padding."""
        is_usual = (real is ones) == (is_additive or "pad" not in marker.lower())
        return bool(real.any(axis=1).all()), is_filled(~real), is_usual

    real = max(ones, ~ones, key=evidence)
    is_causal = len(real) > 3 and np.array_equal(real, np.tri(len(real)))
    is_mask = (_MASK.search(marker) and not is_causal) or is_filled(~real)
    return Padding(marker, real, axes) if contents and is_mask and _is_at_one_end(real) else None


def _by_zeros(arrays: Mapping[str, Array]) -> Iterator[Padding]:
    for name, ids in arrays.items():
        if ids.ndim == 2 and ids.dtype in dtypes.INTEGERS and is_content(name, ids):
            real = ids != 0
            if (~real).sum() > 1 and ids.max() > 1 and _is_at_one_end(real):
                yield Padding(name, real, _covered(name, arrays, *ids.shape))


def _is_at_one_end(real: Array) -> bool:
    steps = np.diff(real.astype(np.int8), axis=1)
    return bool(real.any() and ((steps <= 0).all() or (steps >= 0).all()))
