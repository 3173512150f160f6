"""The discrete Fourier transform."""

import numpy as np

from .. import dtypes
from ..errors import OpError
from ..host.memory import ensure_fits
from ..tracing.tensor import primitive
from ..values import Array, describe
from .checks import checked_axis, checked_choice


@primitive("library")
def fft(x: Array, *, fft_type: str, length: int, axis: int = -1) -> Array:
    """An FFT, IFFT, RFFT or IRFFT along an axis, cut or zero-padded to the signal's length"""
    kinds = {"FFT": np.fft.fft, "IFFT": np.fft.ifft, "RFFT": np.fft.rfft, "IRFFT": np.fft.irfft}
    transform = checked_choice("fft_type", fft_type, kinds)
    axis = checked_axis(axis, x.ndim)
    if fft_type == "RFFT" and x.dtype in dtypes.COMPLEX:
        raise OpError(f"a one-sided transform needs a real signal, not {describe(x)}")
    if length < 1:
        raise OpError(f"the length of the transform is {length}, but it must be positive")
    ensure_fits((*x.shape[:axis], length, *x.shape[axis + 1 :], 2), np.real(x).dtype)
    return transform(x, length, axis)
