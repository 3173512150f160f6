"""The Fourier transform, and the parts of complex numbers."""

from ....primitives.elementwise import abs_
from ....primitives.fourier import fft
from ....tracing.tensor import Tensor
from .registry import op

# Bringing a result to its declared type takes the real part.
op("REAL")(lambda x: x)
op("IMAG")(lambda x: x * -1j)
op("COMPLEX_ABS")(lambda x: abs_(x))


@op("RFFT2D")
def rfft_2d(x: Tensor, lengths: Tensor) -> Tensor:
    rows, columns = lengths.ints()
    return fft(fft(x, fft_type="RFFT", length=columns), fft_type="FFT", length=rows, axis=-2)
