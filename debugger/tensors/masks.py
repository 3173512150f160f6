"""Which elements of a tensor a mask, such as `attention_mask`, selects."""

from collections.abc import Sequence

import numpy as np

from ...engine.errors import GraphdbgError
from ...engine.values import Array, Value, describe, is_numeric


def checked_mask(mask: Value) -> Array:
    """The mask as bools, or an error that says why it cannot be one."""
    if not is_numeric(mask) or not mask.ndim:
        raise GraphdbgError(f"the mask must be a tensor with an axis, not {describe(mask)}")
    chosen = mask.astype(bool)
    if not chosen.any():
        raise GraphdbgError("the mask is false everywhere, so it leaves nothing to compare")
    return chosen


def spread(mask: Array, shape: tuple[int, ...]) -> Array | None:
    """The mask over a tensor of this shape, or None if it does not fit.

    [batch, tokens] fits leading axes [batch, tokens], [batch * tokens] or [batch * heads, tokens];
    failing that, axes of its sizes, such as both token axes of [batch, heads, tokens, tokens].
    """
    if shape[: mask.ndim] == mask.shape:
        return _along(mask, range(mask.ndim), shape)
    if shape[:1] == (mask.size,):
        return _along(mask.ravel(), [0], shape)
    if mask.ndim == 2 and shape[1:2] == mask.shape[1:] and shape[0] % len(mask) == 0:
        mask = mask.repeat(shape[0] // len(mask), 0)
        last_axes = [axis for axis in range(1, len(shape)) if shape[axis] == mask.shape[1]]
        return np.logical_and.reduce([_along(mask, [0, last], shape) for last in last_axes])
    mask, axes = np.atleast_1d(mask.squeeze()), []
    for size in mask.shape:
        free = [axis for axis in range(len(shape)) if shape[axis] == size and axis not in axes]
        if not free:
            return None
        axes.append(free[0])
    last_axes = [axis for axis in range(axes[-1], len(shape)) if shape[axis] == mask.shape[-1]]
    return np.logical_and.reduce([_along(mask, [*axes[:-1], last], shape) for last in last_axes])


def _along(mask: Array, axes: Sequence[int], shape: tuple[int, ...]) -> Array:
    padded = mask.reshape(mask.shape + (1,) * (len(shape) - mask.ndim))
    return np.broadcast_to(np.moveaxis(padded, range(mask.ndim), axes), shape)
