"""Primitives that take and make the diagonal of two axes."""

import numpy as np

from .. import dtypes
from ..host.memory import ensure_fits
from ..tracing.tensor import primitive
from ..values import Array
from .checks import checked_axes, checked_axis


@primitive("structure")
def extract_diag(x: Array, *, a: int, b: int) -> Array:
    """The diagonal of two axes: keeps axis a, with the shorter length of the two, and drops b"""
    a, b = checked_axes((a, b), x.ndim)
    return np.moveaxis(x.diagonal(0, a, b), -1, a - (b < a))


@primitive("structure")
def embed_diag(x: Array, *, a: int, b: int) -> Array:
    """Inserts an axis at b, as long as axis a of x, with zeros off their diagonal"""
    a, b = checked_axis(a, x.ndim), checked_axis(b, x.ndim + 1)
    shape = (*x.shape[:b], x.shape[a], *x.shape[b:])
    ensure_fits(shape, x.dtype)
    result, along = dtypes.zeros(shape, x.dtype), np.arange(x.shape[a])
    np.moveaxis(result, (a + (b <= a), b), (0, 1))[along, along] = np.moveaxis(x, a, 0)
    return result
