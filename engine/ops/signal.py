"""Fourier transforms. ONNX holds a number's real and imaginary part on a last axis."""

from .. import dtypes
from ..errors import OpError
from ..primitives.checks import checked_axis
from ..primitives.elementwise import bitcast
from ..primitives.fourier import fft
from ..primitives.indexing import take
from ..primitives.structure import iota
from ..tracing.tensor import Tensor
from ..values import format_shape
from .channels import require_rank, require_shape
from .registry import op
from .slicing import slice_axis


def _numbers(parts: Tensor) -> Tensor:
    if parts.shape[-1] not in (1, 2):
        raise OpError(
            f"the last axis of the signal {format_shape(parts.shape)} is {parts.shape[-1]}, "
            "not 1 (real) or 2 (complex)"
        )
    wide = parts.widened()
    if parts.shape[-1] == 1:
        return wide.reshape(parts.shape[:-1])
    return bitcast(wide, dtype=dtypes.BY_NAME[f"complex{16 * wide.dtype.itemsize}"])


def _parts(numbers: Tensor, dtype: dtypes.DType) -> Tensor:
    if numbers.dtype in dtypes.COMPLEX:
        return bitcast(numbers, dtype=dtypes.accumulator(dtype)).astype(dtype)
    return numbers.reshape((*numbers.shape, 1)).astype(dtype)


@op("DFT", 17, 19)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    require_rank("the signal", x, 2)
    if checked_axis(axis, x.ndim) == x.ndim - 1:
        raise OpError(f"axis {axis} of {format_shape(x.shape)} holds the real and imaginary parts")
    fft_type = f"{'I' if inverse else ''}{'R' if onesided else ''}FFT"
    if dft_length is not None:
        length = dft_length.item()
    else:
        length = 2 * (x.shape[axis] - 1) if fft_type == "IRFFT" else x.shape[axis]
    return _parts(fft(_numbers(x), fft_type=fft_type, length=length, axis=axis % x.ndim), x.dtype)


@op("DFT", 20)
def _dft_20(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Tensor:
    along = -2 if axis is None else axis.item()
    return dft(x, dft_length, axis=along, inverse=inverse, onesided=onesided)


@op("STFT", 17)
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    require_rank("the signal", signal, 2)
    # PyTorch's exporter leaves out the last axis of a real signal.
    samples = signal.widened() if signal.ndim == 2 else _numbers(signal)
    available, step = samples.shape[1], frame_step.item()
    if frame_length is not None:
        length = frame_length.item()
    else:
        length = available if window is None else window.size
    if step < 1 or not 1 <= length <= available:
        raise OpError(f"cannot cut frames of {length}, {step} apart, from {available} samples")
    count = (available - length) // step + 1
    starts = iota(length=count, dtype=dtypes.INT64).reshape((count, 1)) * step
    frames = take(samples, starts + iota(length=length, dtype=dtypes.INT64), axis=1)
    if window is not None:
        require_shape("the window", window, (length,), "frame_length")
        frames = frames * window.astype(frames.dtype)
    halved = onesided and frames.dtype not in dtypes.COMPLEX
    spectra = fft(frames, fft_type="RFFT" if halved else "FFT", length=length)
    if onesided and not halved:
        spectra = slice_axis(spectra, -1, 0, length // 2 + 1)
    return _parts(spectra, signal.dtype)
