"""Names the way in which two programs have prepared one input differently."""

from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from ....engine import dtypes
from ....engine.pairing.layouts import layouts_between
from ....engine.values import Array, Value, describe, format_shape, is_numeric
from ...results.comparison import InputDifference, InputPattern
from ...tensors.distances import distance
from ...tensors.tolerance import Tolerance
from .gradients import is_real
from .relations import is_rearranged

_MOST_CHANNELS = 4  # Of a picture. Their order is tried in every way.
_SAME, _NEAR = 0.02, 0.3  # What rounding to bytes leaves; and what another resizing does.
_MOST_COLUMNS, _FEWEST_ROWS = 256, 4  # Of a table, whose columns count as its channels.
_NEAR_SHIFT = 4
_MOST_ELEMENTS = 4096  # Of each channel, to fit a line to.


class _Change(NamedTuple):
    pattern: InputPattern
    text: str


class _Fit(NamedTuple):
    changes: tuple[_Change, ...]
    residue: float  # What remains, against the spread of the values.


def input_difference(name: str, ours: Value, theirs: Value) -> InputDifference | None:
    """None if they are the same."""
    theirs = np.asarray(theirs) if isinstance(ours, np.ndarray) else theirs
    tolerance = Tolerance()
    tolerance.meet([ours, theirs])
    if not tolerance.judge(ours, theirs)[1]:
        return None
    words, patterns = _how_apart(ours, theirs)
    return InputDifference(name, f"{name} differs: {words}", patterns, (ours, theirs))


def _how_apart(ours: Value, theirs: Value) -> tuple[str, tuple[InputPattern, ...]]:
    fit = _best_fit(ours, theirs) if is_numeric(ours) and is_numeric(theirs) else None
    if fit and fit.changes and fit.residue < _NEAR:
        text = "; ".join(change.text for change in fit.changes)
        text += f"; {fit.residue:.0%} remains beyond that" * (fit.residue > _SAME)
        patterns: dict[InputPattern, None] = {change.pattern: None for change in fit.changes}
        return text, tuple(patterns)
    apart = distance(ours, theirs)
    if is_real(ours) and is_real(theirs) and is_rearranged(ours, theirs):
        text = "it has the other side's numbers in another order"
        return text, ("channels" if ours.ndim < 3 else "layout",)
    if apart.misfit:
        text = f"it is {describe(ours)} here and {describe(theirs)} there"
    else:
        text = f"{apart.changed:,} of its {np.size(ours):,} elements, in no known pattern"
        if fit and fit.residue < _NEAR and ours.dtype in dtypes.FLOATS:
            text = f"by {apart.relative_l2:.1%}, as after another way of resizing or decoding"
    return text, ()


@np.errstate(all="ignore")
def _best_fit(ours: Array, theirs: Array) -> _Fit | None:
    """The fewest changes that turn theirs into ours; failing that, those that come nearest."""
    are_tokens = ours.dtype.kind in "biu" or (ours.ndim == 2 and np.isin(ours, (0, 1)).all())
    if are_tokens and (shift := _padded_otherwise(ours, theirs)):
        return _Fit((shift,), 0.0)
    if ours.size != theirs.size or not ours.size or dtypes.COMPLEX & {ours.dtype, theirs.dtype}:
        return None
    is_float = ours.dtype in dtypes.FLOATS or ours.ndim > 2  # Tokens have no columns.
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    axis = _channel_axis(ours.shape) if is_float else None
    own, fits = _by_channel(ours, axis), []
    for layout, arranged in _layouts(theirs, ours.shape):
        for moves, moved in _moves(ours, arranged, axis):
            for order, rows in _channel_orders(own, _by_channel(moved, axis), axis):
                scale, residue = _scale(own, rows)
                fits.append(_Fit((*layout, *moves, *order, *scale), residue))
    least = min((fit.residue for fit in fits if np.isfinite(fit.residue)), default=None)
    if least is None:
        return None
    # A smooth picture is much like its own mirror image, or like itself in other colours.
    near = [fit for fit in fits if fit.residue <= max(1.5 * least, 1e-6)]
    return min(near, key=lambda fit: (len(fit.changes), fit.residue))


def _padded_otherwise(ours: Array, theirs: Array) -> _Change | None:
    """For tokens or their mask: each row is the other side's, moved along."""
    if ours.shape != theirs.shape or not ours.ndim or not ours.size:
        return None
    length, shifts = ours.shape[-1], []
    for row, other in zip(ours.reshape(-1, length), theirs.reshape(-1, length)):
        starts = np.flatnonzero(other == row[0])[:_MOST_ELEMENTS]
        turns = (at for at in starts if np.array_equal(row, np.roll(other, -at)))
        if (turn := next(turns, None)) is None:
            return _one_token_apart(ours, theirs)
        is_left = (
            row[0] == row[max(length - turn - 1, 0)] and (row[: length - turn] == row[0]).all()
        )
        shifts.append(int(length - turn if is_left or turn > length / 2 else -turn) * bool(turn))
    most = max(shifts, key=abs)
    sides = ("left", "right")[:: 1 if most > 0 else -1]
    text = f"its rows are shifted by up to {abs(most)} positions, as if padded on the "
    return _Change("shift", f"{text}{sides[0]} here and on the {sides[1]} there")


def _one_token_apart(ours: Array, theirs: Array) -> _Change | None:
    for first, second, side in (ours, theirs, "here"), (theirs, ours, "there"):
        for count in range(1, min(4, ours.shape[-1] // 2)):
            if np.array_equal(first[..., count:], second[..., :-count]):
                text = f"its rows are shifted by {count}: they begin with {count} more {side}"
                return _Change("shift", text)
    return None


def _channel_axis(shape: Sequence[int]) -> int | None:
    if len(shape) == 2 and shape[0] >= _FEWEST_ROWS and shape[1] <= _MOST_COLUMNS:
        return 1
    axes = [axis for axis in (len(shape) - 3, len(shape) - 1) if axis >= 0 and len(shape) > 2]
    return next((axis for axis in axes if 1 < shape[axis] <= _MOST_CHANNELS), None)


def _layouts(theirs: Array, shape: tuple[int, ...]) -> Iterator[tuple[list[_Change], Array]]:
    """Transposed to our shape, or reshaped to it where it should have been transposed."""
    shapes = f"{format_shape(theirs.shape)} there and {format_shape(shape)} here"
    if theirs.shape != shape:
        for layout in layouts_between(theirs.shape, shape)[:6]:
            yield (
                [_Change("layout", f"its axes are in another order: {shapes}")],
                layout.apply(theirs),
            )
        return
    yield [], theirs
    axes = [axis for axis, size in enumerate(shape) if size > 1][-3:]
    for order in list(permutations(axes))[1:]:
        full = [*range(len(shape))]
        for axis, source in zip(axes, order):
            full[axis] = source
        moved = theirs.transpose(full)
        if moved.shape == shape:
            yield [_Change("layout", f"its axes are transposed, to the order {full}")], moved
            continue
        text = (
            f"its axes are scrambled: a {format_shape(moved.shape)} was reshaped, not transposed,"
        )
        yield [_Change("layout", f"{text} here")], moved.reshape(shape)
        back = theirs.reshape(moved.shape).transpose(np.argsort(full))
        yield [_Change("layout", f"{text} there")], back


def _moves(
    ours: Array, theirs: Array, channels: int | None
) -> Iterator[tuple[list[_Change], Array]]:
    """Flips and shifts, along the last two axes that are not the channels'."""
    axes = [at for at, size in enumerate(ours.shape) if at != channels and size > 2][-2:]
    for chosen in product(*([(), (axis,)] for axis in axes)):
        flipped = [axis for some in chosen for axis in some]
        changes = [_Change("flip", f"it is flipped along axis {axis}") for axis in flipped]
        yield changes, np.flip(theirs, tuple(flipped))
    likely = (find(ours, theirs, axes) for find in (_far_shift, _near_shift) if axes)
    for shifts in filter(any, dict.fromkeys(map(tuple, likely))):
        moved = np.roll(theirs, shifts, axes)
        for axis, shift in zip(axes, shifts):  # What comes in at the edge is not compared.
            edge = slice(0, shift) if shift >= 0 else slice(shift, None)
            np.moveaxis(moved, axis, 0)[edge] = np.nan
        by = " and ".join(
            f"{shift} along axis {axis}" for axis, shift in zip(axes, shifts) if shift
        )
        yield [_Change("shift", f"it is shifted by {by}")], moved


def _near_shift(ours: Array, theirs: Array, axes: list[int]) -> list[int]:
    """By trying each in the middle, which a padded edge does not reach."""
    others = tuple(axis for axis in range(ours.ndim) if axis not in axes)
    first, second = ours.mean(others), theirs.mean(others)
    reaches = [min(_NEAR_SHIFT, size // 4) for size in first.shape]
    starts = [max(reach, size // 2 - 32) for reach, size in zip(reaches, first.shape)]

    def middle(array: Array, shifts: Sequence[int]) -> Array:
        spans = zip(starts, shifts, array.shape)
        return array[tuple(slice(at - by, size - at - by) for at, by, size in spans)].ravel()

    def likeness(shifts: Sequence[int]) -> float:
        pair = middle(first, [0] * len(axes)), middle(second, shifts)
        return abs(np.nan_to_num(np.corrcoef(*pair)[0, 1]))

    return list(max(product(*(range(-reach, reach + 1) for reach in reaches)), key=likeness))


def _far_shift(ours: Array, theirs: Array, axes: list[int]) -> list[int]:
    """By phase correlation, which the slow changes of a photo do not blur."""
    others = tuple(axis for axis in range(ours.ndim) if axis not in axes)
    first, second = (
        np.fft.fftn(np.gradient(side.mean(others), axis=-1)) for side in (ours, theirs)
    )
    cross = first * second.conj()
    peaks = np.fft.ifftn(cross / (abs(cross) + 1e-12) ** 0.5).real
    place = np.unravel_index(np.nan_to_num(peaks).argmax(), peaks.shape)
    shifts = [int(at - size * (at > size // 2)) for at, size in zip(place, peaks.shape)]
    return shifts if all(3 * abs(x) <= size for x, size in zip(shifts, peaks.shape)) else [0]


def _by_channel(array: Array, axis: int | None) -> Array:
    """Some elements of each channel, from the same places whatever the array."""
    rows = array[None] if axis is None else np.moveaxis(array, axis, 0)
    size = rows[0].size
    spread = (np.arange(_MOST_ELEMENTS) * 0.6180339887 % 1 * size).astype(np.intp)
    return np.array([row.flat[spread if size > _MOST_ELEMENTS else slice(None)] for row in rows])


def _channel_orders(
    ours: Array, rows: Array, axis: int | None
) -> Iterator[tuple[list[_Change], Array]]:
    yield [], rows
    plain = tuple(range(len(rows)))
    if len(rows) <= _MOST_CHANNELS:
        orders = list(permutations(plain))
    else:
        likeness = np.nan_to_num(np.corrcoef(ours, rows)[: len(rows), len(rows) :])
        orders = [tuple(likeness.argmax(1).tolist())]
    for order in (list(x) for x in orders if x != plain and len(set(x)) == len(x)):
        text = f"its channels (axis {axis}) are the other side's in the order {order}"
        if order[:3] == [2, 1, 0] and len(order) <= _MOST_CHANNELS:
            text = f"its channels (axis {axis}) are reversed, as BGR is to RGB"
        yield [_Change("channels", text)], rows[order]


def _scale(ours: Array, theirs: Array) -> tuple[list[_Change], float]:
    """Fits a factor and an offset to each channel."""
    kept = np.isfinite(ours + theirs).all(0)
    ours, theirs = ours[:, kept], theirs[:, kept]
    if ours.shape[1] < 3:
        return [], float(np.linalg.norm(ours - theirs) / np.linalg.norm(ours))
    a, b = (rows - rows.mean(1, keepdims=True) for rows in (ours, theirs))
    factors = (a * b).sum(1) / np.where(b.any(1), (b * b).sum(1), 1) + ~b.any(1)
    offsets, spread = ours.mean(1) - factors * theirs.mean(1), np.linalg.norm(a)
    plain, fitted = (
        np.linalg.norm(gaps) / spread for gaps in (ours - theirs, a - factors[:, None] * b)
    )
    if plain < max(2 * fitted, 1e-6):
        return [], float(plain)
    offsets[abs(offsets) < max(fitted, 1e-4) * a.std()] = 0
    text = f"here it is the other side's times {_per_channel(factors)}".removesuffix(" times 1")
    return [_Change("scale", text + f" plus {_per_channel(offsets)}" * bool(offsets.any()))], float(
        fitted
    )


def _per_channel(numbers: Array) -> str:
    if np.ptp(numbers) > 2e-3 * abs(numbers).max():
        return f"[{', '.join(f'{number:.4g}' for number in numbers)}] by channel"
    number = float(numbers.mean())
    return f"{number:.{5 if number > 9999 else 4}g}" + (
        f" (1/{1 / number:.5g})" if 0 < number < 0.02 else ""
    )
